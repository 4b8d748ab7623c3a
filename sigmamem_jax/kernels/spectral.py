"""Eigen-readouts of a pool of symmetric matrices."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from sigmamem_jax.kernels import packing, tridiagonal
from sigmamem_jax.kernels.precision import contract

# Where the tiled form repays the seconds that it takes to compile.
_LARGE_POOL = 1024
_FEW = 8
_TILED_RANKS = range(16, 129)
_CPU_TILE = 64
_ACCELERATOR_FLOATS = 1 << 27  # in the matrices of one tile, with a few copies of which it works
_PART = 256  # peers in one thread's call


class Spectrum(NamedTuple):
    """What each peer is strong at (positive values) and weak at (negative ones).

    Attributes:
        values: each peer's eigenvalues, signed, largest magnitude first.
        directions: their unit vectors, each with its largest entry positive.
        norm: the largest magnitude.
        effective_rank: the exponential of the entropy of all the magnitudes; 0 for a zero matrix.
        residual: the largest ‖Mv − λv‖, as a fraction of the norm.
    """

    values: Float[Array, "peers k"]
    directions: Float[Array, "peers k rank"]
    norm: Float[Array, " peers"]
    effective_rank: Float[Array, " peers"]
    residual: Float[Array, " peers"]


def of_pool(packed: Float[Array, "packed peers"], k: int) -> Spectrum:
    rank = packing.rank_of(len(packed))
    peers = packed.shape[1]
    if peers >= _LARGE_POOL and k <= _FEW and rank in _TILED_RANKS:
        on_one_cpu = not isinstance(packed, jax.core.Tracer) and _on_one_cpu(packed)
        return _in_threads(packed, k) if on_one_cpu else tiled(packed, k)
    return spectrum(_unpack(packed), k)  # type: ignore[no-any-return]


def _on_one_cpu(packed: Float[Array, "packed peers"]) -> bool:
    return [device.platform for device in packed.devices()] == ["cpu"]


def _in_threads(packed: Float[Array, "packed peers"], k: int) -> Spectrum:
    """A tile's steps are too small for XLA to share among cores, so each core takes its own."""
    host = np.asarray(packed)
    host = np.pad(host, ((0, 0), (0, -host.shape[1] % _PART)))
    parts = np.split(host, host.shape[1] // _PART, axis=1)
    program = _for_a_part(len(host), host.dtype, k, *packed.devices())
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        found = list(pool.map(lambda part: jax.device_get(program(part)), parts))
    return jax.tree.map(lambda *all: jnp.asarray(np.concatenate(all)[: packed.shape[1]]), *found)  # type: ignore[no-any-return]


@cache
def _for_a_part(size: int, dtype: Any, k: int, device: Any) -> Any:
    part = jax.device_put(np.zeros((size, _PART), dtype), device)
    options: Any = {"xla_cpu_prefer_vector_width": 512}
    tiles = partial(by_tiles, k=k, size=_CPU_TILE, unroll=False)
    return jax.jit(tiles).lower(part).compile(options)


@partial(jax.jit, static_argnames="k")
def spectrum(matrices: Float[Array, "peers rank rank"], k: int) -> Spectrum:
    """By the library's `eigh`."""
    with jax.default_matmul_precision("highest"):  # a TPU's eigh is made of matrix products
        values, vectors = jnp.linalg.eigh(matrices, symmetrize_input=False)
    top, order = _largest(values, k)
    directions = jnp.take_along_axis(vectors.swapaxes(1, 2), order[:, :, None], axis=1)
    return _readout(values, top, directions, contract("pki,pij->pkj", directions, matrices))


@partial(jax.jit, static_argnames="k")
def tiled(packed: Float[Array, "packed peers"], k: int) -> Spectrum:
    """By `tridiagonal`. A CPU takes as many peers at a time as stay in its cache."""
    on_cpu = partial(by_tiles, k=k, size=_CPU_TILE, unroll=False)
    most = _ACCELERATOR_FLOATS // packing.rank_of(len(packed)) ** 2
    elsewhere = partial(by_tiles, k=k, size=most, unroll=True)
    return jax.lax.platform_dependent(packed, cpu=on_cpu, default=elsewhere)  # type: ignore[no-any-return]


def by_tiles(packed: Float[Array, "packed peers"], k: int, size: int, unroll: bool) -> Spectrum:
    """`unroll` writes out the loops over rows, so that a GPU needs no launch for each row."""
    peers = packed.shape[1]
    size = min(peers, size)
    padded = jnp.pad(packed, ((0, 0), (0, -peers % size)))
    tiles = jax.lax.map(
        lambda first: _tile(jax.lax.dynamic_slice_in_dim(padded, first, size, axis=1), k, unroll),
        jnp.arange(0, peers, size),
    )
    return Spectrum(*(part.reshape(-1, *part.shape[2:])[:peers] for part in tiles))


def _tile(packed: Float[Array, "packed peers"], k: int, unroll: bool) -> Spectrum:
    scale = jnp.abs(packed).max(axis=0)
    matrices = packing.square(packed / jnp.where(scale > 0, scale, 1)[None])
    form = tridiagonal.reduce(matrices)
    values = tridiagonal.eigenvalues(form, unroll).T
    # Magnitudes are largest at the two ends, so only those need sorting.
    top, _ = _largest(jnp.concatenate([values[:, :k], values[:, -k:]], axis=1), k)
    vectors = tridiagonal.eigenvectors(form, top.T, unroll).swapaxes(0, 1)
    images = jax.lax.map(partial(tridiagonal.times, matrices), vectors)
    found = _readout(values, top, vectors.transpose(2, 0, 1), images.transpose(2, 0, 1))
    return found._replace(values=found.values * scale[:, None], norm=found.norm * scale)


def _largest(
    values: Float[Array, "peers rank"], k: int
) -> tuple[Float[Array, "peers k"], Int[Array, "peers k"]]:
    _, order = jax.lax.top_k(jnp.abs(values), k)
    return jnp.take_along_axis(values, order, axis=1), order


def _readout(
    values: Float[Array, "peers rank"],
    top: Float[Array, "peers k"],
    directions: Float[Array, "peers k rank"],
    images: Float[Array, "peers k rank"],
) -> Spectrum:
    norm = jnp.abs(top[:, 0])
    errors = (images - top[:, :, None] * directions) / jnp.where(norm > 0, norm, 1)[:, None, None]
    largest = jnp.take_along_axis(directions, jnp.abs(directions).argmax(2, keepdims=True), axis=2)
    return Spectrum(
        values=top,
        directions=directions * jnp.sign(largest),
        norm=norm,
        effective_rank=_effective_rank(jnp.abs(values)),
        residual=jnp.sqrt(jnp.sum(errors**2, axis=2).max(axis=1)),
    )


_unpack = jax.jit(packing.unpack)


def _effective_rank(magnitudes: Float[Array, "peers rank"]) -> Float[Array, " peers"]:
    total = magnitudes.sum(axis=1)
    shares = magnitudes / jnp.where(total > 0, total, 1)[:, None]
    entropy = -jnp.sum(shares * jnp.log(jnp.where(shares > 0, shares, 1)), axis=1)
    return jnp.where(total > 0, jnp.exp(entropy), 0)
