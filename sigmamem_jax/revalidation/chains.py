"""An atom as a two-state Markov chain, and its rates as learned from what checks have found.

    q(t + Δ) = π + (q − π)(1 − λ − μ)^Δ        π = λ / (λ + μ)

An atom's flip rate is  pace × (by time + by use × its uses).  The two rates and the return rate μ
are the pool's, unless it was given a drift. The pace is its own, with a gamma prior of mean 1.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

# Strengths of priors, in flips: of the pool's rates by time and by use, and of an atom's pace.
_POOL_PRIOR = (1.0, 0.1)
_PACE_PRIOR = 2.0
_STALE_STEPS_PRIOR = 1000.0  # with no return seen
FASTEST = 0.5


class Record(NamedTuple):
    """What checks have found. Exposure is steps and uses while the atom still held."""

    flips: Float[Array, " atoms"]
    exposure: Float[Array, "2 atoms"]
    returns: Float[Array, ""]
    stale_steps: Float[Array, ""]


class Rates(NamedTuple):
    pool: Float[Array, " 2"]  # flips a step, and a use
    pace: Float[Array, " atoms"]
    back: Float[Array, ""]  # returns a step
    given: Float[Array, " atoms"]  # flips a step, in place of the pool's rates; or else 0


def after(
    stale: Float[Array, "*atoms"],
    flip: Float[ArrayLike, "*#atoms"],
    back: Float[Array, "*#atoms"],
    steps: Int[ArrayLike, ""] = 1,
) -> Float[Array, "*atoms"]:
    """The belief so many steps later, with nothing seen meanwhile."""
    speed = jnp.clip(flip + back, 1e-20, 1 - 1e-7)
    return stale - (flip - (flip + back) * stale) * jnp.expm1(steps * jnp.log1p(-speed)) / speed


def bayes(
    stale: Float[Array, "*shape"],
    if_stale: Float[ArrayLike, "*#shape"],
    if_valid: Float[ArrayLike, "*#shape"],
) -> tuple[Float[Array, "*shape"], Float[Array, "*shape"]]:
    """The belief after a sign with these likelihoods, and the sign's chance."""
    chance = stale * if_stale + (1 - stale) * if_valid
    return stale * if_stale / jnp.maximum(chance, 1e-30), chance


def flip_rate(
    rates: Rates,
    steps: Float[ArrayLike, "*#some"],
    uses: Float[ArrayLike, "*#some"],
    atoms: Int[Array, " some"] | slice = slice(None),
) -> Float[Array, " some"]:
    """The flips to expect in so many steps and uses."""
    given = rates.given[atoms]
    pooled = rates.pool[0] * steps + rates.pool[1] * uses
    return rates.pace[atoms] * jnp.where(given > 0, given * steps, pooled)


def flips_a_step(rates: Rates, usage: Float[ArrayLike, "*#atoms"]) -> Float[Array, " atoms"]:
    return jnp.minimum(flip_rate(rates, 1, usage), FASTEST)


def share_survived(hazard: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The mean share of an interval that passed before a flip, given that there was one."""
    hazard = jnp.clip(hazard, 0.05, 50)  # below that it is ½, and float32 would cancel
    return 1 / hazard - 1 / jnp.expm1(hazard)


def first_rates(guess: Float[Array, ""], atoms: int) -> Rates:
    ones = jnp.ones(atoms, jnp.float32)
    return Rates(jnp.stack([guess, guess]), ones, jnp.float32(0), 0 * ones)


def refit(rates: Rates, record: Record, guess: Float[Array, ""]) -> Rates:
    """One round toward the gamma-Poisson model's fit. `guess` is the pool's prior mean.

    An atom with a long record explains itself by its pace, so it counts for less in the pool's.
    """
    expected = flip_rate(rates._replace(pace=jnp.ones_like(rates.pace)), *record.exposure)
    say = _PACE_PRIOR / (_PACE_PRIOR + expected)
    pace = say * (1 + record.flips / _PACE_PRIOR)
    say = jnp.where(rates.given > 0, 0, say)
    counted = say * record.flips
    by_use = rates.pool[1] * record.exposure[1]
    from_use = jnp.sum(counted * by_use / jnp.maximum(expected, 1e-30))
    flips = jnp.stack([jnp.maximum(counted.sum() - from_use, 0), from_use])
    exposure = jnp.stack([jnp.sum(say * row) for row in record.exposure])
    prior = jnp.array(_POOL_PRIOR, jnp.float32)
    # Until a flip is seen, it grows ever likelier that these facts do not drift at all.
    drifting = (1 + guess * exposure[0]) ** -jnp.maximum(1 - counted.sum(), 0)
    back = jnp.minimum(record.returns / (record.stale_steps + _STALE_STEPS_PRIOR), FASTEST)
    return Rates(drifting * (prior + flips) / (prior / guess + exposure), pace, back, rates.given)
