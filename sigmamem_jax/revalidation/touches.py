"""Free signs that an atom may have changed, such as a commit to its file.

An atom that has ever been touched is taken to report its changes. Each touch flips it with chance

    θ = (its flips after touches + 2 θ_pool) / (its touches + 2)

Between touches it drifts at a rate that all such atoms share. That rate starts near 0, and rises
if checks find changes that no touch explains.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from sigmamem_jax.revalidation import chains

_OWN_PRIOR = 2.0  # touches
_POOL_PRIOR = (1.0, 2.0)  # flips, in so many touches
_QUIET_PRIOR = (0.2, 4000.0)  # flips, in so many steps

Atoms = Float[Array, " atoms"]


class Touches(NamedTuple):
    total: Atoms
    unsettled: Atoms  # since the atom's state was last known
    flips: Atoms  # that checks have put down to touches
    exposure: Atoms  # the touches while it still held
    quiet: Float[Array, " 2"]  # the flips that no touch explains, and the steps in which they came


def init(atoms: int) -> Touches:
    zeros = jnp.zeros(atoms, jnp.float32)
    return Touches(zeros, zeros, zeros, zeros, jnp.zeros(2, jnp.float32))


def reports(touches: Touches) -> Bool[Array, " atoms"]:
    return touches.total > 0


def chance(touches: Touches) -> Atoms:
    """Return θ, the chance that one touch flips the atom."""
    pool = (touches.flips.sum() + _POOL_PRIOR[0]) / (touches.exposure.sum() + _POOL_PRIOR[1])
    return jnp.minimum((touches.flips + _OWN_PRIOR * pool) / (touches.exposure + _OWN_PRIOR), 0.99)


def quiet_rate(touches: Touches) -> Float[Array, ""]:
    return (touches.quiet[0] + _QUIET_PRIOR[0]) / (touches.quiet[1] + _QUIET_PRIOR[1])


def settle(
    touches: Touches,
    atoms: Int[Array, " slots"],
    flipped: Float[Array, " slots"],
    intact: Float[Array, " slots"],
    steps: Float[Array, " slots"],
) -> Touches:
    """Share the flips that a check found between the touches and the quiet steps before it."""
    counts = touches.unsettled[atoms]
    by_touch = -counts * jnp.log1p(-chance(touches)[atoms])
    by_time = quiet_rate(touches) * steps
    share = by_touch / jnp.maximum(by_touch + by_time, 1e-12)
    survived = chains.share_survived(by_touch + by_time)
    # The touch that flipped it counts in full, and those after it not at all.
    exposure = intact * counts + flipped * (share + (counts - share) * survived)
    quiet = jnp.stack([flipped * (1 - share), (intact + flipped * survived) * steps])
    is_reporting = (atoms < len(touches.total)) & reports(touches)[atoms]
    return touches._replace(
        flips=touches.flips.at[atoms].add(flipped * share, mode="drop"),
        exposure=touches.exposure.at[atoms].add(exposure, mode="drop"),
        quiet=touches.quiet + jnp.sum(quiet, axis=1, where=is_reporting[None]),
    )
