"""The precision of every matrix product in the package, and of its whole runs."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# Left to the default, float32 products run in TF32 on a GPU and bfloat16 on a TPU.
PRECISION = jax.lax.Precision.HIGHEST


def contract(subscripts: str, *operands: Float[Array, "..."]) -> Float[Array, "..."]:
    """`jnp.einsum` in full float32 on every device."""
    return jnp.einsum(subscripts, *operands, precision=PRECISION)


def in_32_bits(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """With `jax_enable_x64` off for this call, so that a seed draws the same numbers either way."""

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with jax.enable_x64(False):
            return function(*args, **kwargs)

    return call
