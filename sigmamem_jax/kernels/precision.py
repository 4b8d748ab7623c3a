"""The precision of every matrix product in the package, and of its whole runs."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# Left to the default, float32 products run in TF32 on a GPU and bfloat16 on a TPU.
PRECISION = jax.lax.Precision.HIGHEST
SPLIT = jax.lax.DotAlgorithmPreset.BF16_BF16_F32_X3


def contract(subscripts: str, *operands: Float[Array, "..."]) -> Float[Array, "..."]:
    """`jnp.einsum` in full float32 on every device."""
    return jnp.einsum(subscripts, *operands, precision=PRECISION)


def product(
    left: Float[Array, "rows depth"], right: Float[Array, "depth ..."]
) -> Float[Array, "rows ..."]:
    """A large product of matrices, as `dot_general` makes it."""
    dtype = jnp.result_type(left, right)
    return dot_general(left.astype(dtype), right.astype(dtype), (((1,), (0,)), ((), ())))


def dot_general(left: Array, right: Array, dimensions: Any, **options: Any) -> Array:
    """A GPU or a TPU makes this product in three bfloat16 passes, on its matrix units.

    Under `jax.default_matmul_precision("highest")` it is in full float32 there too.
    """
    dot = functools.partial(jax.lax.dot_general, dimension_numbers=dimensions, **options)
    full = functools.partial(dot, precision=PRECISION)
    if not splits() or left.dtype != jnp.float32:
        return full(left, right)
    split = functools.partial(dot, precision=SPLIT)
    return jax.lax.platform_dependent(left, right, cuda=split, tpu=split, default=full)  # type: ignore[no-any-return]


def splits() -> bool:
    """GPUs before compute capability 8 have no bfloat16 products."""
    capability = str(getattr(jax.local_devices()[0], "compute_capability", ""))
    asked = jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]
    return asked not in ("highest", "float32") and not capability.startswith(("5.", "6.", "7."))


def in_32_bits(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """With `jax_enable_x64` off for this call, so that a seed draws the same numbers either way."""

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with jax.enable_x64(False):
            return function(*args, **kwargs)

    return call
