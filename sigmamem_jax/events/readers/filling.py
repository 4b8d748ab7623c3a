"""The second pass over a table, which gathers its rows as events and entries."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Shaped

from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.events.gather import BY_GOLD, Gatherer
from sigmamem_jax.events.grading import Gold
from sigmamem_jax.events.readers import cells
from sigmamem_jax.events.readers.layout import WIDE, Layout
from sigmamem_jax.events.readers.options import EVENT_ROLES, Reading
from sigmamem_jax.events.readers.tables import Batch, Table
from sigmamem_jax.events.records import amount_of, score_of
from sigmamem_jax.events.stream import Entries

Scale = tuple[float, float] | None

_WHOLE = re.compile(r"(\d+)[.,]0+")
_SLACK = 0.1  # of the scale, by which a few scores may miss it
_BLANKS = {"wrong": "0", "right": "1"}


def scale_of(layouts: Sequence[Layout], reading: Reading) -> Scale:
    """The user's, or −1 to 1 if no label is any other number."""
    columns = [one.survey.columns[name] for one in layouts for name in one.columns("correct")]
    scale = reading.scale
    if not scale and all(c.signs == c.numbers for c in columns) and any(c.low < 0 for c in columns):
        scale = (-1, 1)
    if scale and columns:
        reading.notes.add("Labels were read with {:g} as wrong and {:g} as right.".format(*scale))
    elif any(column.credits > column.extremes for column in columns):
        reading.notes.add("Labels between 0 and 1 were read as partial credit.")
    return scale


def golds(layout: Layout) -> Iterator[Gold]:
    for batch in layout.survey.batches():
        for number, *fields in zip(batch.numbers, *_events(layout, batch), strict=True):
            if fields[-1]:
                yield Gold(layout.survey.table.place(number), *fields)


def fill(layout: Layout, into: Gatherer, scale: Scale, joins: bool, reading: Reading) -> None:
    """Unless it `joins` other tables, each row of a wide table is an event of its own."""
    table = layout.survey.table
    notes = reading.notes
    blank = _BLANKS.get(reading.blank or "", "")
    sparse = not blank and _is_sparse(layout)
    if sparse:
        notes.add(
            "Most cells are empty, so an empty one means that the peer was absent", table.name
        )

    slack = _SLACK if _few_are_outside(layout, scale) else 0
    turns = Counter[str]()

    def label(cell: str) -> float:
        if not cell.strip():
            return cells.label(blank, None)
        text = reading.translated(cell)
        try:
            return cells.label(text, scale)
        except InputError:
            credit = cells.label(text, scale, slack)
            notes.add("Scores just outside the scale were read as its nearest end", cell.strip())
            return credit

    for batch in layout.survey.batches():
        peers = (_replies(layout, batch, name, into, label) for name in layout.peers)
        entries = Entries(*(np.stack(c, axis=1) for c in zip(*peers, strict=True)))
        there = np.ones(entries.peer.shape, bool)
        if sparse:
            there = ~np.isnan(entries.label) | (entries.answer >= 0) | ~np.isnan(entries.cost)
        events = np.full(len(batch.numbers), -1)
        ids, *rest = _events(layout, batch)
        if layout.in_turn:
            ids = [*_turns(batch(layout.peer_column), turns)]
        for row, (number, kept, id, task, domain, gold) in enumerate(
            zip(batch.numbers, there.sum(axis=1).tolist(), ids, *rest, strict=True)
        ):
            if not kept:
                notes.add("Left out, as no peer took part", table.place(number))
            elif not joins:
                events[row] = into.event(id, task, domain, gold)
            elif id or task.strip():
                events[row] = into.shared_event(id, task, domain, gold)
            else:
                raise InputError(
                    f"{table.place(number)}: the row names no task. Fill in its id or its text, "
                    "also where cells were merged."
                )
        if "time" in layout.event:
            for event, time in zip(events.tolist(), batch(layout.event["time"]), strict=True):
                if event >= 0 and not cells.is_missing(time):
                    into.times.setdefault(event, time.strip())
        rows = np.broadcast_to(events[:, None], there.shape)[there]
        into.extend(rows, Entries(*(column[there] for column in entries)))


def _few_are_outside(layout: Layout, scale: Scale) -> bool:
    """Whether at most one score in twenty is off the scale. More suggest another scale."""
    columns = [layout.survey.columns[name] for name in layout.columns("correct")]
    outside = sum(column.numbers - column.credits for column in columns)
    return bool(scale) or 20 * outside <= sum(column.filled for column in columns)


def _turns(peers: Sequence[str], turns: Counter[str]) -> Iterator[str]:
    for peer in map(str.strip, peers):
        turns[peer] += 1
        yield str(turns[peer])


def _is_sparse(layout: Layout) -> bool:
    survey = layout.survey
    filled = sum(max(survey.columns[c].filled for c in f.values()) for f in layout.peers.values())
    return layout.shape == WIDE and 2 * filled < survey.rows * len(layout.peers)


def _events(layout: Layout, batch: Batch) -> tuple[Sequence[Any], ...]:
    ids, tasks, domains, answers = (batch(layout.event.get(role)) for role in EVENT_ROLES[:4])
    return (
        # A column of whole numbers with a gap in it is saved as 1.0, 2.0.
        [whole[1] if (whole := _WHOLE.fullmatch(id)) else id for id in map(str.strip, ids)],
        list(map(cells.unlisted, tasks)),
        [domain.strip() or layout.topic for domain in domains],
        list(map(cells.answer, answers)),
    )


def _replies(layout: Layout, batch: Batch, name: str, into: Gatherer, label: Any) -> Entries:
    fields = layout.peers[name]
    table = layout.survey.table
    read = partial(_read, table, batch)
    in_milliseconds = fields.get("seconds", "").lower().endswith("ms")

    def answer(cell: str) -> int:
        return into.answer(cells.answer(cells.unlisted(cell)))

    def duration(cell: str) -> float:
        return amount_of(cells.seconds(cell, in_milliseconds, table.decimal_comma))

    if layout.setting:
        peers = np.array([into.peer(peer) for peer in _with_setting(layout, batch)], np.int32)
    else:
        peers = read(layout.peer_column, lambda cell: into.peer(name or cell.strip()), np.int32)
    answers = read(fields.get("answer"), answer, np.int32)
    costs = read(fields.get("cost"), partial(cells.cost, decimal_comma=table.decimal_comma), float)
    responses = read(fields.get("response"), lambda cell: cells.unlisted(cell) or None, object)
    if "correct" in fields:
        labels = read(fields["correct"], label, float)
    else:  # a response from which no answer could be drawn is wrong
        labels = np.where((answers >= 0) | responses.astype(bool), BY_GOLD, np.nan)
    propensities = read(
        fields.get("propensity"), lambda cell: amount_of(cells.number(cell), 1), float
    )
    seconds = read(fields.get("seconds"), duration, float)
    scores = read(fields.get("judge_score"), lambda cell: score_of(cells.number(cell)), float)
    return Entries(peers, labels, answers, costs, responses, propensities, seconds, scores)


def _with_setting(layout: Layout, batch: Batch) -> Iterator[str]:
    [own] = layout.peers
    column, parted = layout.setting or ("", set())
    for cell, value in zip(batch(layout.peer_column), batch(column), strict=True):
        peer = own or cell.strip()
        yield f"{peer} ({column}={value.strip()})" if peer in parted else peer


def _read(
    table: Table, batch: Batch, column: str | None, parse: Callable[[str], Any], dtype: Any
) -> Shaped[np.ndarray, " rows"]:
    """Each distinct cell is parsed once."""
    if column is None:
        return np.full(len(batch.numbers), parse(""), dtype)
    values = batch(column)
    parsed = dict.fromkeys(values)
    for cell in parsed:
        try:
            parsed[cell] = parse(cell)
        except InputError as error:
            place = table.place(batch.numbers[values.index(cell)])
            raise InputError(f"{place}, column {excerpt(column)}: {error}") from None
    return np.fromiter(map(parsed.__getitem__, values), dtype, len(values))
