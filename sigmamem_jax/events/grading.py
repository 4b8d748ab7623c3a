"""Labels from gold answers, for logs that hold answers alone."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.events.answers import canonical
from sigmamem_jax.events.gather import BY_GOLD
from sigmamem_jax.events.joining import plain
from sigmamem_jax.events.origin import Notes, counted
from sigmamem_jax.events.stream import Stream


class Gold(NamedTuple):
    """A row of a file of gold answers."""

    place: str
    id: str
    task: str
    domain: str
    answer: str


def with_golds(stream: Stream, rows: Iterable[Gold]) -> Stream:
    """The rows also supply any task text and domain that an event lacks."""
    found: dict[object, list[Gold]] = {}  # for each key, a row and perhaps one that contradicts it
    for row in rows:
        for key in _keys(row.id, row.task, row.domain):
            same = found.setdefault(key, [row])
            if len(same) == 1 and canonical(same[0].answer) != canonical(row.answer):
                same.append(row)
    if not found:
        return stream
    tasks, domains, golds = list(stream.tasks), list(stream.domains), list(stream.golds)
    for t, id in enumerate(stream.ids):
        if matches := [found[key] for key in _keys(id, tasks[t], domains[t]) if key in found]:
            row, *other = min(matches, key=len)
            if other:
                raise InputError(
                    f"{other[0].place}: the gold answer of {excerpt(id or tasks[t])} is "
                    f"{excerpt(other[0].answer)}, and at {row.place} it is {excerpt(row.answer)}. "
                    "Keep one."
                )
            tasks[t], domains[t] = tasks[t] or row.task, domains[t] or row.domain or None
            golds[t] = row.answer
    return replace(stream, tasks=tasks, domains=domains, golds=golds)


def graded(stream: Stream, notes: Notes) -> Stream:
    """An answer is right if a vote would count it as the gold one."""
    waiting = np.flatnonzero(stream.entries.label == BY_GOLD)
    if not len(waiting):
        return stream
    forms = {
        canonical(answer): m for answer, m in zip(stream.answers, stream.meanings, strict=True)
    }
    unknown, unmatched = -3, -2
    code = {g: forms.get(f, unmatched) for g in set(stream.golds) if g and (f := canonical(g))}
    golds = np.array([code.get(gold or "", unknown) for gold in stream.golds])
    if (golds == unknown).all():
        raise InputError(
            f"no task has a gold answer: the first is {excerpt(stream.ids[0] or stream.tasks[0])}. "
            "Check that the gold answers have the same ids or texts as the peers' answers."
        )
    gold = golds[stream.event_of_entries()[waiting]]
    right = np.append(stream.meanings, -1)[stream.entries.answer[waiting]] == gold
    notes.add("Answers were graded by comparing them with the gold answers.")
    if missing := len(np.unique(stream.event_of_entries()[waiting][gold == unknown])):
        notes.add(f"Not graded, for want of a gold answer: {counted(missing, 'event')}.")
    if not right.any():
        notes.add("No answer equals its gold one. Check that both are written in the same way.")
    labels = stream.entries.label.copy()
    labels[waiting] = np.where(gold == unknown, np.nan, right)
    return replace(stream, entries=stream.entries._replace(label=labels))


def _keys(id: str, task: str, domain: str | None) -> list[object]:
    """The most telling first. A short text in one file may have been read as an id in another."""
    task = plain(task)
    keys = [(id and task and (id, task)), task, (id and domain and (domain, id, None)), id]
    return [key for key in keys if key]
