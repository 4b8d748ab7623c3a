"""Eigen-readouts of a pool of symmetric matrices."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


class Spectrum(NamedTuple):
    """What each peer is strong at (positive values) and weak at (negative ones)."""

    values: Float[Array, "peers k"]  # signed, largest magnitude first
    directions: Float[Array, "peers k rank"]  # unit rows, each with its largest entry positive
    norm: Float[Array, " peers"]  # the largest magnitude
    effective_rank: Float[Array, " peers"]  # exp(entropy of all magnitudes); 0 for a zero matrix


@partial(jax.jit, static_argnames="k")
def spectrum(matrices: Float[Array, "peers rank rank"], k: int) -> Spectrum:
    with jax.default_matmul_precision("highest"):  # a TPU's eigh is made of matrix products
        values, vectors = jnp.linalg.eigh(matrices, symmetrize_input=False)
    magnitudes, order = jax.lax.top_k(jnp.abs(values), k)
    directions = jnp.take_along_axis(vectors.swapaxes(1, 2), order[:, :, None], axis=1)
    largest = jnp.take_along_axis(directions, jnp.abs(directions).argmax(2, keepdims=True), axis=2)
    return Spectrum(
        values=jnp.take_along_axis(values, order, axis=1),
        directions=directions * jnp.sign(largest),
        norm=magnitudes[:, 0],
        effective_rank=_effective_rank(jnp.abs(values)),
    )


def _effective_rank(magnitudes: Float[Array, "peers rank"]) -> Float[Array, " peers"]:
    total = magnitudes.sum(axis=1)
    shares = magnitudes / jnp.where(total > 0, total, 1)[:, None]
    entropy = -jnp.sum(shares * jnp.log(jnp.where(shares > 0, shares, 1)), axis=1)
    return jnp.where(total > 0, jnp.exp(entropy), 0)
