"""`read_events`: detect each source, settle its layout, gather, join, grade and check."""

import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.events import gather, grading, joining, readings, remarks
from sigmamem_jax.events.gather import Gatherer
from sigmamem_jax.events.origin import listed
from sigmamem_jax.events.readers import (
    column_names,
    doubts,
    filling,
    peer_names,
    settings,
    shapes,
    sources,
)
from sigmamem_jax.events.readers.layout import GOLD, WIDE, Layout
from sigmamem_jax.events.readers.options import Reading, Source, UnrecognisedError, matching
from sigmamem_jax.events.readers.sources import Found
from sigmamem_jax.events.readers.survey import survey
from sigmamem_jax.events.readers.tables import Table
from sigmamem_jax.events.readers.tools import logs as tool_logs
from sigmamem_jax.events.readers.tools.logs import Log
from sigmamem_jax.events.stated import answer_or_text
from sigmamem_jax.events.stream import Stream

Made = TypeVar("Made")
Data = Stream | Source


def read_events(
    *logs: Source,
    gold: Source | None = None,
    columns: Mapping[str, str] | None = None,
    peer_columns: str | Sequence[str] = (),
    ignore: str | Sequence[str] = (),
    keep: str | Sequence[str] = (),
    scale: tuple[float, float] | None = None,
    cells: str | None = None,
    blank: str | None = None,
    rows: str | None = None,
    metric: str | None = None,
    part: str | None = None,
    peer_from: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    task_after: str | Sequence[str] = (),
    keep_responses: bool = True,
    labels: Mapping[str, float | None] | None = None,
) -> Stream:
    """The events in these logs. `stream.origin` says what was understood, left out or doubted.

    Args:
        logs: files, folders, "-" for standard input, datasets by their hub name, or objects:
            records, a pandas or Arrow table, or a Hugging Face dataset.
        gold: a table of gold answers, with the same ids or tasks.
        columns: from a role (id, task, domain, gold, time, peer, correct, answer, response,
            cost, propensity, seconds or judge_score) to its column or a tool's field; "" is none.
        peer_columns: the only peers, or their columns in a wide table, as names or patterns.
        ignore: columns, peers or rows of totals to leave out, as names or patterns.
        keep: columns that are peers, or rows that are tasks, whatever they look like.
        scale: the worst score and the best, for labels that do not run from 0 to 1.
        cells: "labels" or "answers", where a wide table's could be either.
        blank: what an empty label means: "ungraded" (the default), "wrong" or "right".
        rows: what each row of a table is: "tasks", or "peers" with a column for each task.
        metric: which of a tool's metrics or scorers is the label.
        part: a workbook's sheet or a dataset's split; by default all.
        peer_from: "file" or "folder": what names the peer of a table that holds one.
        encoding: of text, such as "cp1251". Unicode and Windows-1252 are detected.
        delimiter: between cells. A comma, a tab, a semicolon and a bar are detected.
        task_after: the end of a preamble, or several. Only what follows it is kept of a task.
        keep_responses: only a judge reads them, and they may be most of a log.
        labels: from a word in a column of labels to its credit, or to None for not graded.

    Example:
        stream = read_events("results.csv", columns={"task": "Frage"}, scale=(0, 10))
        print(stream.peers, stream.origin.doubts)
    """
    only, out, kept = ([n] if isinstance(n, str) else [*n] for n in (peer_columns, ignore, keep))
    rest = (
        scale,
        cells,
        blank,
        rows,
        metric,
        part,
        peer_from,
        encoding,
        delimiter,
        dict(labels or {}),
    )
    reading = Reading(dict(columns or {}), only, out, kept, *rest)
    with tempfile.TemporaryDirectory(prefix="sigmamem-") as scratch:
        found = [one for log in logs for one in sources.inputs(log, reading, Path(scratch))]
        stated = [] if gold is None else _gold_tables(gold, reading, Path(scratch))
        read = partial(_read, logs, found, stated)
        stream = read(reading, keep_responses)

        def otherwise(choice: readings.Choice) -> Stream:
            return read(replace(reading, **readings.merged(vars(reading), choice)), False)

        doubted = readings.side_by_side(reading.doubts, stream, otherwise)
    for end in [task_after] if isinstance(task_after, str) else task_after:
        if not (end and any(end in task for task in stream.tasks)):
            raise InputError(f"no task holds {excerpt(end)}. Give the last words of the preamble.")
        stream = replace(stream, tasks=[task.rpartition(end)[2].strip() for task in stream.tasks])
    for sentence in (*remarks.repeats(stream), *remarks.twins(stream)):
        reading.notes.add(sentence)
    return replace(gather.numbered(stream), origin=reading.notes.origin()._replace(doubts=doubted))


def as_stream(data: Data) -> Stream:
    stream = data if isinstance(data, Stream) else read_events(data)
    for doubt in stream.origin.doubts if stream is not data else ():
        warnings.warn(doubt, stacklevel=4)
    return stream


def _read(
    named: Iterable[Source],
    found: list[Found],
    stated: list[Table],
    reading: Reading,
    responses: bool,
    conflicting: bool = False,
) -> Stream:
    logs = [one for one, _ in found if isinstance(one, Log)]
    notes = reading.notes
    layouts, known = _layouts(found, stated, reading)
    _require_known(reading.columns.values() if not logs else (), known, "table has a column")
    doubts.check(layouts, reading)
    if conflicting:
        settings.part_peers(layouts, reading)
    stream, shared = _gathered(found, layouts, reading, Gatherer(responses))
    if not len(stream):
        names = listed(str(log) if isinstance(log, str | Path) else "the table" for log in named)
        raise InputError(
            f"{names or 'nothing was named'}: no events were found. "
            + "".join(f"{note} " for note in notes.origin().notes[:4])
            + "Name a file with a result for each task, or the folder of a tool's run. "
            "lm-evaluation-harness writes one with --log_samples."
        )
    given = *reading.peer_columns, *reading.ignore, *reading.keep
    _require_known(given, [*known, *stream.peers], "column or peer is named")
    if reading.metric and reading.metrics and not any(reading.metrics.values()):
        _require_known([reading.metric], [*reading.metrics], "metric is named")
    stream = joining.joined(stream, shared, notes)
    golds = (filling.golds(layout) for layout in layouts if layout.shape == GOLD)
    stream = grading.with_golds(_with_wanted_peers(stream, known, reading), chain(*golds))
    stream = grading.without_gold_as_answers(stream, notes) if layouts else stream
    stream, passages = grading.with_stated_answers(stream, notes)
    graded = grading.graded(stream, notes)
    if layouts and not conflicting and joining.has_conflicts(graded):
        # Looking for a setting takes passes over the tables, so it waits until there is a need.
        return _read(named, found, stated, reading, responses, conflicting=True)
    if layouts:
        doubts.check_extraction(graded, passages, reading)
        doubts.check_grades(stream, graded, known, reading)
    return joining.without_repeats(graded, notes)


def _with_wanted_peers(stream: Stream, columns: list[str], reading: Reading) -> Stream:
    """A name that is a column's has been seen to. Any other is a peer's."""
    only, out = (
        [n for n in of if not matching(columns, n)] for of in (reading.peer_columns, reading.ignore)
    )
    only = only if only and only == reading.peer_columns else ["*"]
    wanted = {*matching(stream.peers, *only)} - {*matching(stream.peers, *out)}
    if not wanted:
        raise InputError("--ignore leaves no peer. Name fewer.")
    kept = [peer in wanted for peer in stream.peers]
    return stream if all(kept) else joining.with_peers(stream, kept)


def _gold_tables(source: Source, reading: Reading, scratch: Path) -> list[Table]:
    tables = [one.input for one in sources.inputs(source, replace(reading, part=None), scratch)]
    for one in tables:
        if isinstance(one, Log):
            raise InputError(f"{one.name}: this is {one.tool.NAME}. Give a table of gold answers.")
    return [one for one in tables if isinstance(one, Table)]


def _layouts(
    found: list[Found], stated: list[Table], reading: Reading
) -> tuple[list[Layout], list[str]]:
    """With the names of all columns, and of rows that may be totals."""
    named = {table.name for table in stated} - {"the table"}
    tables = {t: optional for t, optional in found if isinstance(t, Table) and t.name not in named}
    refusals: list[UnrecognisedError] = []

    def attempt(table: Table, step: Callable[..., Made], *arguments: Any) -> Made | None:
        try:
            return step(*arguments)
        except UnrecognisedError as error:
            if not tables.get(table) or len(found) == 1:
                raise
            sources.leave_out(error, table.name, reading)
            refusals.append(error)
            return None

    surveys = [s for t in (*tables, *stated) if (s := attempt(t, survey, t, reading))]
    known = [*dict.fromkeys(name for one in surveys for name in (*one.columns, *one.names) if name)]
    golds = [
        layout
        for s in surveys
        if len(found) + len(stated) > 1
        and (layout := shapes.of_gold(s, reading, s.table in stated))
    ]
    forms = sum(
        (one.survey.columns[one.event["gold"]].forms(answer_or_text) for one in golds), Counter()
    )
    rest = [s for s in surveys if s not in [one.survey for one in golds]]
    rivalled = peer_names.of_one_peer_each(rest, reading)
    layouts = [
        attempt(s.table, shapes.of_peers, s, reading, forms, len(rest) == 1, s in rivalled)
        for s in rest
    ]
    if refusals and not any(layouts) and not any(isinstance(one.input, Log) for one in found):
        raise max(refusals, key=lambda error: len(getattr(error, "__notes__", ())))
    kept = [layout for layout in layouts if layout]
    keyed = any(isinstance(one.input, Log) for one in found) or any(one.is_keyed for one in kept)
    for layout in list(kept) if len(found) > 1 else []:
        table = layout.survey.table
        if tables[layout.survey.source] and (
            column_names.is_side_file(table.path[-1]) or (keyed and not layout.is_keyed)
        ):
            reading.notes.add("Left out, as a summary or as other figures than results", table.name)
            kept.remove(layout)
    return peer_names.named(kept, reading) + golds, known


def _require_known(given: Iterable[str], known: list[str], what: str) -> None:
    unknown = [name for name in given if name and not matching(known, name)]
    if unknown:
        raise InputError(f"no {what} {excerpt(unknown[0])}. Choose from {excerpt(known, 400)}.")


def _gathered(
    found: list[Found], layouts: list[Layout], reading: Reading, into: Gatherer
) -> tuple[Stream, list[int]]:
    """With the events that files may share."""
    scale = filling.scale_of(layouts, reading)
    notes = reading.notes
    of_peers = {layout.survey.source: layout for layout in layouts}
    pools = {frozenset(layout.peers) for layout in layouts if layout.shape != GOLD}
    telling = tool_logs.telling_settings([one for one, _ in found if isinstance(one, Log)], reading)
    for one, _ in found:
        if isinstance(one, Log):
            one.fill(into, reading, telling)
        elif (layout := of_peers.get(one)) and layout.shape != GOLD:
            apart = any(pool.isdisjoint(layout.peers) for pool in pools)
            joins = layout.is_keyed and (layout.shape != WIDE or apart)
            filling.fill(layout, into, scale, joins, reading)
    for layout in layouts:
        table = layout.survey.table
        notes.read(table.name, f"{layout.shape} in {table.format}", layout.described())
        for column, reason in layout.left_out.items():
            notes.add(f"Left out, as columns that {reason}", column)
    return into.finish(), list(into.shared.values())
