"""Inverting and solving small positive definite matrices."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from sigmamem_jax.kernels import packing


def of_packed(packed: Float[Array, "packed peers"]) -> Float[Array, "packed peers"]:
    """By the sweep operator, a symmetric Gauss–Jordan elimination, with peers in the lanes."""
    rank = packing.rank_of(len(packed))
    rows, columns, scale = packing.layout(rank)
    places = jnp.asarray(packing.places(rank))

    def sweep(carry: tuple[Array, Array], k: Array) -> tuple[tuple[Array, Array], None]:
        entries, column = carry
        inverse = 1 / column[k]
        column = jnp.where((jnp.arange(rank) == k)[:, None], -1, column)
        crossed = ((rows == k) | (columns == k))[:, None]
        entries = jnp.where(crossed, 0, entries) - column[rows] * column[columns] * inverse[None]
        return (entries, entries[places[(k + 1) % rank]]), None

    entries = packed / scale
    (entries, _), _ = jax.lax.scan(sweep, (entries, entries[places[0]]), jnp.arange(rank))
    return -entries * scale


def solve(
    matrix: Float[Array, "size size"], vector: Float[Array, " size"]
) -> Float[Array, " size"]:
    """For one positive definite matrix. It calls no library, so it can be part of one kernel."""

    def eliminate(k: Array, rows: Array) -> Array:
        pivot = rows[k] / rows[k, k]
        is_pivot = (jnp.arange(len(rows)) == k)[:, None]
        return jnp.where(is_pivot, pivot[None], rows - rows[:, k, None] * pivot[None])

    # A CPU runs a small loop as one kernel. A GPU would launch several for each of its steps.
    loop = partial(jax.lax.fori_loop, 0, len(vector), eliminate)
    rows = jnp.c_[matrix, vector]
    return jax.lax.platform_dependent(rows, cpu=loop, default=partial(loop, unroll=True))[:, -1]  # type: ignore[no-any-return]
