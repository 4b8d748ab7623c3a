"""A hard cap on the actions in every window of 100 steps, and the wage that an errand must clear.

The wage is the running task reward of an action, plus a premium. The premium grows with each action
spent, and falls with each step in which no funded errand was waiting for room. Room that is
not used expires, so under a cap the premium can become a discount, once facts are seen to change.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

WINDOW = 100

_FIRST_REWARD = 0.5
_REWARD_MEMORY = 0.01
_LEAST_REWARD = 0.05  # or a run of failures would make errands free
_PACE = 0.017
_LEAST_PRESSURE = -2.0
_MOST_PRESSURE = 12.0
_SPARE_DISCOUNT = 2.0


class Budget(NamedTuple):
    cap: Float[Array, ""]  # may be infinite
    spent: Float[Array, " window"]  # at each of the last steps, in a ring
    place: Int[Array, ""]
    reward: Float[Array, ""]
    pressure: Float[Array, ""]  # the premium's logarithm


def init(cap: Float[ArrayLike, ""]) -> Budget:
    spent = jnp.zeros(WINDOW, jnp.float32)
    reward = jnp.float32(_FIRST_REWARD)
    return Budget(jnp.asarray(cap, jnp.float32), spent, jnp.int32(0), reward, jnp.float32(0))


def going_rate(budget: Budget) -> Float[Array, ""]:
    """What an action earns when it is spent on a task."""
    return jnp.maximum(budget.reward, _LEAST_REWARD)


def wage(budget: Budget) -> Float[Array, ""]:
    return going_rate(budget) * jnp.exp(budget.pressure)


def wage_of_mending(budget: Budget) -> Float[Array, ""]:
    """Room that is not used expires, and mending is its best use, so spare room lowers the wage."""
    is_capped = jnp.isfinite(budget.cap) & (budget.cap > 0)
    spare = jnp.where(is_capped, 1 - budget.spent.sum() / jnp.maximum(budget.cap, 1e-9), 0)
    return wage(budget) * jnp.exp(-_SPARE_DISCOUNT * spare)


def room(budget: Budget) -> Float[Array, ""]:
    return budget.cap - budget.spent.sum()


def affords(budget: Budget, cost: Float[ArrayLike, "*shape"]) -> Bool[Array, "*shape"]:
    return jnp.less_equal(cost, room(budget) + 1e-5)  # ten tenths must fit in 1


def pay(budget: Budget, cost: Float[ArrayLike, ""]) -> Budget:
    return budget._replace(spent=budget.spent.at[budget.place].add(cost))


def refund(budget: Budget, cost: float, steps_ago: int) -> Budget:
    spent = budget.spent.at[(budget.place - steps_ago) % WINDOW].add(-cost)
    return budget._replace(spent=jnp.maximum(spent, 0))


def tick(
    budget: Budget,
    reward: Float[ArrayLike, ""],
    wanting: Bool[ArrayLike, ""],
    drifting: Float[ArrayLike, ""] = 0.0,
) -> Budget:
    """`reward` is NaN for a step with no task. `wanting`: a funded errand found no room.

    `drifting` goes from 0 to 1 as facts are seen to change.
    """
    allowed = jnp.minimum(budget.cap, 1e6) / WINDOW
    excess = budget.spent[budget.place] - jnp.where(wanting, 0, allowed)
    # Spending of mean m swings by about √m a step.
    pressure = budget.pressure + _PACE * excess * jax.lax.rsqrt(jnp.maximum(allowed, 0.01))
    place = (budget.place + 1) % WINDOW
    return Budget(
        budget.cap,
        budget.spent.at[place].set(0),
        place,
        budget.reward + _REWARD_MEMORY * jnp.nan_to_num(reward - budget.reward),
        jnp.clip(pressure, _LEAST_PRESSURE * drifting * jnp.isfinite(budget.cap), _MOST_PRESSURE),
    )
