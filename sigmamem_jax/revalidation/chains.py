"""An atom as a two-state Markov chain, and its rates as learned from what checks have found.

    q(t + Δ) = π + (q − π)(1 − λ − μ)^Δ        π = λ / (λ + μ)

An atom's flip rate is  pace × (by time + by use × its uses).  The two rates and the return rate μ
are the pool's. The pace is the atom's own, with a gamma prior of mean 1.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

# Strengths of priors, in flips: of the pool's rates by time and by use, and of an atom's pace.
_POOL_PRIOR, _PACE_PRIOR = (1.0, 0.1), 2.0
_STALE_STEPS_PRIOR = 1000.0  # with no return seen
_FASTEST = 0.5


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


def after(
    stale: Float[Array, "*atoms"], flip: Float[Array, "*#atoms"], back: Float[Array, "*#atoms"]
) -> Float[Array, "*atoms"]:
    """The belief a step later, with nothing seen meanwhile."""
    return stale + (flip - (flip + back) * stale)


def bayes(
    stale: Float[Array, "*shape"], if_stale: Float[ArrayLike, ""], if_valid: Float[ArrayLike, ""]
) -> tuple[Float[Array, "*shape"], Float[Array, "*shape"]]:
    """The belief after a sign with these likelihoods, and the sign's chance."""
    chance = stale * if_stale + (1 - stale) * if_valid
    return stale * if_stale / jnp.maximum(chance, 1e-30), chance


def flip_rate(
    pace: Float[Array, "*atoms"], usual: Float[Array, "*#atoms"]
) -> Float[Array, "*atoms"]:
    return jnp.minimum(pace * usual, _FASTEST)


def flips_a_step(rates: Rates, usage: Float[Array, " atoms"]) -> Float[Array, " atoms"]:
    return flip_rate(rates.pace, rates.pool[0] + rates.pool[1] * usage)


def share_survived(hazard: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The mean share of an interval that passed before a flip, given that there was one."""
    hazard = jnp.clip(hazard, 0.05, 50)  # below that it is ½, and float32 would cancel
    return 1 / hazard - 1 / jnp.expm1(hazard)


def first_rates(guess: Float[Array, ""], atoms: int) -> Rates:
    return Rates(jnp.stack([guess, guess]), jnp.ones(atoms, jnp.float32), jnp.float32(0))


def refit(rates: Rates, record: Record, guess: Float[Array, ""]) -> Rates:
    """One round toward the gamma-Poisson model's fit. `guess` is the pool's prior mean.

    An atom with a long record explains itself by its pace, so it counts for less in the pool's.
    """
    by_use = rates.pool[1] * record.exposure[1]
    expected = rates.pool[0] * record.exposure[0] + by_use
    say = _PACE_PRIOR / (_PACE_PRIOR + expected)
    pace, counted = say * (1 + record.flips / _PACE_PRIOR), say * record.flips
    from_use = jnp.sum(counted * by_use / jnp.maximum(expected, 1e-30))
    flips = jnp.stack([jnp.maximum(counted.sum() - from_use, 0), from_use])
    exposure = jnp.stack([jnp.sum(say * row) for row in record.exposure])
    prior = jnp.array(_POOL_PRIOR, jnp.float32)
    back = jnp.minimum(record.returns / (record.stale_steps + _STALE_STEPS_PRIOR), _FASTEST)
    return Rates((prior + flips) / (prior / guess + exposure), pace, back)
