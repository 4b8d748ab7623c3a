"""Joining what several files say of one task, and merging a peer's repeated entries."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from sigmamem_jax.errors import excerpt
from sigmamem_jax.events.gather import in_order
from sigmamem_jax.events.origin import Notes, counted
from sigmamem_jax.events.stream import Stream

Places = Int[np.ndarray, " events"]  # for each event, the first one that is the same task


def plain(task: str) -> str:
    """The form in which two texts are compared."""
    squeezed = " ".join(task.split())
    return task if squeezed == task else squeezed  # so that no copy is kept


def joined(stream: Stream, shared: Sequence[int], notes: Notes) -> Stream:
    """Of the `shared` events, those that are one task become one: by id, or else by text."""
    if not shared or (places := _places(stream, shared, notes)) is None:
        return stream
    firsts, new = np.unique(places, return_inverse=True)

    def first_given(values: list[Any]) -> list[Any]:
        merged = [values[t] for t in firsts]
        for t in np.flatnonzero(places != np.arange(len(places))):
            merged[new[t]] = merged[new[t]] or values[t]
        return merged

    fields = ("ids", "tasks", "domains", "golds", *["times"] * bool(stream.times))
    texts = {name: first_given(getattr(stream, name)) for name in fields}
    offsets, entries = in_order(new[stream.event_of_entries()], stream.entries, len(firsts))
    return replace(stream, **texts, offsets=offsets, entries=entries)  # type: ignore[arg-type]


def has_conflicts(stream: Stream) -> bool:
    """Whether a peer has two different labels in one event."""
    steps = np.abs(np.diff(stream.entries.label))
    return bool((steps[~_first_of_peer(stream)[1:]] > 0).any())


def _first_of_peer(stream: Stream) -> Bool[np.ndarray, " entries"]:
    peer = stream.entries.peer
    new = np.append(True, peer[1:] != peer[:-1])
    new[stream.offsets[:-1]] = True
    return new


def without_repeats(stream: Stream, notes: Notes) -> Stream:
    """Several entries of one peer in one event become one, with the mean of their labels."""
    peer, label, answer, cost, *_ = stream.entries
    new = _first_of_peer(stream)
    if new.all():
        return stream
    starts = np.flatnonzero(new)
    events = stream.event_of_entries()

    def example(entry: int) -> str:
        task = stream.ids[events[entry]] or stream.tasks[events[entry]]
        return f"such as {excerpt(stream.peers[peer[entry]])} on {excerpt(task)}"

    def mean(values: Any) -> Any:
        given = np.add.reduceat(~np.isnan(values), starts, dtype=float)
        return np.add.reduceat(np.nan_to_num(values), starts) / np.where(given, given, np.nan)

    notes.add(
        f"Repeated rows of one peer on one task were merged: {np.sum(~new):,}, "
        f"{example(int(new.argmin()))}."
    )
    conflicts = starts[np.fmax.reduceat(label, starts) > np.fmin.reduceat(label, starts)]
    if len(conflicts):
        notes.add(
            f"Labels conflict in {counted(len(conflicts), 'case')}, {example(conflicts[0])}. "
            "Their mean is used, as partial credit. If another column tells these rows apart, name "
            "it, as in --column peer=NAME or --column id=NAME."
        )
    meaning = np.append(stream.meanings, -1)[answer]
    agreed = np.maximum.reduceat(meaning, starts) == np.minimum.reduceat(meaning, starts)
    answers = np.where(agreed, answer[starts], -1)
    merged = stream.entries.take(starts)._replace(
        label=mean(label), answer=answers, cost=mean(cost)
    )
    offsets, entries = in_order(events[starts], merged, len(stream))
    return replace(stream, offsets=offsets, entries=entries)


def _places(stream: Stream, shared: Sequence[int], notes: Notes) -> Places | None:
    """None if nothing joins. Ids are trusted first, unless they name different texts."""
    ids = stream.ids
    tasks = stream.tasks
    domains = stream.domains
    by_id = by_text = None
    if all(ids[t] for t in shared):
        by_id = _firsts(stream, shared, ids.__getitem__)
        if _disagree(by_id, domains):  # each benchmark counts from 0
            by_id = _firsts(stream, shared, lambda t: (domains[t], ids[t]))
        clash = _disagree(by_id, tasks)
        if not clash and _meets(stream, by_id):
            return by_id
    if all(tasks[t] for t in shared):
        # Questions that share a stem are told apart by their ids, where peers agree on those.
        stems = Counter(plain(tasks[t]) for t in np.flatnonzero(_has_two_peers(stream)))
        by_text = _firsts(
            stream, shared, lambda t: (text := plain(tasks[t]), stems[text] > 1 and ids[t])
        )
        if _meets(stream, by_text):
            if by_id is not None:
                notes.add("The ids do not match across peers, so tasks were joined by their text.")
            return by_text
    if by_id is not None and _meets(stream, by_id):
        notes.add(
            f"Tasks were joined by id, though their texts differ, as for {excerpt(ids[clash])}. "
            "If such tasks are not the same, leave the ids out with --column id=."
        )
        return by_id
    mixed = _firsts(stream, shared, lambda t: ids[t] or plain(tasks[t]))
    if by_id is None and _meets(stream, mixed):
        return mixed
    if len(stream.peers) > 1:
        notes.add("No two peers share a task. If some should, name the id or the task column.")
    return None


def _firsts(stream: Stream, shared: Sequence[int], key: Callable[[int], Hashable]) -> Places:
    places = np.arange(len(stream))
    first = dict[Hashable, int]()
    places[shared] = [first.setdefault(key(t), t) for t in shared]
    return places


def _disagree(places: Places, values: Sequence[str | None]) -> int:
    """An event whose value differs from that of the one it joins; 0 if there is none."""
    for t in np.flatnonzero(places != np.arange(len(places))).tolist():
        own = values[t]
        first = values[places[t]]
        if own and first and plain(own) != plain(first):
            return int(t)
    return 0


def _meets(stream: Stream, places: Places) -> bool:
    """Whether any event would have two peers."""
    peer = stream.entries.peer
    starts = stream.offsets[:-1]
    return bool(_has_two_peers(stream).any() or (peer[starts] != peer[starts][places]).any())


def _has_two_peers(stream: Stream) -> Bool[np.ndarray, " events"]:
    peer = stream.entries.peer
    starts = stream.offsets[:-1]
    return np.maximum.reduceat(peer, starts) > np.minimum.reduceat(peer, starts)


def with_peers(stream: Stream, kept: Sequence[bool]) -> Stream:
    """Without the others, and without the events that only they took part in."""
    rows = np.flatnonzero(np.array(kept)[stream.entries.peer])
    entries = stream.entries.take(rows)
    places = np.cumsum(kept, dtype=np.int32) - 1
    entries = entries._replace(peer=places[entries.peer])
    offsets, entries = in_order(stream.event_of_entries()[rows], entries, len(stream))
    fewer = replace(
        stream, peers=(*compress(stream.peers, kept),), offsets=offsets, entries=entries
    )
    return fewer.take(np.flatnonzero(np.diff(offsets)))
