"""Indirect signs that an item is stale: a task that used it failed, or other items have changed.

They give a second belief, kept as a ratio to the one that rests on checks alone. Each exact result
scores the two, and they are averaged by that score. So rewards that say nothing are soon ignored.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from sigmamem_jax.revalidation import chains

_MOST_RATIO = 1e4
_MOST_SCORE = 4.0
_MEMORY = 0.995  # of the reward with valid items
_FIRST_REWARD = 0.7
_FIRST_TASKS = 5.0
_LEAST_CHANCE = 0.04
_BURST_PRIOR = 1e-4
_MOST_BURSTINESS = 500.0

Items = Float[Array, " items"]


class Signs(NamedTuple):
    ratio: Items  # of the chances that the item is valid, with these signs and without
    score: Float[Array, ""]  # the log-odds that the signs help
    rewards: Float[Array, " 2"]  # summed over tasks whose items were valid, and their number
    surprise: Items  # what the results of other items would add to its hazard, at burstiness 1
    burstiness: Float[Array, " 2"]  # the variance of the pool's hazard, and the evidence for it


def init(items: int) -> Signs:
    ones = jnp.ones(items, jnp.float32)
    two = jnp.zeros(2, jnp.float32)
    return Signs(ones, jnp.float32(0), two, 0 * ones, two)


def belief(signs: Signs, direct: Items) -> Items:
    """From the belief that rests on checks alone."""
    return direct + jax.nn.sigmoid(signs.score) * (_informed(signs.ratio, direct) - direct)


def after_task(
    signs: Signs,
    direct: Float[Array, " uses"],
    used: Int[Array, " uses"],
    stakes: Float[Array, " uses"],
    reward: Float[Array, ""],
) -> tuple[Signs, Float[Array, " uses"]]:
    """With how much the reward could tell of each item, from 0 to 1.

    A stale item lowers the expected reward by its stake, which is 0 if it was not served.
    """
    stakes = jnp.where(jnp.isnan(reward), 0, stakes)
    graded = jnp.nan_to_num(reward)
    usual = (signs.rewards[0] + _FIRST_TASKS * _FIRST_REWARD) / (signs.rewards[1] + _FIRST_TASKS)
    usual = jnp.clip(usual, _LEAST_CHANCE, 1 - _LEAST_CHANCE)
    spared = jnp.maximum(usual - stakes, _LEAST_CHANCE) / usual
    stale = _informed(signs.ratio[used], direct)
    factors = 1 - stale * (1 - spared)
    if_valid = usual * jnp.prod(factors) / factors  # the others may be to blame

    def likelihood(chance: Array) -> Array:
        return chance**graded * (1 - chance) ** (1 - graded)

    after, _ = chains.bayes(stale, likelihood(if_valid * spared), likelihood(if_valid))
    ratio = signs.ratio.at[jnp.where(stakes > 0, used, len(signs.ratio))]
    valid = jnp.prod(jnp.where(stakes > 0, 1 - after, 1)) * (stakes > 0).any()
    rewards = _MEMORY**valid * signs.rewards + valid * jnp.stack([graded, jnp.float32(1)])
    signs = signs._replace(ratio=ratio.set(_ratio(after, direct), mode="drop"), rewards=rewards)
    return signs, jax.nn.sigmoid(signs.score) * usual * (1 - spared) * factors.prod() / factors


def after_check(
    signs: Signs,
    item: Int[Array, ""],
    direct: tuple[Float[Array, ""], Float[Array, ""]],
    stale: Bool[Array, ""],
    accuracy: Float[Array, ""],
) -> Signs:
    """`direct` is the belief that rests on checks alone, before and after this one."""
    if_stale = jnp.where(stale, accuracy, 1 - accuracy)
    before = _informed(signs.ratio[item], direct[0])
    after, chance = chains.bayes(before, if_stale, 1 - if_stale)
    _, plain = chains.bayes(direct[0], if_stale, 1 - if_stale)
    score = signs.score + jnp.log((chance + 1e-4) / (plain + 1e-4))
    ratio = signs.ratio.at[item].set(jnp.where(accuracy >= 1, 1, _ratio(after, direct[1])))
    return signs._replace(ratio=ratio, score=jnp.clip(score, -_MOST_SCORE, _MOST_SCORE))


def spread(
    signs: Signs, item: Int[Array, ""], direct: Items, shared: Items, stale: Bool[Array, ""]
) -> Signs:
    """An exact result for one item, as news of the others. It is a linear Bayes update.

    `shared` is each item's flip rate × this one's × the steps in which neither was seen.
    """
    informed = _informed(signs.ratio, direct)
    error = stale - informed[item]
    slope = (1 - informed[item]) * signs.surprise[item]
    evidence = signs.burstiness[1] + slope**2
    fitted = signs.burstiness[0] + slope * error / (evidence + _BURST_PRIOR)
    fitted = jnp.clip(fitted, 0, _MOST_BURSTINESS)
    news = shared * (stale - direct[item]) / jnp.maximum(direct[item], 0.02)
    news = (news * (1 - informed[item] > 1e-3)).at[item].set(0)
    valid = jnp.minimum((1 - informed) * jnp.exp(-jnp.clip(fitted * news, -0.3, 0.3)), 1)
    return signs._replace(
        ratio=jnp.where(fitted * news != 0, _ratio(1 - valid, direct), signs.ratio),
        surprise=(signs.surprise + news).at[item].set(0),
        burstiness=jnp.stack([fitted, evidence]),
    )


def renew(signs: Signs, item: Int[Array, ""]) -> Signs:
    return signs._replace(
        ratio=signs.ratio.at[item].set(1), surprise=signs.surprise.at[item].set(0)
    )


def _informed(ratio: Float[Array, "*items"], direct: Float[Array, "*items"]) -> Array:
    return jnp.clip(direct + (1 - direct) * (1 - ratio), 0, 1)


def _ratio(informed: Float[Array, "*items"], direct: Float[Array, "*items"]) -> Array:
    # Never quite certain, or the next sign could not move it.
    return jnp.minimum(
        (1 - jnp.maximum(informed, 1e-5)) / jnp.maximum(1 - direct, 1e-9), _MOST_RATIO
    )
