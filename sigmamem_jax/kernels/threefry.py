"""`jax.random.uniform`, bit for bit. On a CPU, JAX's own runs its rounds as a loop over arrays in
memory. Written out, they fuse into one pass.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA
_FEW = 1024  # below this, the longer compilation is not repaid


def uniform(key: PRNGKeyArray, count: int) -> Float[Array, " count"]:
    if count < _FEW or not jax.config.jax_threefry_partitionable:  # type: ignore[attr-defined]
        return jax.random.uniform(key, (count,), jnp.float32)
    first, second = jax.random.key_data(key)
    keys = first, second, first ^ second ^ jnp.uint32(_PARITY)
    x = first
    y = jnp.arange(count, dtype=jnp.uint32) + second
    for group in range(1, 6):
        for bits in _ROTATIONS[(group - 1) % 2]:
            x = x + y
            y = ((y << bits) | (y >> (32 - bits))) ^ x
        x = x + keys[group % 3]
        y = y + keys[(group + 1) % 3] + group
    return ((x ^ y) >> 9).astype(jnp.int32).astype(jnp.float32) * 2.0**-23  # type: ignore[no-any-return]
