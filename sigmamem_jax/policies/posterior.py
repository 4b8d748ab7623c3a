"""For chosen-peer feedback: a ridge posterior on each peer's outcome, and how unsure it is.

    outcome = level_p + slopes_p · φ + noise

An average over similar tasks would mislead here, since a peer is graded only where it was
chosen. Each peer's coefficients are drawn toward the pool's, so a task that is hard for all is not
held against the peer that was asked. An anchored tally already holds the regression's sums: its
evidence matrix is the Gram matrix, and the first row of its outcome matrix is the right-hand side.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from sigmamem_jax.kernels import packing
from sigmamem_jax.kernels.precision import contract
from sigmamem_jax.policies import tally as tallies
from sigmamem_jax.policies.tally import Tally

ANCHOR = 1.0
_SCALE = 1 + ANCHOR**2  # undoes the scaling of anchored directions to unit length

_LEVEL_RIDGE = 1.0  # for a peer and for the pool
_NOISE_VARIANCE = 0.7


class Ridges(NamedTuple):
    """How strongly slopes are drawn toward their prior, in labels."""

    pool: float
    peers: float  # at first; then it is learned
    inertia: float  # how slowly


RIDGES = Ridges(pool=6.0, peers=64.0, inertia=8.0)


class Posterior(NamedTuple):
    """What is held fixed within a period. Levels are not: they follow each label at once."""

    slopes: Float[Array, "rank peers"]
    covariance: Float[Array, "packed peers"]  # in units of the noise variance
    pool_level: Float[Array, ""]
    slope_ridge: Float[Array, ""]  # learned: small in a pool of specialists


class Belief(NamedTuple):
    outcome: Float[Array, "events peers"]  # expected, from about −1 to 1
    labels: Float[Array, " peers"]  # how many stand behind the level, the prior's included
    task_doubt: Float[Array, "events peers"]  # the posterior deviation, in units of the noise


def init(tally: Tally, ridges: Ridges) -> Posterior:
    return _solve(tally, jnp.float32(ridges.peers), ridges)


def refresh(state: Posterior, tally: Tally, ridges: Ridges) -> Posterior:
    return _solve(tally, state.slope_ridge, ridges)


def read(state: Posterior, tally: Tally, directions: Float[Array, "events rank"]) -> Belief:
    outcomes, counts = (_SCALE * rows for rows in tallies.first_rows(tally))
    labels, explained = counts[0] + _LEVEL_RIDGE, jnp.sum(state.slopes * counts[1:], axis=0)
    level = (outcomes[0] - explained + _LEVEL_RIDGE * state.pool_level) / labels
    inputs = jnp.pad(directions, ((0, 0), (1, 0)), constant_values=1)
    variance = contract("td,dp->tp", packing.outer(inputs).T, state.covariance)
    outcome = level[None] + contract("tr,rp->tp", directions, state.slopes)
    return Belief(outcome, labels, jnp.sqrt(jnp.maximum(variance, 0)))


def _solve(tally: Tally, slope_ridge: Float[Array, ""], ridges: Ridges) -> Posterior:
    outcomes, counts = tallies.matrices(tally)
    moment, gram = _SCALE * outcomes[:, 0], _SCALE * counts
    is_level = jnp.arange(tally.rank) == 0
    ridge = jnp.where(is_level, _LEVEL_RIDGE, slope_ridge)
    with jax.default_matmul_precision("highest"):
        covariance = jnp.linalg.inv(gram + jnp.diag(ridge)[None])

    # How far the data, and not the prior, set each peer's coefficients: 0 for a peer never graded.
    determined = contract("pij,pjk->pik", covariance, gram)
    alone = contract("pij,pj->pi", covariance, moment)
    pool_ridge = jnp.where(is_level, _LEVEL_RIDGE, ridges.pool)
    pool = jnp.linalg.solve(
        ridge[:, None] * determined.sum(axis=0) + jnp.diag(pool_ridge), ridge * alone.sum(axis=0)
    )
    own = alone - contract("pij,j->pi", determined, pool)

    # MacKay's evidence update, one step a period.
    freedom = jnp.trace(determined[:, 1:, 1:], axis1=1, axis2=2).sum()
    spread = jnp.sum(own[:, 1:] ** 2) / _NOISE_VARIANCE
    learned = (freedom + ridges.inertia) / (spread + ridges.inertia / ridges.peers)
    slopes = (own + pool[None])[:, 1:].T
    return Posterior(slopes, packing.pack(covariance), pool[0], jnp.maximum(learned, 1))
