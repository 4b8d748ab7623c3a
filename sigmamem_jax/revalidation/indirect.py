"""Indirect signs that an item is stale: a task that used it failed, or other items have changed.

They give a second belief, kept as a ratio to the one that rests on checks alone. Each exact result
scores the two, and they are averaged by that score. So rewards that say nothing are soon ignored.

How much a failure says depends on how often tasks fail with valid items. A failure is first counted
toward that rate by the chance that its items were valid, and in full or not at all once a check or
a later success has told.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from sigmamem_jax.revalidation import chains

_MOST_RATIO = 1e4
_MOST_SCORE = 4.0
_FIRST_SCORE = 2.0
_MEMORY = 0.995  # of the reward with valid items
_LEAST_IF_STALE = 0.04  # the chance of a success with a stale item
_BURST_PRIOR = 1e-4
_MOST_BURSTINESS = 500.0

Items = Float[Array, " items"]


class Assumptions(NamedTuple):
    """A briefing stores them, so that its journal replays under those that wrote it."""

    first_reward: Float[ArrayLike, ""] = 0.9  # with valid items
    first_tasks: Float[ArrayLike, ""] = 3.0  # for which that guess counts
    least_chance: Float[ArrayLike, ""] = 0.005  # of a success, and of a failure
    revises: Float[ArrayLike, ""] = 1.0  # whether a check settles the blame for earlier failures
    bursts: Float[ArrayLike, ""] = 0.0  # whether one item's change is news of the others
    mends_first: Float[ArrayLike, ""] = 1.0  # whether a budget's spare room goes to withheld items


class Signs(NamedTuple):
    ratio: Items  # of the chances that the item is valid, with these signs and without
    score: Float[Array, ""]  # the log-odds that the signs help
    rewards: Float[Array, " 2"]  # summed over tasks whose items were valid, and their number
    surprise: Items  # what the results of other items would add to its hazard, at burstiness 1
    burstiness: Float[Array, " 2"]  # the variance of the pool's hazard, and the evidence for it
    failures: Items  # in a row, that no check has yet explained
    excused: Items  # the part of those that was counted as bad luck with a valid item
    assumptions: Assumptions


def init(items: int) -> Signs:
    zeros = jnp.zeros(items, jnp.float32)
    two = jnp.zeros(2, jnp.float32)
    assumptions = Assumptions(*map(jnp.float32, Assumptions()))
    return Signs(1 + zeros, jnp.float32(_FIRST_SCORE), two, zeros, two, zeros, zeros, assumptions)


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
    first_reward, first_tasks, least, revises, *_ = signs.assumptions
    usual = (signs.rewards[0] + first_tasks * first_reward) / (signs.rewards[1] + first_tasks)
    usual = jnp.clip(usual, least, 1 - least)
    spared = jnp.maximum(usual - stakes, _LEAST_IF_STALE) / jnp.maximum(usual, _LEAST_IF_STALE)
    stale = _informed(signs.ratio[used], direct)
    factors = 1 - stale * (1 - spared)
    if_valid = usual * jnp.prod(factors) / factors  # the others may be to blame

    def likelihood(chance: Array) -> Array:
        return chance**graded * (1 - chance) ** (1 - graded)

    after, _ = chains.bayes(stale, likelihood(if_valid * spared), likelihood(if_valid))
    served = jnp.where(stakes > 0, used, len(signs.ratio))
    valid = jnp.prod(jnp.where(stakes > 0, 1 - after, 1)) * (stakes > 0).any()
    rewards = _MEMORY**valid * signs.rewards + valid * jnp.stack([graded, jnp.float32(1)])

    # The items of a failed task share it. A success clears them of the failures before it.
    failed = (1 - graded) * (stakes > 0) / jnp.maximum(jnp.sum(stakes > 0), 1)
    cleared = graded * (stakes > 0) * (1 - after) * (signs.failures[used] - signs.excused[used])
    signs = signs._replace(
        ratio=signs.ratio.at[served].set(_ratio(after, direct), mode="drop"),
        rewards=rewards.at[1].add(revises * cleared.sum()),
        failures=signs.failures.at[served].set(
            (1 - graded) * signs.failures[used] + failed, mode="drop"
        ),
        excused=signs.excused.at[served].set(
            (1 - graded) * signs.excused[used] + failed * valid, mode="drop"
        ),
    )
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
    is_exact = accuracy >= 1
    bad_luck = jnp.where(stale, 0, signs.failures[item]) - signs.excused[item]
    tasks = signs.rewards[1] + signs.assumptions.revises * is_exact * bad_luck
    return signs._replace(
        ratio=ratio,
        score=jnp.clip(score, -_MOST_SCORE, _MOST_SCORE),
        rewards=signs.rewards.at[1].set(jnp.maximum(tasks, signs.rewards[0])),
        failures=signs.failures.at[item].multiply(jnp.where(is_exact, 0, 1.0)),
        excused=signs.excused.at[item].multiply(jnp.where(is_exact, 0, 1.0)),
    )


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
        ratio=signs.ratio.at[item].set(1),
        surprise=signs.surprise.at[item].set(0),
        failures=signs.failures.at[item].set(0),
        excused=signs.excused.at[item].set(0),
    )


def _informed(ratio: Float[Array, "*items"], direct: Float[Array, "*items"]) -> Array:
    return jnp.clip(direct + (1 - direct) * (1 - ratio), 0, 1)


def _ratio(informed: Float[Array, "*items"], direct: Float[Array, "*items"]) -> Array:
    # Never quite certain, or the next sign could not move it.
    return jnp.minimum(
        (1 - jnp.maximum(informed, 1e-5)) / jnp.maximum(1 - direct, 1e-9), _MOST_RATIO
    )
