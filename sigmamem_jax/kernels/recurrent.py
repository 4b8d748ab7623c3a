"""The competence rule one event at a time. The only form in which a label may follow a choice."""

import jax
from jaxtyping import Array, Float, Int

from sigmamem_jax.kernels import packing
from sigmamem_jax.kernels.precision import contract


def read(
    state: Float[Array, "packed peers"], direction: Float[Array, " rank"]
) -> Float[Array, " peers"]:
    """s = φᵀMφ."""
    return contract("d,dp->p", packing.outer(direction[None])[:, 0], state)


def write(
    state: Float[Array, "*horizons packed peers"],
    direction: Float[Array, " rank"],
    outcomes: Float[Array, " peers"],
    decay: Float[Array, "*horizons"] | None,
    rate: Float[Array, "*horizons"],
) -> Float[Array, "*horizons packed peers"]:
    """M ← γM + ηcφφᵀ."""
    return _added(_decayed(state, decay), _written(direction, rate), outcomes)


def write_indexed(
    state: Float[Array, "*horizons packed peers"],
    direction: Float[Array, " rank"],
    outcomes: Float[Array, " columns"],
    decay: Float[Array, "*horizons"] | None,
    rate: Float[Array, "*horizons"],
    groups: Int[Array, " few"],
    size: int,
) -> Float[Array, "*horizons packed peers"]:
    """By slices, since a scatter along the last axis would copy the whole state, twice."""
    written = _written(direction, rate)

    def one(place: Array | int, state: Array) -> Array:
        first = size * groups[place]
        old = jax.lax.dynamic_slice_in_dim(state, first, size, -1)
        new = jax.lax.dynamic_slice_in_dim(outcomes, size * place, size, -1)
        return jax.lax.dynamic_update_slice_in_dim(state, _added(old, written, new), first, -1)

    if len(groups) == 1:  # With no group named every outcome is 0, so any may be written.
        groups = groups.clip(0)
        return one(0, _decayed(state, decay))
    return jax.lax.fori_loop(0, (groups >= 0).sum(), one, _decayed(state, decay))  # type: ignore[no-any-return]


def _decayed(state: Array, decay: Array | None) -> Array:
    return state if decay is None else decay[..., None, None] * state


def _written(direction: Array, rate: Array) -> Array:
    outer = packing.outer(direction[None])
    return rate[..., None, None] * jax.lax.broadcast_to_rank(outer, rate.ndim + 2)


def _added(state: Array, written: Array, outcomes: Array) -> Array:
    return state + written * jax.lax.broadcast_to_rank(outcomes, state.ndim)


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
