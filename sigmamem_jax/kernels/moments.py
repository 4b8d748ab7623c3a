"""Weighted sums of products of a few arrays, over each event's peers."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from sigmamem_jax.kernels import packing
from sigmamem_jax.kernels.precision import contract

_FEW_PEERS = 256


def of(
    signals: Sequence[Float[Array, "events peers"]],
    weights: Float[Array, "events peers"],
    target: Float[Array, "events peers"],
) -> tuple[Float[Array, "events terms terms"], Float[Array, "events terms"]]:
    """Σ w xxᵀ and Σ y x, where x is the signals and then 1."""

    def stacked(*terms: Array) -> tuple[Array, Array]:
        x = jnp.stack(terms, axis=1)
        return contract("tfp,tgp->tfg", x * weights[:, None], x), contract("tfp,tp->tf", x, target)

    def one_by_one(*terms: Array) -> tuple[Array, Array]:
        rows, columns = np.triu_indices(len(terms))
        sums = [
            (terms[i] * terms[j] * weights).sum(axis=1) for i, j in zip(rows, columns, strict=True)
        ]
        seconds = jnp.stack(sums, axis=1)[:, packing.places(len(terms))]
        return seconds, jnp.stack([(term * target).sum(axis=1) for term in terms], axis=1)

    terms = *signals, jnp.ones_like(weights)
    if weights.shape[1] <= _FEW_PEERS:
        return stacked(*terms)
    # On a CPU, a product this thin and long takes several times as long as its sums do.
    return jax.lax.platform_dependent(*terms, cpu=one_by_one, default=stacked)  # type: ignore[no-any-return]
