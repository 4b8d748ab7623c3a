"""The competence rule as matrix products on the packed state: 4·D·P flops an event.

S  = diag(γ^i) Z W + η ((ΦΦᵀ)² ∘ L) c        L_ij = γ^(i−j−1) for i > j, else 0
W' = γ^C W + η Zᵀ diag(γ^(C−1−i)) c
"""

import jax
from jaxtyping import Array, Float

from sigmamem_jax.kernels import chunks, packing
from sigmamem_jax.kernels.precision import contract, product


def replay(
    state: Float[Array, "packed peers"],
    directions: Float[Array, "events rank"],
    outcomes: Float[Array, "events peers"],
    decay: Float[Array, ""],
    rate: Float[Array, ""],
    chunk_size: int,
    unrolled: bool = False,
) -> tuple[Float[Array, "packed peers"], Float[Array, "events peers"]]:
    return chunks.scan(_step, state, directions, outcomes, decay, rate, chunk_size, unrolled)


def _step(
    state: Float[Array, "packed peers"], chunk: chunks.Chunk
) -> tuple[Float[Array, "packed peers"], Float[Array, "chunk peers"]]:
    outers = packing.outer(chunk.directions)
    overlaps = contract("ir,jr->ij", chunk.directions, chunk.directions) ** 2
    from_state = product((outers * chunk.since_start[None]).T, state)
    from_chunk = product(overlaps * chunk.between, chunk.outcomes)
    # The barrier stops XLA folding a transpose into the product, which has no fast CPU kernel.
    weighted = jax.lax.optimization_barrier(outers * chunk.until_end[None])  # type: ignore[no-untyped-call]
    written = product(weighted, chunk.outcomes)
    return chunk.across * state + written, from_state + from_chunk
