"""The competence rule for a short decay: a score is one banded product, at 2(H + C) flops.

    S = η ((ΦΦᵀ)² ∘ L) c        L_ij = γ^(i−j−1) for 0 < i − j, where anything past H is negligible

Only the first H events read the state that is passed in, and only the last H write the final one.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from sigmamem_jax.kernels import chunks
from sigmamem_jax.kernels.precision import contract, product

CHUNK = 64
_NEGLIGIBLE = 2.0**-24  # float32's rounding


def horizon(decay: float) -> float:
    """H, in whole chunks."""
    events = math.inf if decay >= 1 else math.log(_NEGLIGIBLE) / math.log(max(decay, 1e-9))
    return CHUNK * float(np.ceil(events / CHUNK))


def replay(
    exact: Callable[[Array, Array, Array], tuple[Array, Array]],
    state: Float[Array, "packed peers"],
    directions: Float[Array, "events rank"],
    outcomes: Float[Array, "events peers"],
    decay: Float[Array, ""],
    rate: Float[Array, ""],
    size: int,
) -> tuple[Float[Array, "packed peers"], Float[Array, "events peers"]]:
    """`exact` replays the two ends, and `size` is H. There must be at least H + C events."""
    events = len(outcomes)
    lag = size + np.arange(CHUNK)[:, None] - np.arange(size + CHUNK) - 1
    band = jnp.where(lag >= 0, rate * chunks.decay_powers(decay, size + CHUNK)[lag.clip(0)], 0)

    def step(scores: Array, first: Any) -> tuple[Array, None]:
        seen, labels = (
            jax.lax.dynamic_slice_in_dim(x, first - size, size + CHUNK)
            for x in (directions, outcomes)
        )
        weights = contract("ir,jr->ij", seen[size:], seen) ** 2 * band
        found = product(weights, labels)
        return jax.lax.dynamic_update_slice_in_dim(scores, found, first, 0), None

    head = exact(state, directions[:size], outcomes[:size])[1]
    firsts = np.arange(size, events, CHUNK, dtype=np.int32).clip(max=events - CHUNK)
    scores, _ = jax.lax.scan(step, jnp.pad(head, ((0, events - size), (0, 0))), firsts)
    return exact(jnp.zeros_like(state), directions[-size:], outcomes[-size:])[0], scores
