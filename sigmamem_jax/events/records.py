"""Between event records (the dictionaries that the JSON lines hold) and a `Stream`."""

import json
import math
import os
from array import array
from collections.abc import Iterable, Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np

from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.events.answers import canonical
from sigmamem_jax.events.stream import Entries, Stream

_EXAMPLE = '{"task": "...", "peers": {"small": {"correct": true}}}'
_PEER_FIELDS = frozenset({"correct", "answer", "response", "cost"})
_MAX_COST = 1e30


def from_records(records: Iterable[Mapping[str, Any]]) -> Stream:
    """A stream from dictionaries in the event format."""
    return from_placed_records((f"event {n}", record) for n, record in enumerate(records, 1))


def as_stream(data: Stream | Iterable[Mapping[str, Any]]) -> Stream:
    """A stream from a stream, from records, or from a `datasets.Dataset` of them."""
    if isinstance(data, Stream):
        return data
    if isinstance(data, str | os.PathLike | Mapping):
        raise InputError(
            f"the data is a {type(data).__name__}. Give read_events(path), a list of events, or "
            'one split of a dataset, such as data["train"].'
        )
    return from_records(map(_without_absent_peers, data) if hasattr(data, "features") else data)


def _without_absent_peers(row: Mapping[str, Any]) -> Mapping[str, Any]:
    """Arrow gives every row every peer, with null for those that were absent."""
    if not isinstance(peers := row.get("peers"), Mapping):
        return row
    return {**row, "peers": {name: entry for name, entry in peers.items() if entry is not None}}


def from_placed_records(records: Iterable[tuple[str, object]]) -> Stream:
    """A stream from records, each with the place that an error about it should name."""
    columns = _Columns()
    for place, record in records:
        try:
            columns.add(record)
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
    return columns.finish()


def to_records(stream: Stream) -> Iterator[dict[str, Any]]:
    """The stream's events as dictionaries in the event format."""
    for t, (start, stop) in enumerate(zip(stream.offsets, stream.offsets[1:], strict=False)):
        peers = {}
        rows = zip(*(column[start:stop].tolist() for column in stream.entries), strict=True)
        for peer, label, answer, cost, response in rows:
            correct = None if math.isnan(label) else {0: False, 1: True}.get(label, label)
            peers[stream.peers[peer]] = {"correct": correct} | _given(
                answer=stream.answers[answer] if answer >= 0 else None,
                response=response,
                cost=None if math.isnan(cost) else cost,
            )
        yield _given(
            id=stream.ids[t],
            task=stream.tasks[t],
            domain=stream.domains[t],
            gold=stream.golds[t],
            peers=peers,
        )


def _given(**fields: object) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


class _Columns:
    """Checks records and gathers them in compact arrays."""

    def __init__(self) -> None:
        self.ids: list[str] = []
        self.tasks: list[str] = []
        self.domains: list[str | None] = []
        self.golds: list[str | None] = []
        self.peer_index: dict[str, int] = {}
        self.answer_index: dict[str, int] = {}
        self.offsets = array("q", [0])
        self.peers, self.answers = array("i"), array("i")
        self.labels, self.costs = array("d"), array("d")
        self.responses: list[str | None] = []

    def add(self, record: object) -> None:
        if not isinstance(record, Mapping):
            raise InputError(f"found {excerpt(record)}, not an event. Write {_EXAMPLE}.")
        peers = record.get("peers")
        if not isinstance(peers, Mapping) or not peers:
            found = f"is {excerpt(peers)}" if "peers" in record else "is missing"
            raise InputError(f'"peers" {found}. Name at least one peer, as in {_EXAMPLE}.')
        for name, entry in peers.items():
            try:
                self._add_entry(name, entry)
            except InputError as error:
                raise InputError(f"peer {excerpt(name)}: {error}") from None
        self.offsets.append(len(self.peers))
        self.ids.append(_text(record, "id") or str(len(self.ids) + 1))
        self.tasks.append(_text(record, "task") or "")
        self.domains.append(_text(record, "domain") or None)
        self.golds.append(answer_of(record.get("gold")))

    def _add_entry(self, name: str, entry: Any) -> None:
        # This runs once a peer an event, so the usual values take the first branch of each test.
        if type(entry) is not dict and not isinstance(entry, Mapping):
            raise InputError(
                f'found {excerpt(entry)}. Write an object such as {{"correct": true}}.'
            )
        if name not in self.peer_index:
            if not isinstance(name, str) or not name.strip():
                raise InputError("a peer's name must be text that is not blank. Rename it.")
            self.peer_index[name] = len(self.peer_index)
        if "correct" not in entry and entry and not _PEER_FIELDS.issuperset(entry):
            raise InputError(
                f'there is no "correct" among {excerpt(list(entry))}. Put the label under '
                '"correct", or write "correct": null if the answer was not graded.'
            )
        label, answer, cost = entry.get("correct"), entry.get("answer"), entry.get("cost")
        if type(answer) is not str:
            answer = answer_of(answer)
        index = self.answer_index
        self.peers.append(self.peer_index[name])
        self.labels.append(label if type(label) is bool else label_of(label))
        self.answers.append(-1 if answer is None else index.setdefault(answer, len(index)))
        self.costs.append(math.nan if cost is None else cost_of(cost))
        self.responses.append(_text(entry, "response") if "response" in entry else None)

    def finish(self) -> Stream:
        if not self.ids:
            raise InputError(f"there are no events. Give at least one, such as {_EXAMPLE}.")
        names = sorted(self.peer_index)
        place = np.argsort([self.peer_index[name] for name in names]).astype(np.int32)
        forms: dict[str | None, int] = {None: -1}
        meanings = np.array(
            [forms.setdefault(canonical(a), len(forms) - 1) for a in self.answer_index], np.int32
        )
        answers = np.array(self.answers, np.int32)
        answers[np.append(meanings, -1)[answers] < 0] = -1
        offsets, peers = np.array(self.offsets), place[np.array(self.peers)]
        events = np.repeat(np.arange(len(self.ids)), np.diff(offsets))
        order = np.argsort(events * len(names) + peers, kind="stable")
        labels, costs = np.array(self.labels), np.array(self.costs)
        columns = (peers, labels, answers, costs, np.array(self.responses, object))
        return Stream(
            peers=tuple(names),
            ids=self.ids,
            tasks=self.tasks,
            domains=self.domains,
            golds=self.golds,
            answers=list(self.answer_index),
            meanings=meanings,
            offsets=offsets,
            entries=Entries(*(column[order] for column in columns)),
        )


def label_of(value: Any) -> float:
    if type(value) is bool:
        return float(value)
    if value is None:
        return math.nan
    if _is_within(value, 1):
        return float(value)
    raise InputError(
        f'"correct" is {excerpt(value)}. Write true, false, partial credit from 0 to 1, '
        "or null for not graded, without quotation marks."
    )


def cost_of(value: Any) -> float:
    if value is None:
        return math.nan
    if _is_within(value, _MAX_COST) and not isinstance(value, bool):
        return float(value)
    raise InputError(f'"cost" is {excerpt(value)}. Write a number from 0 to 1e30, or null.')


def _is_within(value: Any, high: float) -> bool:
    """Whether it is a number from 0 to `high`, or NaN, which stands for a missing one."""
    return isinstance(value, float | int | np.floating | np.integer | np.bool_) and not (
        value < 0 or value > high
    )


def _text(record: Mapping[str, Any], field: str) -> str | None:
    value = record.get(field)
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, Real):
        return answer_of(value)
    raise InputError(f'"{field}" is {excerpt(value)}. Write it as text.')


def answer_of(value: Any) -> str | None:
    """Any JSON value as text. NaN is how tables write a missing one."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, float) and math.isnan(value):
        return None
    try:
        return json.dumps(value, ensure_ascii=False, sort_keys=True)
    except (TypeError, ValueError, RecursionError):
        raise InputError(f"a {type(value).__name__} is no answer. Write it as text.") from None
