"""Choosing a peer from a forecast: exploring, and trading accuracy against cost.

The choice is the top of  probability + bonus − price × expected cost.  An allowance sets the
price. Each event adds it to a balance and takes off what was spent (money, or expected accuracy),
and the price moves exponentially with that balance. The price starts at the safe extreme, so the
allowance has to be saved before it is spent, and the long-run mean stays within it.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from sigmamem_jax.policies import choice
from sigmamem_jax.policies.forecast import Forecast
from sigmamem_jax.policies.rule import Batch, Decisions, Terms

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


def init(peers: int) -> CostState:
    return CostState(jnp.zeros(peers, jnp.float32), jnp.zeros(peers, jnp.float32), jnp.float32(0))


def step(
    ledger: CostState, forecast: Forecast, batch: Batch, allowance: Allowance | None
) -> tuple[CostState, Decisions]:
    if allowance is None:
        free = jnp.zeros_like(ledger.costs)
        decisions = _choose(forecast, batch, charges=free, restraint=free)
        # A live memory shows its costs, so it follows them though it has no use for them.
        return ledger if batch.live is None else _follow(ledger, batch.costs[0]), decisions

    def one(ledger: CostState, event: tuple[Forecast, Batch]) -> tuple[CostState, Decisions]:
        forecast, batch = jax.tree.map(lambda x: x[None], event)
        decisions = _choose(forecast, batch, *_charges(ledger, batch, allowance))
        ledger = _settle(ledger, decisions, batch, allowance)
        return ledger, jax.tree.map(lambda x: x[0], decisions)

    return jax.lax.scan(one, ledger, (forecast, batch))


def followed(ledger: CostState, costs: Float[Array, "events peers"]) -> CostState:
    """With these costs seen, and nothing spent."""
    return jax.lax.scan(lambda ledger, row: (_follow(ledger, row), None), ledger, costs)[0]


def amended(
    ledger: CostState,
    costs: Float[Array, " peers"],
    stand_ins: Float[Array, " peers"],
    owed: Float[Array, ""],
) -> CostState:
    """With costs that came late, and without the listed ones that stood in. NaN is neither."""
    costs, withdrawn = _without_outliers(ledger, costs), ~jnp.isnan(stand_ins) & (ledger.counts > 0)
    counts = ledger.counts - jnp.where(withdrawn, 1.0, 0.0)
    means = ledger.costs + jnp.where(withdrawn, ledger.costs - stand_ins, 0) / jnp.maximum(
        counts, 1
    )
    means = jnp.where(counts > 0, jnp.maximum(means, 0), 0)
    return _follow(CostState(means, counts, ledger.balance - owed), costs)


def repriced(ledger: CostState, peer: Int[Array, ""], cost: Float[Array, ""]) -> CostState:
    """As if this were its only cost so far, or with NaN none. One never asked is still tried."""
    seen = jnp.where(jnp.isnan(cost), 0, jnp.minimum(ledger.counts[peer], 1))
    costs = ledger.costs.at[peer].set(seen * jnp.nan_to_num(cost))
    return CostState(costs, ledger.counts.at[peer].set(seen), ledger.balance)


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
        blind = jax.nn.softmax(jnp.zeros_like(index) - restraint[None], where=batch.present)
        propensities = (1 - _FLOOR) * greedy + _FLOOR * blind
        peer = choice.draw(propensities, batch.chance)
        propensity = choice.of_peer(propensities, peer)
    confidence = choice.of_peer(probabilities, peer)
    terms = Terms(bonus, jnp.broadcast_to(charges, index.shape), propensities)
    return Decisions(peer, confidence, propensity, probabilities, forecast.evidence, terms)


def _charges(
    ledger: CostState, event: Batch, allowance: Allowance
) -> tuple[Float[Array, " peers"], Float[Array, " peers"]]:
    """Price × expected cost, and the log of how much less often each peer is tried blindly."""
    present = event.present[0]
    extra = jnp.where(present, ledger.costs - ledger.costs.min(where=present, initial=1e30), 0)
    saved = ledger.balance / _balance_unit(ledger, allowance)
    if isinstance(allowance, GiveUp):
        relative = extra / jnp.maximum(extra.max(), 1e-30)
        return relative * jnp.exp(saved + 4 - _PRICE_RANGE), jnp.zeros_like(extra)
    # At first, one budget is worth more than all the accuracy.
    relative = jnp.minimum(extra / jnp.maximum(allowance.amount, 1e-30), 1e12)
    excess = relative * present.sum(dtype=extra.dtype) * _FLOOR / _FLOOR_BUDGET
    return relative * jnp.exp(1 - jnp.maximum(saved, -20)), jnp.log(jnp.maximum(excess, 1))


def _balance_unit(ledger: CostState, allowance: Allowance) -> Float[Array, ""]:
    """Spending of mean m, in lumps of up to L, swings by about √(mL) an event."""
    lump = ledger.costs.max() if isinstance(allowance, Budget) else 0.25
    return _PACE * jnp.maximum(jnp.sqrt(allowance.amount) * jnp.sqrt(lump), 1e-30)


def _without_outliers(ledger: CostState, costs: Float[Array, " peers"]) -> Float[Array, " peers"]:
    """An outlier counts as twice the expected cost, so that a real jump in price is followed."""
    known = (ledger.counts > 0) & (ledger.costs > 0)
    return jnp.where(known & (costs > OUTLIER * ledger.costs), 2 * ledger.costs, costs)


def _follow(ledger: CostState, costs: Float[Array, " peers"]) -> CostState:
    seen, costs = ~jnp.isnan(costs), _without_outliers(ledger, costs)
    counts = jnp.minimum(ledger.counts + jnp.where(seen, 1.0, 0.0), _COST_MEMORY)
    steps = jnp.where(seen, costs - ledger.costs, 0) / jnp.maximum(counts, 1)
    return CostState(ledger.costs + steps, counts, ledger.balance)


def _settle(
    ledger: CostState, decisions: Decisions, event: Batch, allowance: Allowance
) -> CostState:
    chosen = jnp.arange(len(ledger.costs)) == decisions.peer[0]
    asked = chosen if event.live is None else event.live.asked[0]
    # A peer that has been asked and has never given a cost must not go on looking free.
    dearest = ledger.costs.max(where=ledger.counts > 0, initial=0)
    unpriced = unpriced_cost(
        dearest, allowance.amount if isinstance(allowance, Budget) else dearest
    )
    expected = jnp.where(asked & (ledger.counts == 0), unpriced, ledger.costs)
    ledger = _follow(ledger._replace(costs=expected), event.costs[0])
    if isinstance(allowance, Budget):
        spent = jnp.where(jnp.isnan(event.costs[0]), expected, event.costs[0]).sum(where=asked)
    else:
        assert decisions.probabilities is not None
        chances = decisions.probabilities[0]
        spent = chances.max(where=event.present[0], initial=0) - chances.max(where=asked, initial=0)
    # Savings are capped, so that a long cheap spell does not pay for a spree.
    cap = _PRICE_RANGE * _balance_unit(ledger, allowance)
    balance = jnp.minimum(ledger.balance + allowance.amount - spent, cap)
    return ledger._replace(balance=jnp.where(asked.any(), balance, ledger.balance))
