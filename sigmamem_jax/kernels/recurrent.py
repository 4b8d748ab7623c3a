"""The competence rule one event at a time. The only form in which a label may follow a choice."""

import jax
from jaxtyping import Array, Float

from sigmamem_jax.kernels import packing
from sigmamem_jax.kernels.precision import contract


def read(
    state: Float[Array, "packed peers"], direction: Float[Array, " rank"]
) -> Float[Array, " peers"]:
    """s = φᵀMφ."""
    return contract("d,dp->p", packing.outer(direction[None])[:, 0], state)


def write(
    state: Float[Array, "packed peers"],
    direction: Float[Array, " rank"],
    outcomes: Float[Array, " peers"],
    decay: Float[Array, ""],
    rate: Float[Array, ""],
) -> Float[Array, "packed peers"]:
    """M ← γM + ηcφφᵀ."""
    return decay * state + packing.outer(direction[None]) * (rate * outcomes[None])


def replay(
    state: Float[Array, "packed peers"],
    directions: Float[Array, "events rank"],
    outcomes: Float[Array, "events peers"],
    decay: Float[Array, ""],
    rate: Float[Array, ""],
) -> tuple[Float[Array, "packed peers"], Float[Array, "events peers"]]:
    def step(
        state: Float[Array, "packed peers"],
        event: tuple[Float[Array, " rank"], Float[Array, " peers"]],
    ) -> tuple[Float[Array, "packed peers"], Float[Array, " peers"]]:
        return write(state, *event, decay, rate), read(state, event[0])

    return jax.lax.scan(step, state, (directions, outcomes))
