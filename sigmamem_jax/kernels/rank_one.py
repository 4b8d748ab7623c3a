"""The competence rule at rank 1, for a few events: one product with a triangle of decays.

    sums_i = γ^i M + η Σ_{j<i} γ^(i−j−1) φ_j² c_j        s_i = φ_i² sums_i        M' = sums_C

A state is one number, so it is far smaller than the outcomes, and takes their layout.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from sigmamem_jax.kernels import chunks
from sigmamem_jax.kernels.precision import product

MOST_EVENTS = 64


def replay(
    state: Float[Array, "horizons 1 columns"],
    directions: Float[Array, "events 1"],
    outcomes: Float[Array, "events planes peers"],
    decays: Float[Array, " horizons"],
    rates: Float[Array, " horizons"],
) -> tuple[Float[Array, "horizons 1 columns"], Float[Array, "events horizons planes peers"]]:
    events, planes, peers = outcomes.shape
    squares = directions[:, 0] ** 2
    lag = np.arange(events + 1)[:, None] - np.arange(events) - 1
    powers = jax.vmap(lambda decay: chunks.decay_powers(decay, events))(decays)
    triangle = jnp.where(lag[None] >= 0, powers[:, lag.clip(0)], 0)
    triangle *= rates[:, None, None] * squares[None, None]

    # The state enters the scores as further outcomes, so that they need no pass of their own. It
    # enters the next state directly, so that no rounding in the product adds up.
    horizons = len(state)
    start = state.reshape(horizons, peers, planes).swapaxes(1, 2)
    of_state = powers[:, :-1, None] * jnp.eye(horizons, dtype=state.dtype)[:, None]
    weights = jnp.concatenate([triangle[:, :-1], of_state], axis=2) * squares[None, :, None]
    rows = weights.swapaxes(0, 1).reshape(events * horizons, -1)
    given = jnp.concatenate([outcomes, start])
    scores = product(rows, given).reshape(events, horizons, planes, peers)
    after = powers[:, -1, None, None] * start + product(triangle[:, -1], given[:events])
    return after.swapaxes(1, 2).reshape(state.shape), scores
