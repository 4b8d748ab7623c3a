"""The recent events, which can still take feedback."""

import time
from collections import OrderedDict, deque
from collections.abc import Iterator, Sequence
from itertools import chain, islice

import numpy as np
from jaxtyping import Float

from sigmamem_jax.errors import UnknownDecisionError, excerpt
from sigmamem_jax.online import comparing
from sigmamem_jax.online.comparing import GainTerms, SavingTerms
from sigmamem_jax.online.event import Event, PeerValues
from sigmamem_jax.policies import select
from sigmamem_jax.relations import MAX_PEERS

MAX_BYTES = 256 << 20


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
        self.expired_gain = np.zeros(len(GainTerms._fields))
        self.expired_saving = np.zeros(len(SavingTerms._fields))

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

    def get(self, id: str | None) -> Event | None:
        return self._events.get(id or "")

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
                self.expired_gain += np.array(comparing.gain_terms(event))
                self.expired_saving += np.array(comparing.saving_terms(event))
            self.expired.append(event.labels if len(event.labels) <= MAX_PEERS else {})

    def recent_labels(self, skipped: int) -> list[PeerValues]:
        """Return the labels that G still feels, oldest first, without so many of the newest."""
        newest_first = chain((event.labels for event in reversed(self)), reversed(self.expired))
        return [*islice(newest_first, skipped, skipped + select.EVENTS)][::-1]
