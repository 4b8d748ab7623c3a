"""Making a tiny compiled call cheap. At a few dozen peers, overhead is nearly all of its time."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata
from jaxtyping import Array, PyTree

Bundle = tuple[Array, ...]

_SMALL_LEAF = 1 << 15  # numbers; copying so many costs about as much as one more argument
# The attributes below are XLA's own and not promised, so they are used only where they are tested.
_TESTED_JAX = ((0, 10), (0, 12))


def bundle(tree: PyTree, library: Any = jnp) -> Bundle:
    """Return the small leaves end to end in one float32 array, and then the large ones."""
    leaves = [library.asarray(leaf) for leaf in jax.tree.leaves(tree)]
    small = [leaf.ravel().astype(jnp.float32) for leaf in leaves if leaf.size <= _SMALL_LEAF]
    return library.concatenate(small), *(leaf for leaf in leaves if leaf.size > _SMALL_LEAF)


def unbundle(arrays: Bundle, template: PyTree) -> Any:
    large = iter(arrays[1:])
    end = 0

    def leaf(like: jax.ShapeDtypeStruct) -> Array:
        nonlocal end
        size = math.prod(like.shape)
        if size > _SMALL_LEAF:
            return next(large)
        end += size
        return arrays[0][end - size : end].reshape(like.shape).astype(like.dtype)

    return jax.tree.map(leaf, template)


def as_one_kernel(function: Callable[..., Any], donated: int) -> Callable[..., Any]:
    """`jax.jit`, but on a CPU as one kernel, and not as 80 that are handed among threads."""
    version = jax.__version_info__[:2]
    if jax.default_backend() != "cpu" or not _TESTED_JAX[0] <= version <= _TESTED_JAX[1]:
        return jax.jit(function, donate_argnums=donated)

    def marked(*arguments: Any) -> Any:
        outputs = jax.jit(function)(*arguments)
        return set_xla_metadata(outputs, xla_cpu_small_call="true", inlineable="false")  # type: ignore[no-untyped-call]

    # One kernel cannot call out to a library.
    options = {"xla_cpu_experimental_ynn_fusion_type": "", "xla_cpu_multi_thread_eigen": False}
    return jax.jit(marked, donate_argnums=donated, compiler_options=options)
