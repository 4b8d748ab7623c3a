"""A ridge regression of each peer's outcome on the task, with a prior that the pool shares.

    outcome = level_p + slopes_p · φ + noise

Each peer's coefficients are drawn toward the pool's, so a task that is hard for all is not held
against the peer that was asked. An anchored tally already holds the regression's sums: its N is
the Gram matrix, and the first row of its M is the right-hand side.

The slopes and their covariance are solved once a period. The levels follow each label at once.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from sigmamem_jax._base.captured import Scalar
from sigmamem_jax.kernels import inverse, packing
from sigmamem_jax.kernels.precision import contract
from sigmamem_jax.policies import tally
from sigmamem_jax.policies.tally import Tally

# These are the strengths of the priors on the levels, in labels.
_LEVEL_RIDGE = 7.0
_POOL_LEVEL_RIDGE = 1.0


class Ridges(NamedTuple):
    """How strongly slopes are drawn toward their prior, in labels."""

    pool: Scalar  # the pool's slopes, toward 0
    peers: Scalar  # a peer's slopes, toward the pool's. This is the first value of a learned one.
    inertia: Scalar  # how slowly that is learned


RIDGES = Ridges(pool=10.0, peers=100.0, inertia=4.0)


class Posterior(NamedTuple):
    """What is held fixed within a period."""

    slopes: Float[Array, "rank peers"]
    covariance: Float[Array, "packed peers"]  # in units of the noise variance
    pool_level: Float[Array, ""]
    slope_ridge: Float[Array, ""]  # it becomes small in a pool of specialists


class TaskPrediction(NamedTuple):
    """What the posterior says of a task, whatever the levels."""

    shift: Float[Array, "events peers"]  # slopes · φ
    posterior_std: Float[Array, "events peers"]  # in units of the noise


class LevelSums(NamedTuple):
    """Sums over each peer's labels, from which its level follows."""

    outcomes: Float[Array, " peers"]
    labels: Float[Array, " peers"]
    shifts: Float[Array, " peers"]  # the part of those outcomes that the slopes explain


def init(rank: int, peers: int, ridges: Ridges) -> Posterior:
    variances = jnp.array([1 / _LEVEL_RIDGE] + [1 / ridges.peers] * rank, jnp.float32)
    covariance = jnp.tile(packing.pack(jnp.diag(variances)[None]), (1, peers))
    slopes = jnp.zeros((rank, peers), jnp.float32)
    return Posterior(slopes, covariance, jnp.float32(0), jnp.float32(ridges.peers))


def predict(state: Posterior, directions: Float[Array, "events rank"]) -> TaskPrediction:
    inputs = jnp.pad(directions, ((0, 0), (1, 0)), constant_values=1)
    variance = contract("td,dp->tp", packing.outer(inputs).T, state.covariance)
    shift = contract("tr,rp->tp", directions, state.slopes)
    return TaskPrediction(shift, jnp.sqrt(jnp.maximum(variance, 1e-30)))


def level_sums(state: Posterior, tasks: Tally, anchor: Scalar) -> LevelSums:
    moment, input_sums = _first_rows(tasks, anchor)
    return LevelSums(moment[0], input_sums[0], jnp.sum(state.slopes * input_sums[1:], axis=0))


def levels(
    state: Posterior, sums: LevelSums
) -> tuple[Float[Array, " peers"], Float[Array, " peers"]]:
    """Return each peer's level, and how many labels stand behind it, the prior's included."""
    support = sums.labels + _LEVEL_RIDGE
    return (sums.outcomes - sums.shifts + _LEVEL_RIDGE * state.pool_level) / support, support


def pool_level(sums: LevelSums) -> Float[Array, ""]:
    """Solve for the pool's level alone, with the slopes held as they are."""
    say = _LEVEL_RIDGE / (sums.labels + _LEVEL_RIDGE)
    unexplained = jnp.sum(say * (sums.outcomes - sums.shifts))
    return unexplained / (jnp.sum(say * sums.labels) + _POOL_LEVEL_RIDGE)


def solve(
    state: Posterior, tasks: Tally, noise: Float[Array, ""], ridges: Ridges, anchor: Scalar
) -> Posterior:
    """Solve for the pool's and all peers' coefficients jointly. `noise` is a variance."""
    moment, _ = _first_rows(tasks, anchor)
    scales = _unanchoring(tasks.rank, anchor)[None]
    entry_scales = packing.outer(scales) / packing.outer(jnp.ones_like(scales))
    gram = entry_scales * tally.counts(tasks).packed
    is_level = jnp.arange(tasks.rank) == 0
    ridge = jnp.where(is_level, _LEVEL_RIDGE, state.slope_ridge)
    covariance = inverse.of_packed(gram + packing.pack(jnp.diag(ridge)[None]))

    # How far the data, and not the prior, set each peer's coefficients is I − covariance · ridge.
    # It is 0 for a peer never graded, which is left out so that no rounding adds up.
    graded = (gram[0] > 0).astype(gram.dtype)
    summed = packing.square(contract("dp,p->d", covariance, graded)[:, None])[:, :, 0]
    determined = graded.sum() * jnp.eye(tasks.rank, dtype=gram.dtype) - summed * ridge[None]
    alone = packing.times(covariance, moment)  # the coefficients if the pool's were 0
    pool_ridge = jnp.where(is_level, _POOL_LEVEL_RIDGE, ridges.pool)
    pool = inverse.solve(
        ridge[:, None] * determined + jnp.diag(pool_ridge), ridge * alone.sum(axis=1)
    )
    slopes = (alone + packing.times(covariance, (ridge * pool)[:, None]))[1:]

    # The ridge on the slopes takes one step of MacKay's evidence update.
    spread = jnp.sum((slopes - pool[1:, None]) ** 2) / noise
    freedom = jnp.trace(determined[1:, 1:])
    learned = (freedom + ridges.inertia) / (spread + ridges.inertia / ridges.peers)
    return Posterior(slopes, covariance, pool[0], jnp.maximum(learned, 1))


def _unanchoring(rank: int, anchor: Scalar) -> Float[Array, " rank"]:
    """Return the factors that turn an anchored direction into the inputs [1, φ]."""
    length = jnp.sqrt(1 + anchor**2)
    return jnp.where(jnp.arange(rank) == 0, length / anchor, length)


def _first_rows(tasks: Tally, anchor: Scalar) -> list[Float[Array, "rank peers"]]:
    """Sum outcome · [1, φ], and also [1, φ], over each peer's labels."""
    scales = _unanchoring(tasks.rank, anchor)
    return [scales[0] * scales[:, None] * rows for rows in tally.first_rows(tasks)]
