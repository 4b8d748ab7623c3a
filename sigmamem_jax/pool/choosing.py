"""Which few peers to keep, for routing or for voting.

Two thirds of the events choose the set, and the other third scores it. The search starts from the
most accurate peers and exchanges one at a time. It keeps its result only if that leads the start
clearly, since the best of many sets always looks better than it is.
"""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from sigmamem_jax._base import statistics
from sigmamem_jax._base.statistics import Interval
from sigmamem_jax.pool.sample import Sample

MIN_EVENTS = 150
MAX_SIZE = 16

_CANDIDATES = 20  # of each sort: the accurate, the complementary and the cheap
_FOLDS = 5
_RIDGE = 10.0
_ROUNDS = 2
# The default vote learns more than the one that stands in for it here, so that bar is higher.
_DEVIATIONS = {"route": 1.5, "vote": 3.0}
_BISECTIONS = 16

Peers = Sequence[int]
Mask = Bool[np.ndarray, " events"]


class Outcome(NamedTuple):
    credit: Float[np.ndarray, " events"]
    cost: float  # a task


Scorer = Callable[[Peers, Mask], Outcome]


class Shortlist(NamedTuple):
    """The peers to keep. Every figure is from events that the choice did not see.

    Attributes:
        rule: "route" or "vote".
        peers: their names, in the order in which each adds most.
        accuracies: of the first one, of the first two, and so on.
        costs: of a task, likewise; None if the log has no costs.
        most_accurate: as many peers, taken by their accuracy alone.
        lead: the accuracy of `peers` less that of `most_accurate`, with its 95% interval.
        events: how many scored them.
    """

    rule: str
    peers: tuple[str, ...]
    accuracies: tuple[float, ...]
    costs: tuple[float | None, ...]
    most_accurate: tuple[str, ...]
    lead: Interval
    events: int

    def summary(self) -> dict[str, Any]:
        """As plain data."""
        return self._asdict() | {"lead": self.lead._asdict()}


def eligible(sample: Sample, rule: str) -> Int[np.ndarray, " some"]:
    """Return the peers that took part in at least half the events."""
    took_part = sample.graded
    if rule == "vote":
        took_part = took_part & (sample.groups is not None and sample.groups >= 0)
    return np.flatnonzero(took_part.mean(axis=0) >= 0.5)


def choose(sample: Sample, size: int, rule: str, budget: float | None) -> Shortlist:
    """At least one eligible peer has to fit the budget."""
    seen = np.random.default_rng(0).random(len(sample.labels)) < 2 / 3
    credit = np.nan_to_num(sample.labels)
    costs = np.full(len(sample.peers), np.nan) if sample.costs is None else sample.costs
    limit = np.inf if budget is None else budget
    ranked = sorted(eligible(sample, rule).tolist(), key=lambda peer: -credit[seen, peer].mean())
    forecasts = _forecasts(sample, seen)
    if rule == "vote":
        score = _voting(sample, seen, costs)
    else:
        score = _routing(credit, forecasts, seen, costs, limit)

    def worth(peers: Peers) -> float:
        outcome = score(peers, seen)
        return -np.inf if outcome.cost > limit else float(outcome.credit.mean())

    plain = _most_accurate(ranked, size, worth)
    candidates = _candidates(ranked, forecasts[seen], costs)
    starts = [plain]
    if rule == "vote" and size > 2:  # No one newcomer can outvote the best peer, but two can.
        trios = ([plain[0], *pair] for pair in combinations(ranked[:_CANDIDATES], 2))
        starts.append(
            max((trio for trio in trios if plain[0] not in trio[1:]), key=worth, default=[])
        )
    if budget is not None:  # Several cheap peers may beat the one dear peer that fills the budget.
        starts.append(_most_accurate([p for p in ranked if costs[p] <= limit / size], size, worth))
    searched = max(
        (_improved(start, candidates, size, worth) for start in starts if start), key=worth
    )
    gaps = score(searched, seen).credit - score(plain, seen).credit
    is_clear = gaps.mean() > _DEVIATIONS[rule] * gaps.std() / np.sqrt(len(gaps))
    chosen = _ordered(searched if is_clear else plain, worth)

    outcomes = [score(chosen[: count + 1], ~seen) for count in range(len(chosen))]
    lead = statistics.difference(outcomes[-1].credit, score(plain, ~seen).credit)
    return Shortlist(
        rule=rule,
        peers=tuple(sample.peers[peer] for peer in chosen),
        accuracies=tuple(float(outcome.credit.mean()) for outcome in outcomes),
        costs=tuple(None if np.isnan(outcome.cost) else outcome.cost for outcome in outcomes),
        most_accurate=tuple(sample.peers[peer] for peer in plain),
        lead=Interval(0.0, 0.0, 0.0) if set(chosen) == set(plain) else lead,
        events=int(np.sum(~seen)),
    )


def _forecasts(sample: Sample, seen: Mask) -> Float[np.ndarray, "events peers"]:
    """Forecast each label by ridge regression on φ, from seen events of the other folds."""
    directions = sample.directions
    credit = np.nan_to_num(sample.labels)
    folds = np.where(seen, np.cumsum(seen) % _FOLDS, _FOLDS)
    forecasts = np.empty_like(credit)
    for fold in range(_FOLDS + 1):
        known = seen & (folds != fold)
        level = credit[known].mean(axis=0)
        features = directions - directions[known].mean(axis=0)
        gram = features[known].T @ features[known] + _RIDGE * np.eye(features.shape[1])
        slopes = np.linalg.solve(gram, features[known].T @ (credit[known] - level))
        forecasts[folds == fold] = level + features[folds == fold] @ slopes
    return np.where(sample.graded, forecasts, -1)


def _routing(
    credit: Float[np.ndarray, "events peers"],
    forecasts: Float[np.ndarray, "events peers"],
    seen: Mask,
    costs: Float[np.ndarray, " peers"],
    budget: float,
) -> Scorer:
    """Route to the top forecast less price × cost, at the lowest price that keeps the budget."""

    def score(peers: Peers, events: Mask) -> Outcome:
        own = forecasts[:, peers]
        paid = costs[peers]
        charges = np.zeros(len(peers))
        if paid.min() <= budget < paid.max():
            known = own[seen]
            relative = (paid - paid.min()) / (budget - paid.min() + 1e-3 * np.ptp(paid))
            low = -8.0
            high = 8.0
            for _ in range(_BISECTIONS):
                middle = (low + high) / 2
                if paid[(known - np.exp(middle) * relative).argmax(axis=1)].mean() > budget:
                    low = middle
                else:
                    high = middle
            charges = np.exp(high) * relative
        picks = (own[events] - charges).argmax(axis=1)
        earned = credit[np.flatnonzero(events), np.asarray(peers)[picks]]
        # The mean of equal costs must not be rounded above a budget that equals them.
        return Outcome(earned, float(np.minimum(paid[picks].mean(), paid.max())))

    return score


def _voting(sample: Sample, seen: Mask, costs: Float[np.ndarray, " peers"]) -> Scorer:
    """Weigh each answer by its peer's log-odds of being right, against a few wrong answers."""
    assert sample.groups is not None
    groups = sample.groups
    credit = np.nan_to_num(sample.labels)
    accuracies = credit[seen].mean(axis=0).clip(0.01, 0.99)
    options = np.clip(len(np.unique(groups[groups >= 0])) - 1, 1, 3)
    weights = np.log(options * accuracies / (1 - accuracies)).clip(0.01)

    def score(peers: Peers, events: Mask) -> Outcome:
        answers = groups[:, peers][events]
        support = (answers[:, :, None] == answers[:, None, :]) @ weights[peers]
        picks = np.where(answers >= 0, support, -1).argmax(axis=1)
        earned = credit[np.flatnonzero(events), np.asarray(peers)[picks]]
        return Outcome(earned, float(costs[peers].sum()))

    return score


def _most_accurate(ranked: Peers, size: int, worth: Callable[[Peers], float]) -> list[int]:
    """Take the best that fit. For routing, a dear peer fits once a cheap one is there."""
    chosen: list[int] = []
    while len(chosen) < size:
        fitting = (p for p in ranked if p not in chosen and worth([*chosen, p]) > -np.inf)
        peer = next(fitting, None)
        if peer is None:
            break
        chosen.append(peer)
    return chosen


def _candidates(
    ranked: Peers, forecasts: Float[np.ndarray, "events peers"], costs: Float[np.ndarray, " peers"]
) -> list[int]:
    gains = np.maximum(forecasts - forecasts[:, ranked[:1]], 0).mean(axis=0)
    complementary = sorted(ranked, key=lambda peer: -gains[peer])
    cheapest_so_far = np.minimum.accumulate(costs[ranked])
    cheap = [p for p, least in zip(ranked, cheapest_so_far, strict=True) if costs[p] == least]
    sorts = ranked, complementary, cheap
    return list(dict.fromkeys(peer for sort in sorts for peer in sort[:_CANDIDATES]))


def _improved(
    start: Peers, candidates: Peers, size: int, worth: Callable[[Peers], float]
) -> list[int]:
    best = list(start)
    for place in [*range(size)] * _ROUNDS:
        others = (peer for peer in candidates if peer not in best)
        exchanged = [[*best[:place], peer, *best[place + 1 :]] for peer in others]
        # On a tie, the fuller set wins.
        best = max([best, *exchanged], key=lambda peers: (worth(peers), len(peers)))
    return best


def _ordered(peers: Peers, worth: Callable[[Peers], float]) -> list[int]:
    ordered: list[int] = []
    for _ in peers:
        left = (peer for peer in peers if peer not in ordered)
        ordered.append(max(left, key=lambda peer: worth([*ordered, peer])))
    return ordered
