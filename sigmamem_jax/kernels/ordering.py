"""Letting XLA write in place. It copies an array unless it can see that every read comes first."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PyTree


def after(reads: PyTree, indices: Int[Array, "*shape"]) -> Int[Array, "*shape"]:
    """The same indices, but a write at them has to wait until `reads` is computed."""
    total = sum(jnp.sum(leaf, dtype=jnp.float32) for leaf in jax.tree.leaves(reads))
    return jnp.where(total == -jnp.inf, 0, indices)  # never, which XLA cannot know
