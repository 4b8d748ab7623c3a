"""`read_events`: detect each source, learn its tables' columns, gather, join and grade."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.events import gather, grading, joining, remarks
from sigmamem_jax.events.gather import Gatherer
from sigmamem_jax.events.origin import listed
from sigmamem_jax.events.readers import column_names, filling, peer_names, roles, shapes, sources
from sigmamem_jax.events.readers.layout import GOLD, WIDE, Layout
from sigmamem_jax.events.readers.logs import Log
from sigmamem_jax.events.readers.options import Reading, Source, UnrecognisedError
from sigmamem_jax.events.readers.sources import Found
from sigmamem_jax.events.readers.survey import Survey, survey
from sigmamem_jax.events.readers.tables import Table
from sigmamem_jax.events.stream import Stream

Made = TypeVar("Made")
Data = Stream | Source


def read_events(
    *logs: Source,
    gold: Source | None = None,
    columns: Mapping[str, str] | None = None,
    peer_columns: str | Sequence[str] = (),
    ignore: str | Sequence[str] = (),
    scale: tuple[float, float] | None = None,
    cells: str | None = None,
    metric: str | None = None,
    part: str | None = None,
    peer_from: str | None = None,
    task_after: str | Sequence[str] = (),
    keep_responses: bool = True,
) -> Stream:
    """The events in these logs. `stream.origin` says what was understood, and what was left out.

    Args:
        logs: files, folders, "-" for standard input, datasets by their hub name, or objects:
            records, a pandas or Arrow table, or a Hugging Face dataset.
        gold: a table of gold answers, with the same ids or tasks.
        columns: from a role (id, task, domain, gold, time, peer, correct, answer, response or
            cost) to its column, or to "" for none.
        peer_columns: those of a wide table that are peers, as names or patterns.
        ignore: columns to leave out, as names or patterns.
        scale: the worst score and the best, for labels that do not run from 0 to 1.
        cells: "labels" or "answers", where a wide table's could be either.
        metric: of lm-evaluation-harness or promptfoo, or Inspect's scorer.
        part: a workbook's sheet or a dataset's split; by default all.
        peer_from: "file" or "folder": what names the peer of a table that holds one.
        task_after: the end of a preamble, or several. Only what follows it is kept of a task.
        keep_responses: only a judge reads them, and they may be most of a log.
    """
    peers, ignore = ([one] if isinstance(one, str) else list(one) for one in (peer_columns, ignore))
    reading = Reading(dict(columns or {}), peers, ignore, scale, cells, metric, part, peer_from)
    with tempfile.TemporaryDirectory(prefix="sigmamem-") as scratch:
        found = [one for log in logs for one in sources.inputs(log, reading, Path(scratch))]
        stated = [] if gold is None else _gold_tables(gold, reading, Path(scratch))
        layouts = _layouts(found, stated, reading)
        into = Gatherer(keep_responses)
        _gather(found, layouts, reading, into)
        if not into.ids:
            raise InputError(_nothing_found(logs, reading))
        stream, shared = into.finish(), list(into.shared.values())
        del into
        stream = joining.joined(stream, shared, reading.notes)
        golds = (filling.golds(layout) for layout in layouts if layout.shape == GOLD)
        stream = grading.with_golds(stream, chain.from_iterable(golds))
    if layouts:
        stream = grading.without_gold_as_answers(stream, reading.notes)
        grading.compare(stream, reading.notes)
    stream = joining.without_repeats(grading.graded(stream, reading.notes), reading.notes)
    for end in [task_after] if isinstance(task_after, str) else task_after:
        if not (end and any(end in task for task in stream.tasks)):
            raise InputError(f"no task holds {excerpt(end)}. Give the last words of the preamble.")
        stream = replace(stream, tasks=[task.rpartition(end)[2].strip() for task in stream.tasks])
    for sentence in (*remarks.repeats(stream), *remarks.twins(stream)):
        reading.notes.add(sentence)
    return replace(gather.numbered(stream), origin=reading.notes.origin())


def as_stream(data: Data) -> Stream:
    return data if isinstance(data, Stream) else read_events(data)


def _gold_tables(source: Source, reading: Reading, scratch: Path) -> list[Table]:
    tables = [one.input for one in sources.inputs(source, replace(reading, part=None), scratch)]
    for one in tables:
        if isinstance(one, Log):
            raise InputError(f"{one.name}: this is {one.format}. Give a table of gold answers.")
    return [one for one in tables if isinstance(one, Table)]


def _layouts(found: list[Found], stated: list[Table], reading: Reading) -> list[Layout]:
    named = {table.name for table in stated} - {"the table"}
    tables = {t: optional for t, optional in found if isinstance(t, Table) and t.name not in named}

    def attempt(table: Table, step: Callable[..., Made], *arguments: Any) -> Made | None:
        try:
            return step(*arguments)
        except UnrecognisedError as error:
            if not tables.get(table) or len(found) == 1:
                raise
            sources.leave_out(error, table.name, reading)
            return None

    surveys = [s for t in (*tables, *stated) if (s := attempt(t, survey, t))]
    _require_named_columns(surveys, reading)
    golds = [
        layout
        for s in surveys
        if len(found) + len(stated) > 1
        and (layout := shapes.of_gold(s, reading, s.table in stated))
    ]
    forms = sum((one.survey.columns[one.event["gold"]].forms() for one in golds), Counter())
    rest = [s for s in surveys if not any(s is one.survey for one in golds)]
    layouts = [attempt(s.table, shapes.of_peers, s, reading, forms, len(rest) == 1) for s in rest]
    kept = [layout for layout in layouts if layout]
    keyed = any(isinstance(one.input, Log) for one in found) or any(one.is_keyed for one in kept)
    for layout in list(kept) if len(found) > 1 else []:
        table = layout.survey.table
        if tables[table] and (
            column_names.is_side_file(table.path[-1]) or (keyed and not layout.is_keyed)
        ):
            reading.notes.add("Left out, as a summary or as other figures than results", table.name)
            kept = [one for one in kept if one is not layout]
    return peer_names.named(kept, reading) + golds


def _require_named_columns(surveys: list[Survey], reading: Reading) -> None:
    columns = dict.fromkeys(column for one in surveys for column in one.columns)
    for name in filter(None, (*reading.columns.values(), *reading.peers, *reading.ignore)):
        if not roles.matching(columns, name):
            there = f"The columns are {excerpt(list(columns), 400)}."
            raise InputError(
                f"no table has a column {excerpt(name)}. "
                + (there if columns else "This format has no columns to name: leave that out.")
            )


def _gather(found: list[Found], layouts: list[Layout], reading: Reading, into: Gatherer) -> None:
    scale, notes = filling.scale_of(layouts, reading), reading.notes
    layout_of = {layout.survey.table: layout for layout in layouts}
    pools = {frozenset(layout.peers) for layout in layouts if layout.shape != GOLD}
    for one, _ in found:
        if isinstance(one, Log):
            notes.read(one.name, one.format, one.fill(into))
        elif (layout := layout_of.get(one)) and layout.shape != GOLD:
            apart = any(pool.isdisjoint(layout.peers) for pool in pools)
            filling.fill(
                layout, into, scale, layout.is_keyed and (layout.shape != WIDE or apart), notes
            )
    for layout in layouts:
        table = layout.survey.table
        notes.read(table.name, f"{layout.shape} in {table.format}", layout.described())
        for column, reason in layout.left_out.items():
            notes.add(f"Left out, as columns that {reason}", column)


def _nothing_found(logs: Iterable[Source], reading: Reading) -> str:
    names = listed(str(log) if isinstance(log, str | Path) else "the table" for log in logs)
    notes = " ".join(reading.notes.origin().notes[:4])
    return (
        f"{names or 'nothing was named'}: no events were found. {notes}{' ' * bool(notes)}Name a "
        "file with a result for each task; lm-evaluation-harness writes one with --log_samples."
    )
