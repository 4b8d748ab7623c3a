"""What each peer is expected to cost on a task, and the price that keeps spending to an allowance.

    expected cost = the peer's usual cost · (1 + slope · (length / mean length − 1))

Each event adds the allowance to a balance, and takes off what was spent: money under a `Budget`,
and expected accuracy under a `GiveUp`. The price of a unit of cost, in probability, is then

    Budget:  exp(1 − saved) / budget          GiveUp:  exp(saved − 6) / the spread of the costs

where `saved` is the balance in units of six typical swings, from −1 to 10. The price starts at the
safe extreme, so the allowance is saved before it is spent. The mean stays within a budget unless
the cheapest peer, or a baseline that has to be served, costs more.

Every function here takes one event, and its arrays have no axis of events.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from sigmamem_jax._base import pytrees
from sigmamem_jax.policies.feedback import Calls, Request

_MEMORY = 500  # a peer's usual cost is the mean of about this many of its last costs
OUTLIER = 100.0  # a cost of this many times the expected one says little about the next
# These three give a stored balance its meaning. To change one, migrate it in `online/saving.py`.
_PRICE_RANGE = 10.0  # in e-folds
_PACE = 6.0  # the price moves by one e-fold for this many typical swings of the balance
_ACCURACY_LUMP = 0.1  # about the most accuracy that one choice gives up

_GIVE_UP_START = 6.0  # e-folds below the price at which the whole spread of costs is worth 1
_OVERDRAFT = 1.0  # e-folds; what is owed beyond this is repaid in instalments
_INSTALMENT = 0.15  # of the allowance, on each event
_FIRST_SLOPE = 0.5  # the share of a usual cost that is put down to length, until costs show it
_LONG = 10.0  # times the mean length: no task moves the mean by more than one of this length


class Budget(NamedTuple):
    """The mean cost of a task, in the units of the events' costs."""

    amount: ArrayLike


class GiveUp(NamedTuple):
    """The accuracy to give up for the sake of cost, as a fraction: 0.02 is two points."""

    amount: ArrayLike


Allowance = Budget | GiveUp


class Lengths(NamedTuple):
    """A regression, shared by all peers, of relative cost on relative length."""

    mean: Float[Array, ""]
    tasks: Float[Array, ""]  # how many that mean is of
    squares: Float[Array, ""]
    products: Float[Array, ""]


class CostState(NamedTuple):
    costs: Float[Array, " peers"]  # on a task of the mean length; 0 until one is seen
    counts: Float[Array, " peers"]
    balance: Float[Array, ""]
    debt: Float[Array, ""]
    lengths: Lengths


class LateCosts(NamedTuple):
    """What a live memory has resolved of an earlier event's costs. NaN leaves a peer unchanged."""

    costs: Float[Array, " peers"]  # as they were reported
    stand_ins: Float[Array, " peers"]  # the list prices that were observed in their place
    owed: Float[Array, ""]  # to the budget, beyond what the event has paid
    length: Float[Array, ""]


def init(peers: int) -> CostState:
    zeros = jnp.zeros(peers, jnp.float32)
    zero = jnp.float32(0)
    return CostState(zeros, zeros, zero, zero, Lengths(zero, zero, zero, zero))


def expected(state: CostState, request: Request) -> Float[Array, " peers"]:
    """A quote is taken as it is. A peer that has given no cost looks free, so that it is tried."""
    return _or_else(request.quotes, state.costs * scale(state.lengths, request.length))


def scale(lengths: Lengths, length: Float[Array, ""]) -> Float[Array, ""]:
    """Return what a task of this length costs, relative to the usual. NaN stands for no text."""
    slope = jnp.clip((lengths.products + _FIRST_SLOPE) / (lengths.squares + 1), 0, 0.99)
    return 1 + slope * _excess(lengths, length)


def price(state: CostState, allowance: Allowance, spread: Float[Array, ""]) -> Float[Array, ""]:
    """Return the probability that one unit of cost is worth."""
    saved = state.balance / _balance_unit(state, allowance)
    if isinstance(allowance, GiveUp):
        return jnp.exp(saved - _GIVE_UP_START) / jnp.maximum(spread, 1e-20)
    # At first, one budget is worth more than all the accuracy. The clamp is for a unit that has
    # just shrunk, because the dearest peer has left.
    return jnp.exp(1 - jnp.maximum(saved, -20)) / jnp.maximum(allowance.amount, 1e-20)


def observe(state: CostState, request: Request, calls: Calls) -> CostState:
    """Learn from an event's length and costs, and spend nothing."""
    lengths = state.lengths
    known = ~jnp.isnan(request.length) & request.present.any()
    tasks = jnp.minimum(lengths.tasks + known.astype(jnp.float32), _MEMORY)
    longest = jnp.where(lengths.mean > 0, _LONG * lengths.mean, jnp.inf)
    step = jnp.where(known, jnp.minimum(request.length, longest) - lengths.mean, 0)
    lengths = lengths._replace(mean=lengths.mean + step / jnp.maximum(tasks, 1), tasks=tasks)
    return _follow(state._replace(lengths=lengths), calls.costs, request.length, calls.listed)


def tick(
    state: CostState,
    allowance: Allowance,
    request: Request,
    calls: Calls,
    probabilities: Float[Array, " peers"],
) -> CostState:
    """Observe an event, and pay for it. One on which nobody was asked earns no allowance."""
    # A peer that has been asked and has never given a cost must not go on looking free.
    highest = state.costs.max(where=state.counts > 0, initial=0)
    margin = allowance.amount if isinstance(allowance, Budget) else highest
    usual = jnp.where(
        calls.asked & (state.counts == 0), unpriced_cost(highest, margin), state.costs
    )
    state = observe(state._replace(costs=usual), request, calls)

    if isinstance(allowance, Budget):
        spent = _or_else(calls.costs, _or_else(calls.listed, usual)).sum(where=calls.asked)
    else:
        best = probabilities.max(where=request.present, initial=0)
        spent = best - probabilities[calls.routed]
    instalment = jnp.minimum(state.debt, _INSTALMENT * allowance.amount)
    paid = state._replace(debt=state.debt - instalment)
    paid = pay(paid, allowance, spent + instalment - allowance.amount)
    return pytrees.select(calls.asked.any(), paid, state)


def pay(state: CostState, allowance: Allowance, amount: Float[Array, ""]) -> CostState:
    """Take an amount off the balance. What goes beyond the overdraft becomes debt.

    A refund repays debt first. Savings are capped, so a long cheap spell does not pay for a spree.
    """
    unit = _balance_unit(state, allowance)
    refund = jnp.clip(-amount - allowance.amount, 0, state.debt)
    balance = jnp.minimum(state.balance - (amount + refund), _PRICE_RANGE * unit)
    floor = -_OVERDRAFT * unit
    debt = state.debt - refund + jnp.maximum(floor - balance, 0)
    return state._replace(balance=jnp.maximum(balance, floor), debt=debt)


def apply_late_costs(state: CostState, allowance: Allowance | None, late: LateCosts) -> CostState:
    """Replace the list prices that stood in by the reported costs, and pay the difference."""
    costs = _without_outliers(state, late.costs, late.length)
    withdrawn = ~jnp.isnan(late.stand_ins) & (state.counts > 0)
    counts = state.counts - jnp.where(withdrawn, 1.0, 0.0)
    steps = jnp.where(withdrawn, state.costs - late.stand_ins, 0) / jnp.maximum(counts, 1)
    means = jnp.where(counts > 0, jnp.maximum(state.costs + steps, 0), 0)
    state = state._replace(costs=means, counts=counts)
    state = _follow(state, costs, late.length, listed=jnp.full_like(costs, jnp.nan))
    return state if allowance is None else pay(state, allowance, late.owed)


def repriced(state: CostState, peer: Int[Array, ""], cost: Float[Array, ""]) -> CostState:
    """Make this the peer's only cost so far, or with NaN none. One never asked is still tried."""
    seen = jnp.where(jnp.isnan(cost), 0, jnp.minimum(state.counts[peer], 1))
    costs = state.costs.at[peer].set(seen * jnp.nan_to_num(cost))
    return state._replace(costs=costs, counts=state.counts.at[peer].set(seen))


def unpriced_cost(highest: Any, budget: Any) -> Any:
    """A peer that has given no cost is taken to cost more than can be spent for long."""
    return highest + 2 * budget


def _balance_unit(state: CostState, allowance: Allowance) -> Float[Array, ""]:
    """Spending of mean m, in lumps of up to L, swings by about √(mL) an event."""
    lump = state.costs.max() if isinstance(allowance, Budget) else _ACCURACY_LUMP
    return _PACE * jnp.maximum(jnp.sqrt(allowance.amount) * jnp.sqrt(lump), 1e-30)


def _follow(
    state: CostState,
    costs: Float[Array, " peers"],
    length: Float[Array, ""],
    listed: Float[Array, " peers"],
) -> CostState:
    """Move the usual costs, and the slope on length, toward these costs or else the listed ones."""
    costs = _without_outliers(state, costs, length)
    normalised = _or_else(costs / scale(state.lengths, length), listed)
    seen = ~jnp.isnan(normalised)
    counts = jnp.minimum(state.counts + jnp.where(seen, 1.0, 0.0), _MEMORY)
    steps = jnp.where(seen, normalised - state.costs, 0) / jnp.maximum(counts, 1)
    lengths = _fit_slope(state, costs, length)
    return state._replace(costs=state.costs + steps, counts=counts, lengths=lengths)


def _fit_slope(
    state: CostState, costs: Float[Array, " peers"], length: Float[Array, ""]
) -> Lengths:
    """Regress how far the costs exceed the usual ones on how far the length exceeds the mean."""
    comparable: Bool[Array, " peers"] = ~jnp.isnan(costs) & (state.counts > 0) & (state.costs > 0)
    excess = jnp.where(comparable.any(), _excess(state.lengths, length), 0)
    markup = (costs / state.costs - 1).sum(where=comparable) / jnp.maximum(comparable.sum(), 1)
    fade = jnp.where(comparable.any(), 1 - 1 / _MEMORY, 1)
    weight = excess / jnp.maximum(excess / _LONG, 1) ** 2
    return state.lengths._replace(
        squares=fade * state.lengths.squares + weight * excess,
        products=fade * state.lengths.products + weight * markup,
    )


def _without_outliers(
    state: CostState, costs: Float[Array, " peers"], length: Float[Array, ""]
) -> Float[Array, " peers"]:
    """An outlier counts as twice the expected cost, so that a real jump in price is followed."""
    usual = state.costs * scale(state.lengths, length)
    is_outlier = (state.counts > 0) & (usual > 0) & (costs > OUTLIER * usual)
    return jnp.where(is_outlier, 2 * usual, costs)


def _excess(lengths: Lengths, length: Float[Array, ""]) -> Float[Array, ""]:
    return jnp.where((lengths.mean > 0) & (length > 0), length / lengths.mean - 1, 0)


def _or_else(
    first: Float[Array, " peers"], second: Float[Array, " peers"]
) -> Float[Array, " peers"]:
    return jnp.where(jnp.isnan(first), second, first)
