"""The recent events, which can still take feedback."""

import time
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
_EVENT_BYTES = 1000  # about what Python takes for an event
_MARK_BYTES = 80  # and for one label or cost
_NO_PLACES = np.empty(0, np.int32)

PeerValues = dict[int, float]  # by serial
Answers = Int[np.ndarray, "3 answered"]  # the peer's serial, its speaker's, and the answer's kind


class Choice(NamedTuple):
    """A route as it was made, for estimates of what other choices would have earned."""

    peer: int
    propensity: float
    baseline: int | None = None  # if there was one, and it was available
    baseline_propensity: float = 0.0
    baseline_probability: float = 0.0


class Compact(NamedTuple):
    """A vector without its zeros, if it has many. A hashed one then takes a twentieth the room."""

    width: int
    places: Int[np.ndarray, " kept"]  # none, if every value is kept
    values: Float[np.ndarray, " kept"]

    @classmethod
    def of(cls, vector: Float[np.ndarray, " width"]) -> "Compact":
        places = (vector.view(np.int32) != 0).nonzero()[0]  # by its bits, so that −0 stays
        if 2 * len(places) > len(vector):
            return cls(len(vector), _NO_PLACES, vector)
        return cls(len(vector), places.astype(np.int32), vector[places])

    def dense(self) -> Float[np.ndarray, " width"]:
        if len(self.values) == self.width:
            return self.values
        vector = np.zeros(self.width, np.float32)
        vector[self.places] = self.values
        return vector


@dataclass(slots=True, eq=False)
class Event:
    clock: int
    task: Compact  # the raw vector, because the basis may change before the feedback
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
    time: float = 0.0  # when it began, if decisions expire by time
    shadow: int | None = None  # the peer that would have been chosen, had the route been free
    salt: int = 0  # of its id; a memory draws a new one when it is restored from a backup
    id: str = field(init=False)

    def __post_init__(self) -> None:
        # After a restart from an older save, a clock is used again, but not with the same task.
        checksum = zlib.crc32(self.vector.astype("<f4", copy=False).data, self.salt)
        self.id = f"{self.clock}-{checksum:08x}"

    @property
    def vector(self) -> Float[np.ndarray, " width"]:
        return self.task.dense()

    @property
    def size(self) -> int:
        arrays = self.task.places.nbytes + self.task.values.nbytes
        arrays += 0 if self.shares_present else self.present.nbytes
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
    choice = event.choice
    if not choice or choice.baseline is None or choice.peer not in event.labels:
        return (0.0,) * 5
    label = event.labels[choice.peer]
    share = choice.baseline_propensity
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
    """Lay the labels out as a table, with NaN where a peer was not graded."""
    column = {serial: p for p, serial in enumerate(serials)}
    labels = np.full((len(events), len(serials)), np.nan, np.float32)
    for row, event in zip(labels, events, strict=True):
        for serial in event.keys() & column.keys():
            row[column[serial]] = event[serial]
    return labels


class Window:
    """The last `limit` events, or else those of the last `seconds`, if they fit in `MAX_BYTES`."""

    def __init__(self, limit: int, seconds: float | None) -> None:
        self._limit = limit
        self.seconds = seconds
        self._bytes = 0
        self.frozen: float | None = None  # the time of the journal's command that is running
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
            if self.is_late(self._events[id]):
                raise UnknownDecisionError(
                    f"decision {id} has expired: it took feedback for {self.seconds:g} seconds. "
                    "Give feedback sooner, or record the task as a new event."
                )
            return self._events[id]
        clock = str(id).partition("-")[0]
        oldest = next(iter(self), None)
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

    @property
    def now(self) -> float:
        return self.frozen or time.time()

    def is_late(self, event: Event) -> bool:
        return self.seconds is not None and event.time + self.seconds < self.now

    def keep(self, event: Event) -> None:
        """Add an event, or note that it has grown."""
        size = event.size
        if self.seconds and not event.time:
            event.time = self.now
        self._bytes += size - self._sizes.get(event.id, 0)
        self._events[event.id] = event
        self._sizes[event.id] = size

    def trim(self) -> None:
        while len(self._events) > 1 and (
            self._bytes > MAX_BYTES
            or (self.is_late(next(iter(self))) if self.seconds else len(self._events) > self._limit)
        ):
            id, event = self._events.popitem(last=False)
            self._bytes -= self._sizes.pop(id)
            if event.choice and event.choice.baseline is not None:
                self.expired_gain += gain_terms(event)
            self.expired.append(event.labels if len(event.labels) <= MAX_PEERS else {})

    def recent_labels(self, skipped: int) -> list[PeerValues]:
        """Return the labels that G still feels, oldest first, without so many of the newest."""
        newest_first = chain((event.labels for event in reversed(self)), reversed(self.expired))
        return [*islice(newest_first, skipped, skipped + select.EVENTS)][::-1]
