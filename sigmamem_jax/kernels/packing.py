"""Symmetric matrices as columns of D = r(r+1)/2 numbers, with inner products kept.

A column is the upper triangle, row by row, with off-diagonal entries times √2, so that
`pack(A) · pack(B) = tr(AB)` and `pack(M) · outer(φ) = φᵀMφ`. The packed axis comes first, so
packing copies whole rows and every product has the peers or the events innermost.
"""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int


def packed_size(rank: int) -> int:
    return rank * (rank + 1) // 2


def rank_of(size: int) -> int:
    return math.isqrt(2 * size)


def layout(
    rank: int,
) -> tuple[Int[np.ndarray, " packed"], Int[np.ndarray, " packed"], Float[np.ndarray, "packed 1"]]:
    rows, columns = np.triu_indices(rank)
    return rows, columns, np.where(rows == columns, 1, math.sqrt(2)).astype(np.float32)[:, None]


def outer(directions: Float[Array, "events rank"]) -> Float[Array, "packed events"]:
    """φφᵀ for each direction."""
    rows, columns, scale = layout(directions.shape[1])
    return directions.T[rows] * directions.T[columns] * scale


def pack(matrices: Float[Array, "peers rank rank"]) -> Float[Array, "packed peers"]:
    """The symmetric part of each matrix."""
    rows, columns, scale = layout(matrices.shape[1])
    entries = matrices.transpose(1, 2, 0)
    return jnp.multiply(entries[rows, columns] + entries[columns, rows], scale / 2)


def first_row(packed: Float[Array, "packed peers"]) -> Float[Array, "rank peers"]:
    rank = rank_of(len(packed))
    return packed[:rank] / layout(rank)[2][:rank]


def unpack(packed: Float[Array, "packed peers"]) -> Float[Array, "peers rank rank"]:
    return square(packed).transpose(2, 0, 1)


def square(packed: Float[Array, "packed peers"]) -> Float[Array, "rank rank peers"]:
    rank = rank_of(len(packed))
    return (packed / layout(rank)[2])[places(rank)]


def places(rank: int) -> Int[np.ndarray, "rank rank"]:
    """Where each entry of a matrix is in its column."""
    rows, columns, _ = layout(rank)
    found = np.empty((rank, rank), np.int32)
    found[rows, columns] = found[columns, rows] = np.arange(rows.size)
    return found


def times(
    packed: Float[Array, "packed peers"], vectors: Float[Array, "rank columns"]
) -> Float[Array, "rank peers"]:
    """Each matrix times its vector, or all times one, with nothing unpacked."""
    entries = packed / layout(len(vectors))[2]
    terms = (
        entries[row] * vector[None]
        for row, vector in zip(places(len(vectors)), vectors, strict=True)
    )
    return functools.reduce(jnp.add, terms)  # type: ignore[no-any-return]
