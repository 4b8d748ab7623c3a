"""Labels from gold answers, for logs that hold answers alone."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.events.answers import canonical
from sigmamem_jax.events.gather import BY_GOLD
from sigmamem_jax.events.joining import plain
from sigmamem_jax.events.origin import Notes, counted
from sigmamem_jax.events.stream import Stream

_OUTAGES = frozenset(["error", "timeout", "timed out", "skipped", "-", "–", "—"])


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
    """An answer is right if a vote would count it as the gold one, or as one of a list of them."""
    waiting = np.flatnonzero(stream.entries.label == BY_GOLD)
    if not len(waiting):
        return stream
    if not any(stream.golds):
        raise InputError(
            f"no task has a gold answer: the first is {excerpt(stream.ids[0] or stream.tasks[0])}. "
            "Check that the gold answers have the same ids or texts as the peers' answers."
        )
    right, events = _matches(stream, waiting), stream.event_of_entries()[waiting]
    unknown = np.array([not gold for gold in stream.golds])[events]
    outages = _OUTAGES - {gold.strip().lower() for gold in set(stream.golds) if gold}
    failed = np.array([*(answer.strip().lower() in outages for answer in stream.answers), False])
    failed = failed[stream.entries.answer[waiting]]
    notes.add("Answers were graded by comparing them with the gold answers.")
    if missing := len(np.unique(events[unknown])):
        notes.add(f"Not graded, for want of a gold answer: {counted(missing, 'event')}.")
    if failed.any():
        notes.add(f"Not graded, as an error or a time-out: {counted(int(failed.sum()), 'answer')}.")
    if not right.any():
        notes.add("No answer equals its gold one. Check that both are written in the same way.")
    labels, answers = stream.entries.label.copy(), stream.entries.answer.copy()
    labels[waiting], answers[waiting[failed]] = np.where(unknown | failed, np.nan, right), -1
    return replace(stream, entries=stream.entries._replace(label=labels, answer=answers))


def without_gold_as_answers(stream: Stream, notes: Notes) -> Stream:
    """If the peers always give one answer, and yet are graded differently, it is the gold one."""
    answer, label, starts = stream.entries.answer, stream.entries.label, stream.offsets[:-1]
    own = np.maximum.reduceat(answer, starts)
    if (answer < 0).any() or (np.minimum.reduceat(answer, starts) != own).any():
        return stream
    if not (np.fmax.reduceat(label, starts) > np.fmin.reduceat(label, starts)).any():
        return stream
    notes.add("Every peer has the same answer, whether right or wrong, so it was taken as gold.")
    golds = [gold or stream.answers[a] for gold, a in zip(stream.golds, own, strict=True)]
    entries = stream.entries._replace(answer=np.full_like(answer, -1))
    return replace(stream, golds=golds, entries=entries)


def compare(stream: Stream, notes: Notes) -> None:
    """Note labels that contradict the gold answers, as a column of something else would."""
    label, answer = stream.entries.label, stream.entries.answer
    if not any(stream.golds) or not len(both := np.flatnonzero((label >= 0) & (answer >= 0))):
        return
    right = _matches(stream, both)
    if right.mean() > 0.2 and (share := np.mean(right != (label[both] > 0.5))) > 0.2:
        notes.add(
            f"{share:.0%} of the labels contradict the gold answers, and were kept. To grade by "
            "the gold answers, leave the labels out with --ignore."
        )


def _matches(stream: Stream, entries: Int[np.ndarray, " some"]) -> Bool[np.ndarray, " some"]:
    meanings = dict(zip(map(canonical, stream.answers), stream.meanings.tolist(), strict=True))
    number, span = {gold: n for n, gold in enumerate(set(stream.golds))}, len(stream.answers) + 1
    accepted = [
        n * span + meanings[form]
        for gold, n in number.items()
        for form in map(canonical, _alternatives(gold or ""))
        if form and form in meanings
    ]
    golds = np.array([number[gold] for gold in stream.golds])[stream.event_of_entries()[entries]]
    return np.isin(
        golds * span + np.append(stream.meanings, -1)[stream.entries.answer[entries]], accepted
    )


def _alternatives(gold: str) -> list[str]:
    if gold.startswith('["'):
        with suppress(ValueError, RecursionError):
            return [gold, *map(str, json.loads(gold))]
    return [gold]


def _keys(id: str, task: str, domain: str | None) -> list[object]:
    """The most telling first. A short text in one file may have been read as an id in another."""
    task = plain(task)
    keys = [(id and task and (id, task)), task, (id and domain and (domain, id, None)), id]
    return [key for key in keys if key]
