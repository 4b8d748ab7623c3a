"""Asking which field is the label: each candidate with a few values, and the flags that take it."""

import re
from collections import defaultdict
from itertools import islice

from sigmamem_jax.errors import excerpt
from sigmamem_jax.events.readers import cells, column_names, nested
from sigmamem_jax.events.readers.options import Choice
from sigmamem_jax.events.readers.survey import Column, Survey, overlap
from sigmamem_jax.events.readings import flags

_RECORDS = 200
_LISTED = 8
_MOST_WORDS = 8  # distinct values of a field of verdicts
_SCALES = ((0, 1), (1, 5), (0, 5), (1, 10), (0, 10), (0, 100))


def candidates(survey: Survey) -> list[str]:
    """Return a line for each field that may say who was right, the likeliest first."""
    fields = _fields(survey)
    lines = []
    for name in sorted(fields, key=lambda name: column_names.role_of(name) != "correct"):
        choice = choice_of(name, fields)
        if choice:
            values = ", ".join(excerpt(value, 30) for value in islice(fields[name].sample, 4))
            lines.append(f"  {flags(choice)}  (it holds {values})")
    if len(lines) > _LISTED:
        lines[_LISTED:] = [f"  There are {len(lines) - _LISTED:,} more."]
    return ["These fields may say who was right:", *lines] if lines else []


def choice_of(name: str, fields: dict[str, Column]) -> Choice | None:
    """Return the arguments that grade by this field, or None if it cannot grade."""
    column = fields[name]
    role = column_names.role_of(name)
    if len(column.sample) < 2 or role not in (None, "correct", "answer"):
        return None
    label: Choice = {"columns": {"correct": name}}
    if column.needs_no_scale:
        return label
    words = verdicts(column)
    if words:
        return label | {"labels": words}
    for other, gold in fields.items():
        is_gold = column_names.role_of(other) == "gold" or other in column_names.EITHER
        if is_gold and other != name and overlap(column.forms(), gold.forms()) > 0.5:
            return {"columns": {"answer": name, "gold": other}}
    scales = [(low, high) for low, high in _SCALES if low <= column.low <= column.high <= high]
    if column.has_scores and scales and role == "correct":
        return label | {"scale": scales[0]}
    return None


def verdicts(column: Column) -> dict[str, float]:
    """Return a label for each of a few phrases, such as "Correct answer", if any tells its own."""
    if column.numbers or len(column.sample) > _MOST_WORDS or column.longest > 40:
        return {}
    credits = {}
    for phrase in column.sample:
        words = re.findall(r"[^\W_]{2,}", phrase.casefold())
        known = [cells.WORDS[word] for word in words if word in cells.WORDS]
        credits[phrase] = 0.0 if "not" in words else min(known, default=0.0)
    return credits if {0, 1} <= set(credits.values()) else {}


def _fields(survey: Survey) -> dict[str, Column]:
    """Return the columns, and the values that lie deeper in the first records."""
    deeper = defaultdict(list)
    for record in islice(survey.table.objects(), _RECORDS):
        for path, text in nested.leaves(record):
            deeper[path].append(text)
    # A column that holds a whole list is listed by the values within it.
    fields = {name: c for name, c in survey.columns.items() if name in deeper or not deeper}
    for path in (path for path in deeper if path not in survey.columns):
        fields[path] = Column()
        fields[path].see(deeper[path])
    return fields
