"""The precision of every matrix product in the package."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

# Left to the default, float32 products run in TF32 on a GPU and bfloat16 on a TPU.
PRECISION = jax.lax.Precision.HIGHEST


def contract(subscripts: str, *operands: Float[Array, "..."]) -> Float[Array, "..."]:
    """`jnp.einsum` in full float32 on every device."""
    return jnp.einsum(subscripts, *operands, precision=PRECISION)
