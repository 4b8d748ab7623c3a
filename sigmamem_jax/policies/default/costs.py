"""What each peer is expected to cost on a task, and the price that keeps spending to an allowance.

Each event adds the allowance to a balance and takes off what was spent (money, or expected
accuracy), and the price moves exponentially with that balance. The price starts at the safe
extreme, so the allowance has to be saved before it is spent, and the long-run mean stays within it.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from sigmamem_jax.policies.rule import Batch

_MEMORY = 500  # a peer's usual cost is the mean of about this many of its last costs
OUTLIER = 100.0  # a cost of this many times the expected one says little about the next
# These three give a stored balance its meaning. To change one, migrate it in `online/saving.py`.
_PRICE_RANGE = 10.0  # in e-folds
_PACE = 6.0  # the price moves by one e-fold for this many typical swings of the balance
_ACCURACY_LUMP = 0.1  # about the most accuracy that one choice gives up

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
    tasks: Float[Array, ""]
    squares: Float[Array, ""]
    products: Float[Array, ""]


class CostState(NamedTuple):
    costs: Float[Array, " peers"]  # on a task of the mean length; 0 until one is seen
    counts: Float[Array, " peers"]
    balance: Float[Array, ""]
    debt: Float[Array, ""]
    lengths: Lengths


def init(peers: int) -> CostState:
    zeros, zero = jnp.zeros(peers, jnp.float32), jnp.float32(0)
    return CostState(zeros, zeros, zero, zero, Lengths(zero, zero, zero, zero))


def expected(state: CostState, event: Batch) -> Float[Array, " peers"]:
    """Of one event. A peer that has given no cost looks free, so that it gets tried."""
    usual = state.costs * scale(state.lengths, _length(event))
    return usual if event.live is None else _or_else(event.live.stated, usual)


def scale(lengths: Lengths, length: Float[Array, ""]) -> Float[Array, ""]:
    """What a task of this length costs, relative to the usual. NaN is a task with no text."""
    slope = jnp.clip((lengths.products + _FIRST_SLOPE) / (lengths.squares + 1), 0, 0.99)
    return 1 + slope * _excess(lengths, length)


def price(state: CostState, allowance: Allowance, spread: Float[Array, ""]) -> Float[Array, ""]:
    """The probability that one unit of cost is worth. `spread` is that of the usual costs."""
    saved = state.balance / _balance_unit(state, allowance)
    if isinstance(allowance, GiveUp):
        return jnp.exp(saved + 4 - _PRICE_RANGE) / jnp.maximum(spread, 1e-20)
    # At first, one budget is worth more than all the accuracy.
    return jnp.exp(1 - jnp.maximum(saved, -20)) / jnp.maximum(allowance.amount, 1e-20)


def settle(
    state: CostState,
    allowance: Allowance,
    event: Batch,
    asked: Bool[Array, " peers"],
    probabilities: Float[Array, " peers"],
) -> CostState:
    """After one event, on which these peers were asked."""
    # A peer that has been asked and has never given a cost must not go on looking free.
    highest = state.costs.max(where=state.counts > 0, initial=0)
    unpriced = unpriced_cost(
        highest, allowance.amount if isinstance(allowance, Budget) else highest
    )
    usual = jnp.where(asked & (state.counts == 0), unpriced, state.costs)
    state = observe(state._replace(costs=usual), event)
    if isinstance(allowance, Budget):
        listed = usual if event.live is None else _or_else(event.live.stated, usual)
        spent = _or_else(event.costs, listed).sum(where=asked)
    else:
        best = probabilities.max(where=event.present[0], initial=0)
        spent = best - probabilities.max(where=asked, initial=0)
    repaid = jnp.minimum(state.debt, _INSTALMENT * allowance.amount)
    paid = _paid(
        state._replace(debt=state.debt - repaid), allowance, spent + repaid - allowance.amount
    )
    return jax.tree.map(lambda a, b: jnp.where(asked.any(), a, b), paid, state)  # type: ignore[no-any-return]


def observe(state: CostState, event: Batch) -> CostState:
    """With one event's length and costs seen, and nothing spent."""
    length, (mean, count, squares, products) = _length(event), state.lengths
    known = ~jnp.isnan(length) & event.present.any()
    known &= True if event.live is None else ~event.live.late[0]
    count = jnp.minimum(count + known.astype(count.dtype), _MEMORY)
    bounded = jnp.where(mean > 0, jnp.minimum(length, _LONG * mean), length)
    mean += jnp.where(known, bounded - mean, 0) / jnp.maximum(count, 1)
    state = state._replace(lengths=Lengths(mean, count, squares, products))
    stated = None if event.live is None else event.live.stated
    return _follow(state, event.costs[0], length, stated)


def followed(state: CostState, events: Batch) -> CostState:
    def one(state: CostState, event: Batch) -> tuple[CostState, None]:
        return observe(state, jax.tree.map(lambda x: x[None], event)), None

    return jax.lax.scan(one, state, events)[0]


def amended(
    state: CostState,
    allowance: Allowance | None,
    costs: Float[Array, " peers"],
    stand_ins: Float[Array, " peers"],
    owed: Float[Array, ""],
    length: Float[Array, ""],
) -> CostState:
    """With costs that came late, and without the listed ones that stood in. NaN is neither."""
    usual = state.costs * scale(state.lengths, length)
    costs = jnp.where(_is_outlier(state, costs, usual), 2 * usual, costs)
    withdrawn = ~jnp.isnan(stand_ins) & (state.counts > 0)
    counts = state.counts - jnp.where(withdrawn, 1.0, 0.0)
    means = state.costs + jnp.where(withdrawn, state.costs - stand_ins, 0) / jnp.maximum(counts, 1)
    means = jnp.where(counts > 0, jnp.maximum(means, 0), 0)
    state = _follow(state._replace(costs=means, counts=counts), costs, length, None)
    return state if allowance is None else _paid(state, allowance, owed)


def repriced(state: CostState, peer: Int[Array, ""], cost: Float[Array, ""]) -> CostState:
    """As if this were its only cost so far, or with NaN none. One never asked is still tried."""
    seen = jnp.where(jnp.isnan(cost), 0, jnp.minimum(state.counts[peer], 1))
    costs = state.costs.at[peer].set(seen * jnp.nan_to_num(cost))
    return state._replace(costs=costs, counts=state.counts.at[peer].set(seen))


def unpriced_cost(highest: Any, budget: Any) -> Any:
    """What a peer that has given no cost is taken to cost: more than can be spent for long."""
    return highest + 2 * budget


def _paid(state: CostState, allowance: Allowance, amount: Float[Array, ""]) -> CostState:
    """Savings are capped, so that a long cheap spell does not pay for a spree."""
    unit, refund = (
        _balance_unit(state, allowance),
        jnp.clip(-amount - allowance.amount, 0, state.debt),
    )
    balance = jnp.minimum(state.balance - (amount + refund), _PRICE_RANGE * unit)
    floor = -_OVERDRAFT * unit
    debt = state.debt - refund + jnp.maximum(floor - balance, 0)
    return state._replace(balance=jnp.maximum(balance, floor), debt=debt)


def _balance_unit(state: CostState, allowance: Allowance) -> Float[Array, ""]:
    """Spending of mean m, in lumps of up to L, swings by about √(mL) an event."""
    lump = state.costs.max() if isinstance(allowance, Budget) else _ACCURACY_LUMP
    return _PACE * jnp.maximum(jnp.sqrt(allowance.amount) * jnp.sqrt(lump), 1e-30)


def _follow(
    state: CostState,
    costs: Float[Array, " peers"],
    length: Float[Array, ""],
    listed: Float[Array, "1 peers"] | None,
) -> CostState:
    """An outlier counts as twice the expected cost, so that a real jump in price is followed."""
    factor = scale(state.lengths, length)
    usual = factor * state.costs
    costs = jnp.where(_is_outlier(state, costs, usual), 2 * usual, costs)

    telling = ~jnp.isnan(costs) & (state.counts > 0) & (state.costs > 0)
    excess = jnp.where(telling.any(), _excess(state.lengths, length), 0)
    markup = (costs / state.costs - 1).sum(where=telling) / jnp.maximum(telling.sum(), 1)
    fade, (*_, squares, products) = jnp.where(telling.any(), 1 - 1 / _MEMORY, 1), state.lengths
    weight = excess / jnp.maximum(excess / _LONG, 1) ** 2
    lengths = state.lengths._replace(
        squares=fade * squares + weight * excess, products=fade * products + weight * markup
    )

    costs = costs / factor if listed is None else _or_else((costs / factor)[None], listed[0])
    seen = ~jnp.isnan(costs)
    counts = jnp.minimum(state.counts + jnp.where(seen, 1.0, 0.0), _MEMORY)
    steps = jnp.where(seen, costs - state.costs, 0) / jnp.maximum(counts, 1)
    return state._replace(costs=state.costs + steps, counts=counts, lengths=lengths)


def _is_outlier(
    state: CostState, costs: Float[Array, " peers"], usual: Float[Array, " peers"]
) -> Bool[Array, " peers"]:
    return (state.counts > 0) & (usual > 0) & (costs > OUTLIER * usual)


def _excess(lengths: Lengths, length: Float[Array, ""]) -> Float[Array, ""]:
    return jnp.where((lengths.mean > 0) & (length > 0), length / lengths.mean - 1, 0)


def _length(event: Batch) -> Float[Array, ""]:
    return jnp.float32(jnp.nan) if event.length is None else event.length[0]


def _or_else(
    first: Float[Array, "1 peers"] | None, second: Float[Array, " peers"]
) -> Float[Array, " peers"]:
    return second if first is None else jnp.where(jnp.isnan(first[0]), second, first[0])
