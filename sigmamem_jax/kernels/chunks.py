"""Cutting events into chunks, and the powers of the decay that every chunked form needs.

Only powers γᵏ with k ≥ 0 are formed, so a decay of 0 is as safe as a decay of 1.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

_MOST_UNROLLED = 32  # chunks, each of which is compiled apart


class Chunk(NamedTuple):
    """C events, of which the first n are real and the rest are padding."""

    directions: Float[Array, "chunk rank"]
    outcomes: Float[Array, "chunk peers"]
    since_start: Float[Array, " chunk"]  # γ^i
    between: Float[Array, "chunk chunk"]  # η γ^(i−j−1) for i > j, else 0
    until_end: Float[Array, " chunk"]  # η γ^(n−1−i)
    across: Float[Array, ""]  # γ^n


def decay_powers(decay: Float[Array, ""], highest: int) -> Float[Array, " powers"]:
    """γ⁰ to γ^highest. γ⁰ is a constant, or its gradient would be NaN at γ = 0."""
    powers = decay ** jnp.arange(1, highest + 1, dtype=decay.dtype)
    return jnp.pad(powers, (1, 0), constant_values=1)


def scan(
    step: Callable[[Array, Chunk], tuple[Array, Array]],
    state: Float[Array, "rows columns"],
    directions: Float[Array, "events rank"],
    outcomes: Float[Array, "events peers"],
    decay: Float[Array, ""],
    rate: Float[Array, ""],
    size: int,
    unrolled: bool = False,
) -> tuple[Float[Array, "rows columns"], Float[Array, "events peers"]]:
    """Run `step` over chunks of `size` events, and join the scores that it returns.

    A loop copies each chunk in and out. `unrolled` spares that, unless the chunks are too many.
    """
    events, peers = outcomes.shape
    count = -(-events // size)
    index = np.arange(size)
    real = np.minimum(events - size * np.arange(count), size)
    lag = index[:, None] - index[None, :] - 1

    powers = decay_powers(decay, size)
    between = jnp.where(lag >= 0, rate * powers[lag.clip(0)], 0)
    until_end = rate * powers[(real[:, None] - 1 - index).clip(0)]

    def split(rows: Float[Array, "events columns"]) -> Float[Array, "count chunk columns"]:
        padded = jnp.pad(rows, ((0, count * size - events), (0, 0)))
        return padded.reshape(count, size, rows.shape[1])

    state, scores = jax.lax.scan(
        lambda state, x: step(state, Chunk(x[0], x[1], powers[:size], between, x[2], x[3])),
        state,
        (split(directions), split(outcomes), until_end, powers[real]),
        unroll=unrolled and count <= _MOST_UNROLLED,
    )
    return state, scores.reshape(count * size, peers)[:events]
