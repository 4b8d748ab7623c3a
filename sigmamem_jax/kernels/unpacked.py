"""The chunked form on full matrices, for a few peers, where packing costs more than it saves.

Events are the innermost axis of every array here, since there are too few peers to fill a vector.
"""

import functools

import jax.numpy as jnp
from jaxtyping import Array, Float

from sigmamem_jax.kernels import chunks, packing
from sigmamem_jax.kernels.precision import contract

_MAX_UNROLLED_PEERS = 4


def replay(
    state: Float[Array, "packed peers"],
    directions: Float[Array, "events rank"],
    outcomes: Float[Array, "events peers"],
    decay: Float[Array, ""],
    rate: Float[Array, ""],
    chunk_size: int,
) -> tuple[Float[Array, "packed peers"], Float[Array, "events peers"]]:
    rank = directions.shape[1]
    stacked = packing.unpack(state).reshape(-1, rank)
    stacked, scores = chunks.scan(_step, stacked, directions, outcomes, decay, rate, chunk_size)
    return packing.pack(stacked.reshape(-1, rank, rank)), scores


def _step(
    stacked: Float[Array, "rows rank"], chunk: chunks.Chunk
) -> tuple[Float[Array, "rows rank"], Float[Array, "chunk peers"]]:
    directions = chunk.directions.T
    outcomes = chunk.outcomes.T
    (rank, size) = directions.shape
    peers = len(outcomes)
    # One product gives both Mφ and ΦΦᵀ: at these sizes, starting a product is much of its cost.
    products = contract("kr,rc->kc", jnp.concatenate([stacked, chunk.directions]), directions)
    readouts = products[: peers * rank]
    overlaps = products[peers * rank :]
    terms = readouts.reshape(peers, rank, size) * directions[None]
    from_state = functools.reduce(jnp.add, (terms[:, i] for i in range(rank)))
    from_chunk = _thin_product(outcomes, overlaps**2 * chunk.between.T)

    weighted = (outcomes * chunk.until_end[None])[:, None] * directions[None]
    written = contract("kc,cr->kr", weighted.reshape(-1, size), chunk.directions)
    return chunk.across * stacked + written, (chunk.since_start[None] * from_state + from_chunk).T


def _thin_product(
    rows: Float[Array, "peers chunk"], matrix: Float[Array, "chunk chunk"]
) -> Float[Array, "peers chunk"]:
    if len(rows) > _MAX_UNROLLED_PEERS:
        return contract("pj,ji->pi", rows, matrix)
    # XLA compiles a vector-matrix product in line, and calls a library for anything wider.
    return jnp.stack([contract("j,ji->i", row, matrix) for row in rows])
