"""Steering when XLA computes and stores. Nothing here changes a value."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PyTree


def after(reads: PyTree, indices: Int[Array, "*shape"]) -> Int[Array, "*shape"]:
    """The same indices, but a write at them has to wait until `reads` is computed.

    XLA copies an array, and does not write in place, unless it can see that every read comes first.
    """
    total = sum(jnp.sum(leaf, dtype=jnp.float32) for leaf in jax.tree.leaves(reads))
    return jnp.where(total == -jnp.inf, 0, indices)  # never, which XLA cannot know


def apart(function: Callable[[Any], Any], argument: Any, clocks: Int[Array, " events"]) -> Any:
    """`function(argument)`, fused with nothing before or after it.

    On a CPU, XLA would repeat slow work within each of its readers, or fuse in a slice that keeps
    it from being vectorised. It does neither across a branch, and a clock is never negative.
    """
    function = jax.jit(function)  # so that asking for its shapes does not trace it twice
    shapes = jax.eval_shape(function, argument)

    def branched(argument: Any, clocks: Array) -> Any:
        return jax.lax.cond(
            clocks[0] < 0, lambda _: jax.tree.map(jnp.zeros_like, shapes), function, argument
        )

    return jax.lax.platform_dependent(
        argument, clocks, cpu=branched, default=lambda x, _: function(x)
    )
