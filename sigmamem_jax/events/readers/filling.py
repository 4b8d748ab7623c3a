"""The second pass over a table, which gathers its rows as events and entries."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Shaped

from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.events.gather import BY_GOLD, Gatherer
from sigmamem_jax.events.grading import Gold
from sigmamem_jax.events.origin import Notes
from sigmamem_jax.events.readers import cells
from sigmamem_jax.events.readers.layout import WIDE, Fields, Layout
from sigmamem_jax.events.readers.options import EVENT_ROLES, Reading
from sigmamem_jax.events.readers.tables import Batch, Table
from sigmamem_jax.events.stream import Entries

Scale = tuple[float, float] | None

_WHOLE = re.compile(r"(\d+)[.,]0+")
_LISTED = re.compile(r"""\[(['"])(.*)\1\]""", re.DOTALL)
_ESCAPES = {"n": "\n", "t": "\t", "\\": "\\", "'": "'", '"': '"'}


def scale_of(layouts: Sequence[Layout], reading: Reading) -> Scale:
    """The user's, or −1 to 1 if no label is any other number."""
    columns = [
        layout.survey.columns[fields["correct"]]
        for layout in layouts
        for fields in layout.peers.values()
        if "correct" in fields
    ]
    scale = reading.scale
    if not scale and all(c.signs == c.numbers for c in columns) and any(c.low < 0 for c in columns):
        scale = (-1, 1)
    if scale and columns:
        reading.notes.add("Labels were read with {:g} as wrong and {:g} as right.".format(*scale))
    elif any(column.numbers > column.extremes for column in columns):
        reading.notes.add("Labels between 0 and 1 were read as partial credit.")
    return scale


def golds(layout: Layout) -> Iterator[Gold]:
    table = layout.survey.table
    for batch in table.batches():
        for number, *fields in zip(batch.numbers, *_events(layout, batch), strict=True):
            if fields[-1]:
                yield Gold(table.place(number), *fields)


def fill(layout: Layout, into: Gatherer, scale: Scale, joins: bool, notes: Notes) -> None:
    """Unless it `joins` other tables, each row of a wide table is an event of its own."""
    table, sparse = layout.survey.table, _is_sparse(layout)
    if sparse:
        notes.add(
            "Most cells are empty, so an empty one means that the peer was absent", table.name
        )
    for batch in table.batches():
        peers = {name: _replies(layout, batch, name, into, scale) for name in layout.peers}
        entries = Entries(*(np.stack(c, axis=1) for c in zip(*peers.values(), strict=True)))
        there = np.ones(entries.peer.shape, bool)
        if sparse:
            there = ~np.isnan(entries.label) | (entries.answer >= 0) | ~np.isnan(entries.cost)
        events = np.full(len(batch.numbers), -1)
        for row, (number, kept, id, task, domain, gold) in enumerate(
            zip(batch.numbers, there.sum(axis=1).tolist(), *_events(layout, batch), strict=True)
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


def _is_sparse(layout: Layout) -> bool:
    survey = layout.survey
    filled = sum(max(survey.columns[c].filled for c in f.values()) for f in layout.peers.values())
    return layout.shape == WIDE and 2 * filled < survey.rows * len(layout.peers)


def _events(layout: Layout, batch: Batch) -> tuple[Sequence[Any], ...]:
    ids, tasks, domains, answers = (batch(layout.event.get(role)) for role in EVENT_ROLES[:4])
    return (
        # A column of whole numbers with a gap in it is saved as 1.0, 2.0.
        [whole[1] if (whole := _WHOLE.fullmatch(id)) else id for id in map(str.strip, ids)],
        list(map(_unlisted, tasks)),
        [domain.strip() or layout.topic for domain in domains],
        list(map(cells.answer, answers)),
    )


def _replies(layout: Layout, batch: Batch, name: str, into: Gatherer, scale: Scale) -> Entries:
    fields: Fields = layout.peers[name]
    read = partial(_read, layout.survey.table, batch)
    if layout.peer_column:
        peers = read(layout.peer_column, lambda cell: into.peer(cell.strip()), np.int32)
    else:
        peers = np.full(len(batch.numbers), into.peer(name), np.int32)
    answers = read(
        fields.get("answer"), lambda c: into.answer(cells.answer(_unlisted(c))), np.int32
    )
    costs = read(
        fields.get("cost"),
        partial(cells.cost, decimal_comma=layout.survey.table.decimal_comma),
        float,
    )
    responses = read(fields.get("response"), lambda cell: _unlisted(cell) or None, object)
    if "correct" in fields:
        labels = read(fields["correct"], partial(cells.label, scale=scale), float)
    else:  # a response from which no answer could be drawn is wrong
        labels = np.where((answers >= 0) | responses.astype(bool), BY_GOLD, np.nan)
    return Entries(peers, labels, answers, costs, responses)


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


def _unlisted(cell: str) -> str:
    """With no space around it. RouterBench writes a text as Python prints a list of one."""
    cell = cell.strip()
    found = _LISTED.fullmatch(cell) if cell.startswith("[") else None
    if not found or f"{found[1]}, {found[1]}" in found[2]:
        return cell
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[0]), found[2])
