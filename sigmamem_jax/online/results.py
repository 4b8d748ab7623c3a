"""What the live memory answers with."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from sigmamem_jax.online.roster import Roster, Serials

_SUMMARISED = 32  # peers


class Estimate(NamedTuple):
    """One peer on one task. A route takes the top `score`, or when exploring one near the top."""

    probability: float  # of being right
    evidence: float  # past labels, weighted by likeness and age
    cost: float | None  # expected
    charge: float  # what that cost is worth in probability, under a budget
    bonus: float  # for exploring
    propensity: float  # the chance that the route is this peer

    @property
    def score(self) -> float:
        """probability + bonus − charge."""
        return self.probability + self.bonus - self.charge

    def summary(self) -> dict[str, Any]:
        """As plain data."""
        return self._asdict() | {"score": self.score}


class Estimates(Mapping[str, Estimate]):
    """Of the available peers, top score first. Each is built when it is asked for."""

    def __init__(self, roster: Roster, present: Serials, terms: Float[np.ndarray, "terms slots"]):
        self._roster, self._present, self._terms = roster, present, terms

    def __getitem__(self, name: str) -> Estimate:
        peer = self._roster.by_name[name]
        if self._present is not self._roster.everyone and peer.serial not in self._present:
            raise KeyError(name)
        estimate = Estimate(*self._terms[:, self._roster.slot_of[peer.serial]].tolist())
        return estimate._replace(cost=peer.cost) if math.isnan(estimate[2] or 0) else estimate

    def __iter__(self) -> Iterator[str]:
        slots = self._slots()
        probability, _, _, charge, bonus, _ = self._terms[:, slots]
        order = np.argsort(charge - probability - bonus, kind="stable")
        return (self._roster.names[slot] for slot in slots[order])

    def __len__(self) -> int:
        return len(self._slots())

    def __repr__(self) -> str:
        return repr(dict(self))

    def dearest(self) -> float:
        """The largest expected cost of any peer."""
        return float(np.nan_to_num(self._terms[Estimate._fields.index("cost")]).max())

    def _slots(self) -> Serials:
        slots = np.sort(self._roster.slot_of[self._present])
        return slots[slots != self._roster.spare]  # type: ignore[no-any-return]


@dataclass(frozen=True, slots=True)
class Decision:
    """A route. `peers` has the `top` so many that were asked for, and starts with `peer`."""

    id: str
    peer: str
    peers: tuple[str, ...]
    estimates: Mapping[str, Estimate] = field(repr=False)

    @property
    def confidence(self) -> float:
        """The probability that `peer` is right."""
        return self.estimates[self.peer].probability

    def summary(self) -> dict[str, Any]:
        """As plain data, with the estimates of `peers` and of the 32 top scores."""
        return _summary(self, self.peers) | {"confidence": self.confidence}


@dataclass(frozen=True, slots=True)
class Vote:
    """`answer` is as most of its supporters wrote it, and None if no peer gave one."""

    id: str
    answer: str | None
    confidence: float  # the probability that it is right
    supporters: tuple[str, ...]
    lineages: tuple[str, ...]  # theirs, each once; a peer with none is its own
    estimates: Mapping[str, Estimate] = field(repr=False)

    def summary(self) -> dict[str, Any]:
        """As plain data, with the estimates of the 32 top scores."""
        return _summary(self)


@dataclass(frozen=True, slots=True)
class Selection:
    """A judge's choice, after the relations G."""

    id: str
    peer: str
    utilities: dict[str, float]  # the judge's
    expectations: dict[str, float]  # from −1 (surely wrong) to 1, with G taken into account
    estimates: Mapping[str, Estimate] = field(repr=False)

    def summary(self) -> dict[str, Any]:
        """As plain data, with the estimates of `peer` and of the 32 top scores."""
        return _summary(self, (self.peer,))


class Appraisal(NamedTuple):
    """True if the decision is worth grading."""

    worth: bool
    doubt: float  # the chance that a runner-up was better, and that the labels would show it
    chance: float  # that it had of being found worth grading
    weight: float  # that its labels will be given, to make up for that

    def __bool__(self) -> bool:
        return self.worth


def _summary(result: Decision | Vote | Selection, chosen: tuple[str, ...] = ()) -> dict[str, Any]:
    shown = (*chosen, *islice(result.estimates, _SUMMARISED))
    own = {one.name: getattr(result, one.name) for one in fields(result)}
    return own | {"estimates": {name: result.estimates[name].summary() for name in shown}}
