"""What the live memory answers with."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from sigmamem_jax.online.roster import Roster, Serials

_SUMMARISED = 32  # peers


class Estimate(NamedTuple):
    """One peer on one task. A route takes the top `score`, or when exploring one near the top.

    Attributes:
        probability: that it is right.
        evidence: its past labels, weighted by age and by how like this task theirs were.
        cost: what it is expected to cost, if that is known.
        charge: what that cost is worth in probability, under a budget.
        bonus: what is added for the sake of exploring.
        propensity: the probability that the route is this peer; None under a rule of your own.
    """

    probability: float
    evidence: float
    cost: float | None
    charge: float
    bonus: float
    propensity: float | None

    @property
    def score(self) -> float:
        """probability + bonus − charge."""
        return self.probability + self.bonus - self.charge

    def summary(self) -> dict[str, Any]:
        """As plain data."""
        return self._asdict() | {"score": self.score}


class Estimates(Mapping[str, Estimate]):
    """Of the available peers, top score first. Each is built when it is asked for."""

    def __init__(
        self,
        roster: Roster,
        present: Serials,
        terms: Float[np.ndarray, "terms slots"],
        ranking: Float[np.ndarray, " slots"] | None = None,
    ) -> None:
        self._roster = roster
        self._present = present
        self._terms = terms
        self._ranking = ranking  # a user's rule's, which takes the place of the scores

    def __getitem__(self, name: str) -> Estimate:
        peer = self._roster.by_name[name]
        if self._present is not self._roster.everyone and peer.serial not in self._present:
            raise KeyError(name)
        estimate = Estimate(*self._terms[:, self._roster.slot_of[peer.serial]].tolist())
        if math.isnan(estimate.propensity or 0):
            estimate = estimate._replace(propensity=None)
        return estimate._replace(cost=peer.cost) if math.isnan(estimate.cost or 0) else estimate

    def __iter__(self) -> Iterator[str]:
        slots = self._slots()
        probability, _, _, charge, bonus, _ = self._terms[:, slots]
        losses = charge - probability - bonus if self._ranking is None else -self._ranking[slots]
        order = np.argsort(losses, kind="stable")
        return (self._roster.names[slot] for slot in slots[order])

    def __len__(self) -> int:
        return len(self._slots())

    def __repr__(self) -> str:
        return repr(dict(self))

    def highest_cost(self) -> float:
        """The largest expected cost of any peer."""
        return float(np.nan_to_num(self._terms[Estimate._fields.index("cost")]).max())

    def _slots(self) -> Serials:
        slots = np.sort(self._roster.slot_of[self._present])
        return slots[slots != self._roster.spare]  # type: ignore[no-any-return]


@dataclass(frozen=True, slots=True)
class Decision:
    """Whom `route` chose.

    Attributes:
        id: to give to `feedback`.
        peer: the one to ask.
        peers: that one and then its fallbacks, `top` in all.
        estimates: peer → its `Estimate` on this task, top score first.
        trials: if the memory has `trials`, other peers to ask and grade, whose answers are not
            served. They are paid for, unless `feedback` releases them.
    """

    id: str
    peer: str
    peers: tuple[str, ...]
    estimates: Mapping[str, Estimate] = field(repr=False)
    trials: tuple[str, ...] = ()

    @property
    def confidence(self) -> float:
        """The probability that `peer` is right."""
        return self.estimates[self.peer].probability

    def summary(self) -> dict[str, Any]:
        """As plain data, with the estimates of `peers` and of the 32 top scores."""
        return _summary(self, self.peers)


@dataclass(frozen=True, slots=True)
class Vote:
    """The answer that `vote` chose.

    Attributes:
        id: to give to `feedback`.
        answer: as most of its supporters wrote it; None if no peer gave one.
        confidence: the probability that it is right. It is None if a rule of your own gave none,
            and chose another answer than the built-in vote would have.
        supporters: the peers that gave it.
        lineages: theirs, each once. A peer with none is its own.
        estimates: peer → its `Estimate` on this task, top score first.
    """

    id: str
    answer: str | None
    confidence: float | None
    supporters: tuple[str, ...]
    lineages: tuple[str, ...]
    estimates: Mapping[str, Estimate] = field(repr=False)

    def summary(self) -> dict[str, Any]:
        """As plain data, with the estimates of the 32 top scores."""
        return _summary(self)


@dataclass(frozen=True, slots=True)
class Step:
    """Where a cascade stands.

    Attributes:
        id: to give to the next `cascade` as `join`, and to `feedback`.
        ask: the peer to ask next, or None if the cascade is over.
        answer: the likeliest so far; None if there is none, or each was found wrong.
        confidence: the probability that it is right.
        supporters: the peers that gave it.
        estimates: peer → its `Estimate` on this task, top score first.
    """

    id: str
    ask: str | None
    answer: str | None
    confidence: float
    supporters: tuple[str, ...]
    estimates: Mapping[str, Estimate] = field(repr=False)

    def summary(self) -> dict[str, Any]:
        """As plain data, with the estimates of the 32 top scores."""
        return _summary(self)


@dataclass(frozen=True, slots=True)
class Selection:
    """The response that `select` chose.

    Attributes:
        id: to give to `feedback`.
        peer: whose it is.
        utilities: peer → the judge's score.
        expectations: peer → from −1 (surely wrong) to 1, allowing for who errs with whom.
        estimates: peer → its `Estimate` on this task, top score first.
    """

    id: str
    peer: str
    utilities: dict[str, float]
    expectations: dict[str, float]
    estimates: Mapping[str, Estimate] = field(repr=False)

    def summary(self) -> dict[str, Any]:
        """As plain data, with the estimates of `peer` and of the 32 top scores."""
        return _summary(self, (self.peer,))


class Appraisal(NamedTuple):
    """What `worth_grading` found. It is true if the decision is worth grading.

    Attributes:
        worth: that same answer.
        doubt: the probability that a runner-up was better, and that the labels would show it.
        chance: the probability that it had of being found worth grading.
        weight: what its labels will be multiplied by. It is 1, since the choice is random.
    """

    worth: bool
    doubt: float
    chance: float
    weight: float

    def __bool__(self) -> bool:
        return self.worth


def brief(result: Decision | Vote | Step | Selection) -> dict[str, Any]:
    """As plain data, without the estimates."""
    own = {name: getattr(result, name) for name in result.__slots__ if name != "estimates"}
    return own | {"confidence": result.confidence} if isinstance(result, Decision) else own


def _summary(
    result: Decision | Vote | Step | Selection, chosen: tuple[str, ...] = ()
) -> dict[str, Any]:
    shown = (*chosen, *islice(result.estimates, _SUMMARISED))
    return brief(result) | {"estimates": {name: result.estimates[name].summary() for name in shown}}
