"""The recent events, which can still take feedback."""

import zlib
from collections import OrderedDict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from sigmamem_jax.errors import UnknownDecisionError, excerpt
from sigmamem_jax.online.results import Appraisal
from sigmamem_jax.online.roster import Serials
from sigmamem_jax.policies import select
from sigmamem_jax.relations import MAX_PEERS

MAX_BYTES = 256 << 20
TEXT_CHARACTERS = 200
_EVENT_BYTES, _MARK_BYTES = 1000, 80  # about what Python takes for an event, and a label or cost

PeerValues = dict[int, float]  # by serial
Answers = Int[np.ndarray, "3 answered"]  # the peer's serial, its speaker's, and the answer's kind


class Choice(NamedTuple):
    """A route as it was made, for estimates of what other choices would have earned."""

    peer: int
    propensity: float
    baseline: int | None = None  # if there was one, and it was available
    baseline_propensity: float = 0.0
    baseline_probability: float = 0.0


@dataclass(slots=True, eq=False)
class Event:
    clock: int
    vector: Float[np.ndarray, " width"]  # raw, because the basis may change before the feedback
    text: str | None
    present: Serials
    shares_present: bool  # with other events, as the list of all peers
    asked: tuple[int, ...] = ()
    answers: Answers | None = None
    labels: PeerValues = field(default_factory=dict)
    costs: PeerValues = field(default_factory=dict)
    appraisal: Appraisal | None = None
    # To a budget: stand-ins, until costs are reported.
    charged: PeerValues = field(default_factory=dict)
    quotes: PeerValues = field(default_factory=dict)  # the expected costs that the request gave
    length: int = 0  # of the task's text
    weight: float = 1.0  # of its labels
    choice: Choice | None = None
    id: str = field(init=False)

    def __post_init__(self) -> None:
        # After a restart from an older save, a clock is used again, but not with the same task.
        self.id = f"{self.clock}-{zlib.crc32(self.vector.astype('<f4', copy=False).data):08x}"

    @property
    def size(self) -> int:
        arrays = self.vector.nbytes + (0 if self.shares_present else self.present.nbytes)
        arrays += 0 if self.answers is None else self.answers.nbytes
        return (
            _EVENT_BYTES
            + arrays
            + _MARK_BYTES * sum(map(len, (self.labels, self.costs, self.quotes)))
        )


def gain_terms(event: Event) -> tuple[float, ...]:
    """1 if the event counts, a doubly robust estimate of its gain over the baseline, and the rest.

    The rest are the gain's square, the squared residual, and the variance in units of that.
    """
    if not (choice := event.choice) or choice.baseline is None or choice.peer not in event.labels:
        return (0.0,) * 5
    label, share = event.labels[choice.peer], choice.baseline_propensity
    residual = label - choice.baseline_probability
    if 0 < share < 1:
        gain = residual * (1 - 1 / share if choice.peer == choice.baseline else 1)
        return 1, gain, gain**2, residual**2, (1 - share) / share
    if choice.baseline not in event.labels:  # the baseline had no chance, and no label either
        return (0.0,) * 5
    gain = label - event.labels[choice.baseline]
    return 1, gain, gain**2, residual**2, 0


def labels_of(
    events: Sequence[PeerValues], serials: Sequence[int]
) -> Float[np.ndarray, "events peers"]:
    """NaN where a peer was not graded."""
    column = {serial: p for p, serial in enumerate(serials)}
    labels = np.full((len(events), len(serials)), np.nan, np.float32)
    for row, event in zip(labels, events, strict=True):
        for serial in event.keys() & column.keys():
            row[column[serial]] = event[serial]
    return labels


class Window:
    """The last `limit` events, or as many as fit in `MAX_BYTES`."""

    def __init__(self, limit: int) -> None:
        self._limit, self._bytes = limit, 0
        self._events: OrderedDict[str, Event] = OrderedDict()
        self._sizes: dict[str, int] = {}
        self.expired: deque[PeerValues] = deque(maxlen=select.EVENTS)  # their labels, for G
        self.expired_gain = np.zeros(5)  # the sum of their `gain_terms`

    def __iter__(self) -> Iterator[Event]:
        return iter(self._events.values())

    def __reversed__(self) -> Iterator[Event]:
        return reversed(self._events.values())

    def __getitem__(self, id: object) -> Event:
        if isinstance(id, str) and id in self._events:
            return self._events[id]
        clock, oldest = str(id).partition("-")[0], next(iter(self), None)
        if oldest and clock.isdecimal() and len(clock) < 20 and int(clock) < oldest.clock:
            raise UnknownDecisionError(
                f"decision {excerpt(id)} is unknown or has expired: the oldest that takes feedback "
                f"is {oldest.id}. Check the id, give feedback sooner, or record the task as a new "
                "event."
            )
        raise UnknownDecisionError(
            f"there is no decision {excerpt(id)}. Give the id of a route, vote or selection that "
            "this memory made, and that was saved if it has restarted since."
        )

    @property
    def oldest(self) -> int:
        """The clock of the oldest event."""
        return next((event.clock for event in self), 0)

    def keep(self, event: Event) -> None:
        """Add an event, or note that it has grown."""
        size = event.size
        self._bytes += size - self._sizes.get(event.id, 0)
        self._events[event.id], self._sizes[event.id] = event, size

    def trim(self) -> None:
        while len(self._events) > (1 if self._bytes > MAX_BYTES else self._limit):
            id, event = self._events.popitem(last=False)
            self._bytes -= self._sizes.pop(id)
            if event.choice and event.choice.baseline is not None:
                self.expired_gain += gain_terms(event)
            self.expired.append(event.labels if len(event.labels) <= MAX_PEERS else {})

    def earlier_labels(self) -> list[PeerValues]:
        """Of the events before the newest that G still feels, oldest first."""
        newest_first = chain((event.labels for event in reversed(self)), reversed(self.expired))
        return [*islice(newest_first, 1, 1 + select.EVENTS)][::-1]
