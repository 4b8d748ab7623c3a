"""Checking layouts against their cells. A guess that the cells do not bear out becomes a doubt."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

import numpy as np

from sigmamem_jax.events import grading
from sigmamem_jax.events.origin import listed
from sigmamem_jax.events.readers import asking, column_names
from sigmamem_jax.events.readers.layout import WIDE, Layout
from sigmamem_jax.events.readers.options import Reading, matching
from sigmamem_jax.events.readers.survey import Column
from sigmamem_jax.events.readers.wide import BY_NAME, NO_PEERS, NO_RESULTS
from sigmamem_jax.events.stream import Stream

_FEW_ROWS = 5  # fewer are too often alike by chance
_NEVER_VARIES = "it never varies. If another is the label, name it with --column correct=NAME"
_FLAG = re.compile(r"(^|_)([a-z]{3,}ed|[a-z]+able|[a-z]*valid|ok|flag)$")
_SURE = "exact_match em acc accuracy resolved solved pass passed".split()


def check(layouts: Sequence[Layout], reading: Reading) -> None:
    labels = defaultdict[str, list[Column]](list)
    blanks = False
    for layout in layouts:
        for name in layout.columns("correct"):
            labels[name].append(column := layout.survey.columns[name])
            blanks |= column.filled < layout.survey.rows
    if blanks and not reading.blank and (mark := _only_label([*chain(*labels.values())])) >= 0:
        choices = ({"blank": meaning} for meaning in ("ungraded", "wrong" if mark else "right"))
        reading.doubt("Every label is the same, so a blank may be its opposite.", *choices)
        return
    constant = {name for name, columns in labels.items() if _only_label(columns) >= 0}
    for layout in layouts:
        if layout.shape == WIDE and "gold" in layout.event:
            _check_gold(layout, reading)
        if layout.shape == WIDE and not reading.peer_columns and layout.columns("correct"):
            _check_peers(layout, reading, constant)
        elif layout.shape != WIDE and not (reading.columns.get("correct") or reading.metric):
            _check_label(layout, reading, constant)


def check_grades(before: Stream, after: Stream, columns: list[str], reading: Reading) -> None:
    """Of a stream, before and after gold answers have graded it."""
    share = grading.contradictions(before)
    if share > 0.2 and not reading.cells:
        question = f"{share:.0%} of the labels contradict the gold answers."
        reading.doubt(question, {"cells": "labels"}, {"cells": "answers"})
    never, always = grading.extreme(before, after)
    for found, reason in (
        (never, "is never right, so its answers may be misread"),
        ({*always} & {*columns}, "is always right, so it may be a copy of the gold answers"),
    ):
        names = sorted({*found} - {*matching(found, *reading.keep, *reading.peer_columns)})
        if names:
            others = [{"ignore": names}] * (len(names) < len(after.peers))
            reading.doubt(f"This peer {reason}: {listed(names)}.", {"keep": names}, *others)


def check_extraction(stream: Stream, passages: dict[int, str], reading: Reading) -> None:
    """Whether answers were graded wrong only because the wrong part of a text was taken."""
    rows = grading.perhaps_misread(stream, passages) if reading.cells != "answers" else []
    if rows:
        shown = "".join(f"\n    {row}" for row in rows[:: max(len(rows) // 3, 1)][:3])
        reading.doubt(
            f"{len(rows):,} answers were graded wrong, but their text has the gold answer in it. "
            "If they are right, add a column of final answers or of labels, and name it with "
            f"--column answer=NAME or --column correct=NAME.{shown}",
            {"cells": "answers"},
        )


def _check_gold(layout: Layout, reading: Reading) -> None:
    """Whether the gold answers were meant for columns that they did not grade."""
    columns = layout.survey.columns
    gold = columns[layout.event["gold"]]
    labels = [columns[c] for c in layout.columns("correct")]
    if (
        gold.is_binary
        and labels
        and not reading.cells
        and all(c.numbers > 2 * c.extremes for c in labels)
    ):
        question = "The gold answers went unused, so the figures may be predictions, and no labels."
        reading.doubt(question, {"cells": "labels"})
    unused = (c for c, why in layout.left_out.items() if why == NO_RESULTS and not labels)
    names = [c for c in unused if 1 < len(columns[c].forms()) == len(gold.forms()) <= 10]
    if names:
        question = (
            f"This has as many values as the gold answers, but not the same: {listed(names)}."
        )
        reading.doubt(question, {"ignore": names}, {"keep": names})


def _check_peers(layout: Layout, reading: Reading, constant: set[str]) -> None:
    """Columns that only their cells make peers, and those that only their names rule out."""
    columns = layout.survey.columns
    doubted = defaultdict(list)
    peers = {name: columns[name] for name in layout.columns("correct")}
    best = max(peers, key=lambda name: peers[name].mean)
    binary = 2 * sum(column.is_binary for column in peers.values()) > len(peers)
    for name in sorted(({*peers} & {*layout.peers}) - {*matching(peers, *reading.keep)}):
        column = peers[name]
        if name in constant:
            doubted["is always right or never"].append(name)
        elif binary and column.numbers > column.extremes and _is_measurement(column, peers):
            doubted["holds measurements, where the others hold 0 or 1"].append(name)
        elif name == best and _stands_out(name, layout):
            doubted["would be the best peer, and is unlike the others"].append(name)
    for reason, names in doubted.items():
        question = f"This may be no peer, since it {reason}: {listed(names)}."
        reading.doubt(question, {"keep": names}, {"ignore": names})

    def could_be_a_peer(name: str) -> bool:
        column = columns[name]
        if re.match("(is|has)_", column_names.plain(name)) and column.mean < peers[best].mean - 0.1:
            return False  # it asks a question of the task, and as a peer would be far from the top
        alike = len(column.sample) > 1 and (column.is_binary if binary else column.has_labels)
        return alike and not _follows(column, [*peers.values()])

    dropped = [name for name, why in layout.left_out.items() if why in (BY_NAME, NO_PEERS)]
    named = {*layout.event} & {"id", "domain"} - {*reading.columns}
    dropped += [layout.event[role] for role in sorted(named) if layout.survey.rows >= _FEW_ROWS]
    names = [*filter(could_be_a_peer, dropped)]
    if names:
        question = f"This is named like no peer, but its cells are like a peer's: {listed(names)}."
        reading.doubt(question, {"ignore": names}, {"keep": names})


def _is_measurement(column: Column, peers: dict[str, Column]) -> bool:
    varied = column.numbers > 2 * column.extremes and len(column.sample) > 3
    return varied or _follows(column, [other for other in peers.values() if other is not column])


def _stands_out(name: str, layout: Layout) -> bool:
    """Whether it is like a flag, lacks what all the others share, or follows from them."""
    columns = layout.survey.columns
    others = {
        peer: of["correct"] for peer, of in layout.peers.items() if peer != name and "correct" in of
    }

    def traits(peer: str, column: str) -> tuple[bool, ...]:
        words = columns[column].words > 0
        return words, not words, len(layout.peers[peer]) > 1, bool(re.search(r"[\d/]", peer))

    shared = np.all([traits(*other) for other in others.items()], axis=0) & (len(others) > 1)
    if _FLAG.search(column_names.plain(name)) or (shared > traits(name, name)).any():
        return True
    column = columns[name]
    if column.mean >= 0.95 and len(others) > 1 and not re.search(r"[\d/]", name):
        return True
    return len(column.head) >= 30 and _follows(column, [columns[c] for c in others.values()])


def _check_label(layout: Layout, reading: Reading, constant: set[str]) -> None:
    """A column such as `success` may be the status of a call, and another one the label."""
    [name] = layout.columns("correct") or ["correct"]
    columns = layout.survey.columns
    if not layout.columns("correct"):
        _check_verdicts(layout, reading)
        return
    if "correct" in (plain := column_names.plain(name)):
        return

    def is_rival(other: str) -> bool:
        column = columns[other]
        sure = plain in _SURE or column_names.is_metadata(other)
        named = column_names.plain(other) in (*column_names.BY_ROLE["correct"], "label")
        if column_names.plain(name) not in column_names.BY_ROLE["correct"]:
            named |= column_names.role_of(other) == "correct"
            sure |= plain.removeprefix("is_") in _SURE
        pairs = zip(columns[name].head, column.head, strict=False)
        differs = np.mean([((a or 0) > 0.5) != ((b or 0) > 0.5) for a, b in pairs]) > 0.05
        fits = (named or not sure) if column.is_binary else named and column.has_labels and not sure
        is_status = named and plain not in _SURE and column.is_status_of(columns[name])
        return bool(fits and differs and len(column.sample) > 1 and not is_status)

    rivals = [*filter(is_rival, layout.left_out)]
    if rivals or name in constant:
        choices = ({"columns": {"correct": one}} for one in (name, *rivals[:3]))
        but = f"{listed(rivals)} could be the label too" if rivals else _NEVER_VARIES
        reading.doubt(f"The column {name} was taken for the label, but {but}.", *choices)


def _check_verdicts(layout: Layout, reading: Reading) -> None:
    """Gold answers graded this table, though a column of it may hold verdicts in words."""
    if "correct" in reading.columns:
        return
    for name in layout.left_out:
        named = column_names.role_of(name) == "correct" or column_names.plain(name) == "label"
        words = asking.verdicts(layout.survey.columns[name])
        if named and words:
            reading.doubt(
                f"Answers were graded by the gold ones, but the column {name} may hold verdicts.",
                {"columns": {"correct": ""}},
                {"columns": {"correct": name}, "labels": words},
            )


def _only_label(columns: list[Column]) -> float:
    """0 or 1 if they hold that alone, in enough rows to tell; otherwise −1."""
    means = {column.mean if column.is_binary else -1 for column in columns if column.filled}
    enough = sum(column.filled for column in columns) >= _FEW_ROWS
    return means.pop() if enough and means in ({0}, {1}) else -1


def _follows(column: Column, peers: list[Column]) -> bool:
    """Whether it is the peers' best, worst, mean, sum, majority or agreement, or the reverse."""
    if len(peers) < 2 or any(len(peer.head) != len(column.head) for peer in peers):
        return False
    own = np.array(column.head, float)
    theirs = np.array([peer.head for peer in peers], float)
    rows = ~np.isnan(own + theirs.sum(axis=0))
    best, worst, mean = (summary(theirs[:, rows], axis=0) for summary in (np.max, np.min, np.mean))
    derived = best, worst, mean, mean * len(peers), mean > 0.5, mean >= 0.5, best == worst
    return any(np.allclose(o, d, atol=0.01) for d in derived for o in (own[rows], 1 - own[rows]))
