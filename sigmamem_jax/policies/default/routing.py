"""Choosing a peer from a forecast: exploring, and trading accuracy against cost.

The choice is the top of  probability + bonus − price × expected cost.  An allowance sets the
price. Each event adds it to a balance and takes off what was spent (money, or expected accuracy),
and the price moves exponentially with that balance. The price starts at the safe extreme, so the
allowance has to be saved before it is spent, and the long-run mean stays within it.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from sigmamem_jax.policies import choice, tally
from sigmamem_jax.policies.default.exploring import Explorer
from sigmamem_jax.policies.default.forecast import Forecast, Forecaster, ForecastState
from sigmamem_jax.policies.default.voting import Voter, VoteState
from sigmamem_jax.policies.directions import Change
from sigmamem_jax.policies.rule import (
    BasisMaps,
    Batch,
    Decided,
    Decisions,
    Kind,
    Memory,
    Rule,
    Run,
    Terms,
)

_TEMPERATURE = 0.005  # peers this close in probability share the traffic
_FLOOR = 0.005  # the share of choices made blindly, which bounds every inverse propensity
_FLOOR_BUDGET = 0.1  # the most of a budget that those may spend
_COST_MEMORY = 500  # a peer's expected cost is the mean of about this many of its last costs
OUTLIER = 100.0  # a cost of this many times the expected one says little about the next
_PRICE_RANGE = 10.0  # in e-folds
_PACE = 4.0  # the price moves by one e-fold for this many typical swings of the balance


class Budget(NamedTuple):
    """The mean cost of a task, in the units of the events' costs."""

    amount: ArrayLike


class GiveUp(NamedTuple):
    """The accuracy to give up for the sake of cost, as a fraction: 0.02 is two points."""

    amount: ArrayLike


Allowance = Budget | GiveUp


class CostState(NamedTuple):
    costs: Float[Array, " peers"]  # expected; 0 until one is seen, so a new peer gets tried
    counts: Float[Array, " peers"]
    balance: Float[Array, ""]


def init_costs(peers: int) -> CostState:
    return CostState(jnp.zeros(peers, jnp.float32), jnp.zeros(peers, jnp.float32), jnp.float32(0))


def route(
    state: CostState, forecast: Forecast, batch: Batch, allowance: Allowance | None
) -> tuple[CostState, Decisions]:
    if allowance is None:
        free = jnp.zeros_like(state.costs)
        decisions = _choose(forecast, batch, charges=free, restraint=free)
        # A live memory shows its costs, so it follows them though it has no use for them.
        return state if batch.live is None else _follow(state, batch.costs[0]), decisions

    def one(state: CostState, event: tuple[Forecast, Batch]) -> tuple[CostState, Decisions]:
        forecast, batch = jax.tree.map(lambda x: x[None], event)
        decisions = _choose(forecast, batch, *_charges(state, batch, allowance))
        state = _settle(state, decisions, batch, allowance)
        return state, jax.tree.map(lambda x: x[0], decisions)

    return jax.lax.scan(one, state, (forecast, batch))


def followed(state: CostState, costs: Float[Array, "events peers"]) -> CostState:
    """With these costs seen, and nothing spent."""
    return jax.lax.scan(lambda state, row: (_follow(state, row), None), state, costs)[0]


def amended(
    state: CostState,
    costs: Float[Array, " peers"],
    stand_ins: Float[Array, " peers"],
    owed: Float[Array, ""],
) -> CostState:
    """With costs that came late, and without the listed ones that stood in. NaN is neither."""
    costs = _without_outliers(state, costs)
    withdrawn = ~jnp.isnan(stand_ins) & (state.counts > 0)
    counts = state.counts - jnp.where(withdrawn, 1.0, 0.0)
    means = state.costs + jnp.where(withdrawn, state.costs - stand_ins, 0) / jnp.maximum(counts, 1)
    means = jnp.where(counts > 0, jnp.maximum(means, 0), 0)
    return _follow(CostState(means, counts, state.balance - owed), costs)


def repriced(state: CostState, peer: Int[Array, ""], cost: Float[Array, ""]) -> CostState:
    """As if this were its only cost so far, or with NaN none. One never asked is still tried."""
    seen = jnp.where(jnp.isnan(cost), 0, jnp.minimum(state.counts[peer], 1))
    costs = state.costs.at[peer].set(seen * jnp.nan_to_num(cost))
    return CostState(costs, state.counts.at[peer].set(seen), state.balance)


def unpriced_cost(dearest: Any, budget: Any) -> Any:
    """What a peer that has given no cost is taken to cost: more than can be spent for long."""
    return dearest + 2 * budget


def _choose(
    forecast: Forecast,
    batch: Batch,
    charges: Float[Array, " peers"],
    restraint: Float[Array, " peers"],
) -> Decisions:
    probabilities = jax.nn.sigmoid(forecast.log_odds)
    index = probabilities - charges[None]
    if forecast.bonus is None:
        peer, propensity = choice.best(index, batch.present, batch.clock), None
        bonus, propensities = jnp.zeros_like(index), jax.nn.one_hot(peer, len(charges))
    else:
        bonus = forecast.bonus
        greedy = jax.nn.softmax((index + bonus) / _TEMPERATURE, where=batch.present)
        blind = jnp.where(batch.present, jnp.exp(-restraint)[None], 0)
        blind /= jnp.maximum(blind.sum(axis=1, keepdims=True), 1)  # the cheapest has no restraint
        propensities = (1 - _FLOOR) * greedy + _FLOOR * blind
        peer = choice.draw(propensities, batch.chance)
        propensity = choice.of_peer(propensities, peer)
    confidence = choice.of_peer(probabilities, peer)
    terms = Terms(bonus, jnp.broadcast_to(charges, index.shape), propensities)
    return Decisions(peer, confidence, propensity, probabilities, forecast.evidence, terms)


def _charges(
    state: CostState, event: Batch, allowance: Allowance
) -> tuple[Float[Array, " peers"], Float[Array, " peers"]]:
    """Price × expected cost, and the log of how much less often each peer is tried blindly."""
    present = event.present[0]
    extra = jnp.where(present, state.costs - state.costs.min(where=present, initial=1e30), 0)
    saved = state.balance / _balance_unit(state, allowance)
    if isinstance(allowance, GiveUp):
        relative = extra / jnp.maximum(extra.max(), 1e-30)
        return relative * jnp.exp(saved + 4 - _PRICE_RANGE), jnp.zeros_like(extra)
    # At first, one budget is worth more than all the accuracy.
    relative = jnp.minimum(extra / jnp.maximum(allowance.amount, 1e-30), 1e12)
    excess = relative * present.sum(dtype=extra.dtype) * _FLOOR / _FLOOR_BUDGET
    return relative * jnp.exp(1 - jnp.maximum(saved, -20)), jnp.log(jnp.maximum(excess, 1))


def _balance_unit(state: CostState, allowance: Allowance) -> Float[Array, ""]:
    """Spending of mean m, in lumps of up to L, swings by about √(mL) an event."""
    lump = state.costs.max() if isinstance(allowance, Budget) else 0.25
    return _PACE * jnp.maximum(jnp.sqrt(allowance.amount) * jnp.sqrt(lump), 1e-30)


def _without_outliers(state: CostState, costs: Float[Array, " peers"]) -> Float[Array, " peers"]:
    """An outlier counts as twice the expected cost, so that a real jump in price is followed."""
    known = (state.counts > 0) & (state.costs > 0)
    return jnp.where(known & (costs > OUTLIER * state.costs), 2 * state.costs, costs)


def _follow(state: CostState, costs: Float[Array, " peers"]) -> CostState:
    seen, costs = ~jnp.isnan(costs), _without_outliers(state, costs)
    counts = jnp.minimum(state.counts + jnp.where(seen, 1.0, 0.0), _COST_MEMORY)
    steps = jnp.where(seen, costs - state.costs, 0) / jnp.maximum(counts, 1)
    return CostState(state.costs + steps, counts, state.balance)


def _settle(
    state: CostState, decisions: Decisions, event: Batch, allowance: Allowance
) -> CostState:
    chosen = jnp.arange(len(state.costs)) == decisions.peer[0]
    asked = chosen if event.live is None else event.live.asked[0]
    # A peer that has been asked and has never given a cost must not go on looking free.
    dearest = state.costs.max(where=state.counts > 0, initial=0)
    unpriced = unpriced_cost(
        dearest, allowance.amount if isinstance(allowance, Budget) else dearest
    )
    expected = jnp.where(asked & (state.counts == 0), unpriced, state.costs)
    state = _follow(state._replace(costs=expected), event.costs[0])
    if isinstance(allowance, Budget):
        spent = jnp.where(jnp.isnan(event.costs[0]), expected, event.costs[0]).sum(where=asked)
    else:
        assert decisions.probabilities is not None
        chances = decisions.probabilities[0]
        spent = chances.max(where=event.present[0], initial=0) - chances.max(where=asked, initial=0)
    # Savings are capped, so that a long cheap spell does not pay for a spree.
    cap = _PRICE_RANGE * _balance_unit(state, allowance)
    balance = jnp.minimum(state.balance + allowance.amount - spent, cap)
    return state._replace(balance=jnp.where(asked.any(), balance, state.balance))


class DefaultState(NamedTuple):
    forecast: ForecastState
    costs: CostState
    vote: VoteState | None


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Default(Rule):
    """The built-in `route`, or with a voter `vote`. Change one of its parts for an ablation.

    Args:
        forecaster: gives each peer's probability of being right. `Forecaster()` is for feedback on
            every peer, and `Explorer()` for feedback on the chosen peer alone.
        voter: a `Voter()` makes it a vote, which weighs the answers by that forecast.

    Example:
        evaluate(events, rules={"route": "route", "no anchor": Default(Forecaster(anchor=0.0))})
    """

    forecaster: Forecaster = field(default=Forecaster(), metadata={"static": True})
    voter: Voter | None = field(default=None, metadata={"static": True})
    allowance: Allowance | None = None
    lineages: Int[Array, " peers"] | None = None  # for each peer, the index of its lineage's root

    reads_age = True

    @property
    def kind(self) -> Kind:  # type: ignore[override]
        return "vote" if self.voter else "route"

    @property
    def outputs(self) -> dict[str, Kind]:
        return {"route": "route", self.kind: self.kind}

    @property
    def one_at_a_time(self) -> bool:  # type: ignore[override]
        return self.forecaster.one_at_a_time

    @property
    def may_be_sparse(self) -> bool:  # type: ignore[override]
        # Exploring and prices both depend on every peer's state.
        return not self.one_at_a_time and self.allowance is None

    def init(self, peers: int) -> DefaultState:
        vote = self.voter.init(peers) if self.voter else None
        return DefaultState(self.forecaster.init(peers), init_costs(peers), vote)

    def step(self, state: DefaultState, batch: Batch) -> tuple[DefaultState, dict[str, Decisions]]:
        memory, forecast = self.forecaster.step(state.forecast, batch)
        costs, routed = route(state.costs, forecast, batch, self.allowance)
        if not (self.voter and state.vote):
            return DefaultState(memory, costs, None), {"route": routed}
        vote, voted = self.voter.step(state.vote, forecast.log_odds, batch, self.lineages)
        return DefaultState(memory, costs, vote), {"route": routed, "vote": voted}

    def refresh(self, state: DefaultState) -> DefaultState:
        vote = self.voter.refresh(state.vote) if self.voter and state.vote else None
        return DefaultState(self.forecaster.refresh(state.forecast), state.costs, vote)

    def over_periods(self, state: DefaultState, events: Batch, run: Run) -> tuple[Any, Decided]:
        forecast, events = self.forecaster.ahead(state.forecast, events)
        return run(state._replace(forecast=forecast), events)

    def over_period(
        self, state: DefaultState, events: Batch, chosen: bool, run: Run
    ) -> tuple[Any, Decided]:
        if not isinstance(explorer := self.forecaster, Explorer):
            return run(state, events)
        forecast, prepared = explorer.open_period(state.forecast, events, chosen)
        state, decided = run(state._replace(forecast=forecast), prepared)
        seen = events.seen_by(decided["route"].peer) if chosen else events
        forecast, evidence = explorer.close_period(state.forecast, seen)
        decided["route"] = decided["route"]._replace(evidence=evidence)
        return state._replace(forecast=forecast), decided

    def memory(self, state: DefaultState) -> Memory:
        return Memory(tally.outcomes(state.forecast.tasks), self.forecaster.task_decays[0], 1.0)

    def basis_maps(self, change: Change) -> BasisMaps:
        voters = (change.leading(self.voter.rank),) if self.voter else ()
        return self.forecaster.basis_map(change), *voters

    def apply_basis_maps(self, state: DefaultState, maps: BasisMaps) -> DefaultState:
        vote = self.voter.rebase(state.vote, maps[1]) if self.voter and state.vote else None
        return DefaultState(self.forecaster.rebase(state.forecast, maps[0]), state.costs, vote)

    def decay_idle(self, state: DefaultState, events: Float[Array, ""]) -> DefaultState:
        vote = self.voter.decay_idle(state.vote, events) if self.voter and state.vote else None
        return DefaultState(self.forecaster.decay_idle(state.forecast, events), state.costs, vote)

    def subset(self, peers: Int[Array, " columns"]) -> "Default":
        if self.lineages is None:
            return self
        roots = self.lineages[peers]
        return replace(self, lineages=jnp.searchsorted(jnp.sort(roots), roots))
