"""Between event records (the dictionaries that the JSON lines hold) and a `Stream`."""

import datetime
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np

from sigmamem_jax._base import chats
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.events.gather import Gatherer, numbered
from sigmamem_jax.events.stream import Stream

_EXAMPLE = '{"task": "...", "peers": {"small": {"correct": true}}}'
_PEER_FIELDS = frozenset("correct answer response cost propensity seconds judge_score".split())
_MAX_COST = 1e30


def from_records(records: Iterable[Mapping[str, Any]]) -> Stream:
    """A stream from dictionaries in the event format.

    Args:
        records: each like {"task": "2 + 2?", "peers": {"small": {"correct": True}}}.
    """
    return from_placed_records((f"event {n}", record) for n, record in enumerate(records, 1))


def from_placed_records(records: Iterable[tuple[str, object]]) -> Stream:
    """A stream from records, each with the place that an error about it should name."""
    into = Gatherer()
    for place, record in records:
        try:
            add(record, into)
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
    if not into.ids:
        raise InputError(f"there are no events. Give at least one, such as {_EXAMPLE}.")
    return numbered(into.finish())


def to_records(stream: Stream) -> Iterator[dict[str, Any]]:
    """The stream's events as dictionaries in the event format.

    Args:
        stream: as `read_events` gives it.
    """
    for t, (start, stop) in enumerate(zip(stream.offsets, stream.offsets[1:], strict=False)):
        peers = {}
        rows = zip(*(column[start:stop].tolist() for column in stream.entries), strict=True)
        for peer, label, answer, cost, response, propensity, seconds, score in rows:
            correct = None if math.isnan(label) else {0: False, 1: True}.get(label, label)
            peers[stream.peers[peer]] = {"correct": correct} | _given(
                answer=stream.answers[answer] if answer >= 0 else None,
                response=response,
                cost=None if math.isnan(cost) else cost,
                propensity=None if math.isnan(propensity) else propensity,
                seconds=None if math.isnan(seconds) else seconds,
                judge_score=None if math.isnan(score) else score,
            )
        yield _given(
            id=stream.ids[t],
            time=stream.times[t] if stream.times else None,
            task=stream.tasks[t],
            domain=stream.domains[t],
            gold=stream.golds[t],
            peers=peers,
        )


def _given(**fields: object) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def add(record: object, into: Gatherer) -> None:
    """Check a record, and gather it."""
    if not isinstance(record, Mapping):
        raise InputError(f"found {excerpt(record)}, not an event. Write {_EXAMPLE}.")
    peers = record.get("peers")
    if not isinstance(peers, Mapping) or not peers:
        found = f"is {excerpt(peers)}" if "peers" in record else "is missing"
        raise InputError(f'"peers" {found}. Name at least one peer, as in {_EXAMPLE}.')
    asked = record.get("messages") if record.get("task") is None else record["task"]
    task = chats.text(asked) if chats.is_chat(asked) else _text(record, "task")
    texts = _text(record, "id"), task, _text(record, "domain")
    event = into.event(*texts, answer_of(record.get("gold")))
    time = record.get("time")
    if time is not None and time == time:  # NaN is a missing one
        into.times[event] = time if type(time) in (int, float) else str(time)
    for name, entry in peers.items():
        try:
            _add_entry(event, name, entry, into)
        except InputError as error:
            raise InputError(f"peer {excerpt(name)}: {error}") from None


def _add_entry(event: int, name: str, entry: Any, into: Gatherer) -> None:
    # This runs once a peer an event, so the usual values take the first branch of each test.
    if type(entry) is not dict and not isinstance(entry, Mapping):
        raise InputError(f'found {excerpt(entry)}. Write an object such as {{"correct": true}}.')
    if "correct" not in entry and entry and not _PEER_FIELDS.issuperset(entry):
        raise InputError(
            f'there is no "correct" among {excerpt(list(entry))}. Put the label under '
            '"correct", or write "correct": null if the answer was not graded.'
        )
    label = entry.get("correct")
    answer = entry.get("answer")
    cost = entry.get("cost")
    into.add(
        event,
        name,
        label if type(label) is bool else label_of(label),
        answer if answer is None or type(answer) is str else answer_of(answer),
        math.nan if cost is None else cost_of(cost),
        _text(entry, "response") if "response" in entry else None,
        amount_of(entry["propensity"], 1) if "propensity" in entry else math.nan,
        amount_of(entry["seconds"]) if "seconds" in entry else math.nan,
        score_of(entry["judge_score"]) if "judge_score" in entry else math.nan,
    )


def amount_of(value: Any, high: float = _MAX_COST) -> float:
    """A propensity or a time taken. Anything but a number from 0 to `high` is not known."""
    return float(value) if _is_within(value, high) else math.nan


def score_of(value: Any) -> float:
    """A judge's, on any scale. Anything but a finite number is not known."""
    return float(value) if isinstance(value, Real) and abs(value) < _MAX_COST else math.nan  # type: ignore[operator]


def label_of(value: Any) -> float:
    if type(value) is bool:
        return float(value)
    if value is None:
        return math.nan
    if _is_within(value, 1):
        return float(value)
    raise InputError(
        f"the label is {excerpt(value)}. Write true, false, partial credit from 0 to 1, "
        "or null for not graded, without quotation marks."
    )


def cost_of(value: Any) -> float:
    if value is None:
        return math.nan
    if _is_within(value, _MAX_COST) and not isinstance(value, bool):
        return float(value)
    raise InputError(f"the cost is {excerpt(value)}. Write a number from 0 to 1e30, or null.")


def _is_within(value: Any, high: float) -> bool:
    """Whether it is a number from 0 to `high`, or NaN, which stands for a missing one."""
    return isinstance(value, float | int | np.floating | np.integer | np.bool_) and not (
        value < 0 or value > high
    )


def _text(record: Mapping[str, Any], field: str) -> str | None:
    value = record.get(field)
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, Real | datetime.date):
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
    if isinstance(value, datetime.date):  # which datasets makes of the text 2024-01-01
        return value.isoformat().removesuffix("T00:00:00")
    try:
        return json.dumps(value, ensure_ascii=False, sort_keys=True)
    except (TypeError, ValueError, RecursionError):
        raise InputError(f"a {type(value).__name__} is no answer. Write it as text.") from None
