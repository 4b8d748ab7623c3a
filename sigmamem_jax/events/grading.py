"""Labels from gold answers, for logs that hold answers alone."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import replace
from itertools import compress
from string import digits
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.events import stated
from sigmamem_jax.events.answers import TRUTHS, as_list, canonical
from sigmamem_jax.events.gather import BY_GOLD, meanings_of
from sigmamem_jax.events.joining import plain
from sigmamem_jax.events.origin import Notes, counted
from sigmamem_jax.events.stream import Stream

_OUTAGES = frozenset(["error", "timeout", "timed out", "skipped", "-", "–", "—"])
_LETTERS = dict(zip("ABCDEFGHIJ", digits, strict=True))  # where gold options count from 0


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
    tasks = list(stream.tasks)
    domains = list(stream.domains)
    golds = list(stream.golds)
    for t, id in enumerate(stream.ids):
        matches = [found[key] for key in _keys(id, tasks[t], domains[t]) if key in found]
        if matches:
            row, *other = min(matches, key=len)
            if other:
                raise InputError(
                    f"{other[0].place}: the gold answer of {excerpt(id or tasks[t])} is "
                    f"{excerpt(other[0].answer)}, and at {row.place} it is {excerpt(row.answer)}. "
                    "Keep one."
                )
            tasks[t] = tasks[t] or row.task
            domains[t] = domains[t] or row.domain or None
            golds[t] = row.answer
    return replace(stream, tasks=tasks, domains=domains, golds=golds)


def with_stated_answers(stream: Stream, notes: Notes) -> tuple[Stream, dict[int, str]]:
    """Reduce the answers that wait for a grade, and the gold ones, to what they state.

    Returns:
        The stream, and for each entry whose answer is unsure, the passage that it was picked from.
    """
    waiting = np.flatnonzero((stream.entries.label == BY_GOLD) & (stream.entries.answer >= 0))
    if not len(waiting):
        return stream, {}
    short = {gold: gold and stated.answer_or_text(gold) for gold in set(stream.golds)}
    golds = Counter(canonical(gold) for gold in short.values() if gold)
    expected = stated.Expected.by(golds)
    texts = list(stream.answers)
    passages = {}
    for n in np.unique(stream.entries.answer[waiting]).tolist():
        if canonical(texts[n]) not in golds:
            texts[n], passages[n] = stated.stated(texts[n], expected)
    if texts != list(stream.answers):
        notes.add("Final answers were drawn out of longer texts.")
    index: dict[str, int] = {}
    renumbered = np.array([*(index.setdefault(text, len(index)) for text in texts), -1], np.int32)
    reduced = replace(
        stream,
        golds=[short[gold] for gold in stream.golds],
        answers=list(index),
        meanings=meanings_of(index),
        entries=stream.entries._replace(answer=renumbered[stream.entries.answer]),
    )
    unsure = waiting[np.isin(stream.entries.answer[waiting], [n for n in passages if passages[n]])]
    return reduced, {entry: passages[stream.entries.answer[entry]] for entry in unsure.tolist()}


def perhaps_misread(stream: Stream, passages: dict[int, str]) -> list[str]:
    """Describe the answers that were graded wrong though the passage has the gold one in it.

    Only a peer with enough of them to move its accuracy by five points is described.
    """
    events = stream.event_of_entries()
    rows = defaultdict(list)
    for entry, passage in passages.items():
        gold = stream.golds[events[entry]] or ""
        if _texts(gold):
            continue
        if stream.entries.label[entry] == 0 and (_holds(passage, gold) or _holds(gold, passage)):
            peer = stream.entries.peer[entry]
            taken = stream.answers[stream.entries.answer[entry]]
            reading = "was taken whole" if passage in taken else f"gave {excerpt(taken, 40)}"
            rows[peer].append(
                f"{stream.peers[peer]}: {excerpt(passage, 120)} {reading}, and the gold answer is "
                f"{excerpt(gold, 40)}."
            )
    counts = np.bincount(stream.entries.peer)
    return [
        row for peer, own in rows.items() if len(own) >= max(counts[peer] / 20, 2) for row in own
    ]


def _holds(text: str, part: str) -> bool:
    """Whether the part is in the text as whole words, and is no piece of a formula."""
    plain = stated.untyped(part[:1000]).strip().rstrip(".")
    whole = rf"(?<![^\s($\"']){re.escape(plain)}(?=[.,;:!%)\"']*(\s|$))"
    flags = re.IGNORECASE if len(plain) > 1 else 0
    return bool(plain and re.search(whole, stated.untyped(text[:1000]), flags))


def graded(stream: Stream, notes: Notes) -> Stream:
    """An answer is right if a vote would count it as the gold one, or as one of a list of them."""
    waiting = np.flatnonzero(stream.entries.label == BY_GOLD)
    if not len(waiting):
        return stream
    if not any(stream.golds):
        raise InputError(
            f"no task has a gold answer: the first is {excerpt(stream.ids[0] or stream.tasks[0])}. "
            "Check that the gold answers have the same ids or texts as the peers' answers."
        )
    right = _matches(stream, waiting)
    events = stream.event_of_entries()[waiting]
    unknown = np.array([not gold for gold in stream.golds])[events]
    outages = _OUTAGES - {gold.strip().lower() for gold in set(stream.golds) if gold}
    failed = np.array([*(answer.strip().lower() in outages for answer in stream.answers), False])
    failed = failed[stream.entries.answer[waiting]]
    notes.add("Answers were graded by comparing them with the gold answers.")
    missing = len(np.unique(events[unknown]))
    if missing:
        notes.add(f"Not graded, for want of a gold answer: {counted(missing, 'event')}.")
    if failed.any():
        notes.add(f"Not graded, as an error or a time-out: {counted(int(failed.sum()), 'answer')}.")
    if not right.any():
        notes.add("No answer equals its gold one. Check that both are written in the same way.")
    labels = stream.entries.label.copy()
    answers = stream.entries.answer.copy()
    labels[waiting] = np.where(unknown | failed, np.nan, right)
    answers[waiting[failed]] = -1
    return replace(stream, entries=stream.entries._replace(label=labels, answer=answers))


def extreme(before: Stream, after: Stream) -> tuple[list[str], list[str]]:
    """Of the peers that gold answers graded: those never right, whose answers are mostly unlike
    any gold one, and those always right.
    """
    by_gold = (before.entries.label == BY_GOLD) & (after.entries.label >= 0)
    if not by_gold.any():
        return [], []
    golds = {canonical(gold) for gold in set(before.golds) if gold}
    usual = np.array([*(canonical(answer) in golds for answer in before.answers), False])
    peers = before.entries.peer[by_gold]
    marks = (after.entries.label, usual[after.entries.answer])
    counts = np.bincount(peers)
    (right, alike) = (np.bincount(peers, of[by_gold]) for of in marks)
    never = (counts >= 5) & (right == 0) & (2 * alike < counts)
    always = (right == counts) & (counts >= 20)
    return [*compress(before.peers, never)], [*compress(before.peers, always)]


def without_gold_as_answers(stream: Stream, notes: Notes) -> Stream:
    """If the peers always give one answer, and yet are graded differently, it is the gold one."""
    answer = stream.entries.answer
    label = stream.entries.label
    starts = stream.offsets[:-1]
    own = np.maximum.reduceat(answer, starts)
    if (answer < 0).any() or (np.minimum.reduceat(answer, starts) != own).any():
        return stream
    if not (np.fmax.reduceat(label, starts) > np.fmin.reduceat(label, starts)).any():
        return stream
    notes.add("Every peer has the same answer, whether right or wrong, so it was taken as gold.")
    golds = [gold or stream.answers[a] for gold, a in zip(stream.golds, own, strict=True)]
    entries = stream.entries._replace(answer=np.full_like(answer, -1))
    return replace(stream, golds=golds, entries=entries)


def contradictions(stream: Stream) -> float:
    """The share of labels that the gold answers contradict, as a column of something else would."""
    label = stream.entries.label
    answer = stream.entries.answer
    if not any(stream.golds) or not len(both := np.flatnonzero((label >= 0) & (answer >= 0))):
        return 0.0
    right = _matches(stream, both)
    return float(np.mean(right != (label[both] > 0.5))) if right.mean() > 0.2 else 0.0


def _matches(stream: Stream, entries: Int[np.ndarray, " some"]) -> Bool[np.ndarray, " some"]:
    """A gold list gives alternatives, unless the answers are lists too: then both are sets."""
    number = {gold: n for n, gold in enumerate(set(stream.golds))}
    as_sets = any(map(_texts, stream.answers)) and any(_texts(gold or "") for gold in number)
    kinds = {canonical(gold) for gold in number if gold}
    truths = TRUTHS if kinds <= {*TRUTHS} else _LETTERS if {"0"} <= kinds <= {*digits} else {}

    def form(text: str) -> Hashable:
        if as_sets:
            return frozenset(map(canonical, _texts(text) or [text]))
        plain_form = stated.form(text)
        return truths.get(plain_form, plain_form)

    forms = dict[Hashable, int]()
    given = np.array([*(forms.setdefault(form(a), len(forms)) for a in stream.answers), len(forms)])
    accepted = [
        n * (len(forms) + 1) + forms[one]
        for gold, n in number.items()
        if gold
        for one in map(form, [gold, f"'{gold}'", f'"{gold}"', *([] if as_sets else _texts(gold))])
        if one and one in forms
    ]
    golds = np.array([number[gold] for gold in stream.golds])[stream.event_of_entries()[entries]]
    return np.isin(golds * (len(forms) + 1) + given[stream.entries.answer[entries]], accepted)


def _texts(cell: str) -> list[str]:
    return [*map(str, as_list(cell) or ())] if cell.startswith(('["', "['")) else []


def _keys(id: str, task: str, domain: str | None) -> list[object]:
    """The most telling first. A short text in one file may have been read as an id in another."""
    task = plain(task)
    keys = [(id and task and (id, task)), task, (id and domain and (domain, id, None)), id]
    return [key for key in keys if key]
