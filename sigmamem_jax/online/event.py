"""One event of a live memory, as the host keeps it while it can take feedback."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from sigmamem_jax.online.results import Appraisal
from sigmamem_jax.online.roster import Serials

TEXT_CHARACTERS = 200
_EVENT_BYTES = 1500  # about what Python takes for an event
_MARK_BYTES = 80  # and for one label or cost
_NO_PLACES = np.empty(0, np.int32)

PeerValues = dict[int, float]  # by serial
Answers = Int[np.ndarray, "4 answered"]  # its serial, its speaker's, the kind, and the likeness


class Choice(NamedTuple):
    """A route as it was made, for estimates of what other choices would have earned."""

    peer: int
    propensity: float
    baseline: int | None = None  # if there was one, and it was available
    baseline_propensity: float = 0.0
    baseline_probability: float = 0.0
    baseline_cost: float | None = None  # as it was expected to be
    expected: Sequence[tuple[int, float | None]] = ()  # each peer to be called, and its cost
    served: int | None = None  # if a cascade went on, and took another peer's answer

    @property
    def answering(self) -> int:
        return self.peer if self.served is None else self.served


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


@dataclass(slots=True)
class Notes:
    """What is known of an event that no rule reads. Peers go by their serials."""

    made: float = 0.0  # the time, if a command made it
    supporters: list[int] = field(default_factory=list)  # of a vote's or a cascade's answer
    seconds: PeerValues = field(default_factory=dict)
    failures: dict[int, str] = field(default_factory=dict)
    judged: PeerValues = field(default_factory=dict)  # a judge's labels, even if they were replaced
    checked: list[int] = field(default_factory=list)  # those of them that a person has also graded
    overhead: float = 0.0  # spent on judging it, or on probes

    def plain(self) -> dict[str, Any]:
        """Return the fields that are set, in a form that JSON keeps."""
        found = {name: getattr(self, name) for name in self.__slots__ if getattr(self, name)}
        return {k: list(v.items()) if isinstance(v, dict) else v for k, v in found.items()}

    @classmethod
    def of(cls, plain: dict[str, Any]) -> "Notes":
        by_peer = ("seconds", "failures", "judged")
        fields: dict[str, Any] = plain | {name: dict(plain.get(name, ())) for name in by_peer}
        return cls(**fields)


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
    notes: Notes = field(default_factory=Notes)
    id: str = field(init=False)

    def __post_init__(self) -> None:
        # After a restart from an older save, a clock is used again, but not with the same task.
        checksum = zlib.crc32(self.vector.astype("<f4", copy=False).data, self.salt)
        self.id = f"{self.clock}-{checksum:08x}"

    @property
    def vector(self) -> Float[np.ndarray, " width"]:
        return self.task.dense()

    @property
    def is_void(self) -> bool:
        """Whether every call failed or was released, so that there is nothing to grade."""
        if self.labels or self.notes.supporters:
            return False
        answered = {*self.asked, *self.costs}.difference(self.notes.failures)
        return not answered and bool(self.choice or self.notes.failures)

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
