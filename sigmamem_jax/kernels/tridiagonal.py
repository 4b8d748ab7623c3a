"""All eigenvalues and a few eigenvectors of many small symmetric matrices at once.

It is LAPACK's method (Householder, bisection, inverse iteration), but with the peers innermost, so
that vector instructions run across matrices too small to fill them. Nothing waits to converge, so
close eigenvalues cost no accuracy. Entries should be at most about 1.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

_STAGE = 16  # reflections between two trims of the matrix, each of which compiles anew
_BISECTIONS = 22
_SMALLEST_PIVOT = 1e-7
_OFFSET = 2e-6  # of the norm: a shift this far off treats equal eigenvalues alike
_ITERATIONS = 3


class Tridiagonal(NamedTuple):
    diagonal: Float[Array, "rank peers"]
    beside: Float[Array, "rank peers"]  # entry i joins rows i and i + 1; the last is 0
    reflectors: Float[Array, "rank rank peers"]  # v of each I − vvᵀ


class _Reflection(NamedTuple):
    diagonal: Float[Array, " peers"]
    beside: Float[Array, " peers"]
    reflector: Float[Array, "rank peers"]


def reduce(matrices: Float[Array, "rank rank peers"]) -> Tridiagonal:
    rank = len(matrices)
    stages = []
    zero = jnp.zeros_like(matrices[0])
    carry = matrices, zero, zero, _reflection(matrices[0], jnp.int32(0))
    for done in range(0, rank, _STAGE):
        steps = min(_STAGE, rank - done)
        (matrices, v, w, coming), made = jax.lax.scan(_reflect, carry, jnp.arange(steps))
        stages.append(made._replace(reflector=jnp.pad(made.reflector, ((0, 0), (done, 0), (0, 0)))))
        coming = coming._replace(reflector=coming.reflector[steps:])
        carry = matrices[steps:, steps:], v[steps:], w[steps:], coming
    return Tridiagonal(*(jnp.concatenate(parts) for parts in zip(*stages, strict=True)))


def eigenvalues(form: Tridiagonal, unroll: bool) -> Float[Array, "rank peers"]:
    """In rising order. The negative pivots of T − x count the eigenvalues below x."""
    radius = jnp.max(jnp.abs(form.diagonal) + jnp.abs(form.beside) + jnp.abs(_before(form)), axis=0)
    wanted = jnp.arange(len(form.diagonal), dtype=radius.dtype)[:, None]

    def halve(middle: Array, step: Array) -> tuple[Array, None]:
        def count(carry: tuple[Array, Array], row: tuple[Array, Array]) -> tuple[Any, None]:
            pivot = _pivot(carry[0], middle, *row)
            return (pivot, carry[1] + jnp.where(pivot < 0, 1.0, 0.0)), None

        start = (jnp.ones_like(middle), jnp.zeros_like(middle))
        rows = (form.diagonal, _before(form))
        (_, below), _ = jax.lax.scan(count, start, rows, unroll=unroll)
        return middle + jnp.where(below > wanted, -step, step) * radius[None], None

    steps = 0.5 ** jnp.arange(1, _BISECTIONS + 1, dtype=radius.dtype)
    return jax.lax.scan(halve, jnp.zeros_like(form.diagonal), steps)[0]


def eigenvectors(
    form: Tridiagonal, values: Float[Array, "k peers"], unroll: bool
) -> Float[Array, "rank k peers"]:
    """Of the original matrices, for these eigenvalues, largest magnitude first."""
    shifts = values + _OFFSET * jnp.abs(values[:1])
    _, pivots = jax.lax.scan(
        lambda last, row: (_pivot(last, shifts, *row),) * 2,
        jnp.ones_like(shifts),
        (form.diagonal, _before(form)),
        unroll=unroll,
    )
    ratios = form.beside[:, None] / pivots

    def eliminate(carried: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        return row[1] * (row[0] - carried), row[0] - carried

    def substitute(below: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        return (row[0] - row[1] * below,) * 2

    def iterate(vectors: Array, _: None) -> tuple[Array, None]:
        zero = jnp.zeros_like(shifts)
        down = jax.lax.scan(eliminate, zero, (vectors, ratios), unroll=unroll)[1]
        up = jax.lax.scan(substitute, zero, (down / pivots, ratios), reverse=True, unroll=unroll)[1]
        return _orthonormal(up), None

    start = np.random.default_rng(0).standard_normal((*pivots.shape[:2], 1), np.float32)
    vectors, _ = jax.lax.scan(iterate, jnp.broadcast_to(start, pivots.shape), length=_ITERATIONS)

    # As in `_reflect`, each step leaves its subtraction to the next.
    def reflect(carry: tuple[Array, Array, Array], v: Array) -> tuple[Any, None]:
        vectors = carry[0] - carry[1][:, None] * carry[2][None]
        return (vectors, v, times(vectors, v)), None

    nothing = jnp.zeros_like(form.diagonal), jnp.zeros_like(shifts)
    carry, _ = jax.lax.scan(reflect, (vectors, *nothing), form.reflectors, reverse=True)
    return reflect(carry, nothing[0])[0][0]  # type: ignore[no-any-return]


def times(
    matrices: Float[Array, "rank columns peers"], vectors: Float[Array, "rank peers"]
) -> Float[Array, "columns peers"]:
    # Written out, which is five times as fast on a CPU as a reduction over the first axis.
    return functools.reduce(jnp.add, (matrices[i] * vectors[i][None] for i in range(len(vectors))))


def _reflect(carry: Any, step: Int[Array, ""]) -> tuple[Any, _Reflection]:
    """A ← A − vwᵀ − wvᵀ. That is left to the next step, or XLA would compute v for each entry."""
    matrices, v, w, now = carry
    matrices = matrices - v[:, None] * w[None] - w[:, None] * v[None]
    v = now.reflector
    # v·v should be 2. It is not where the row is all rounding error, which XLA may compute twice.
    squares = _dot(v, v)[None]
    factor = jnp.where(squares > 0, 2 / squares, 0)
    w = factor * times(matrices, v)
    w -= v * (factor * _dot(v, w)[None] / 2)
    row = matrices[step + 1] - v[step + 1][None] * w - w[step + 1][None] * v
    return (matrices, v, w, _reflection(row, step + 1)), now._replace(
        reflector=v * jnp.sqrt(factor)
    )


def _reflection(row: Float[Array, "rank peers"], step: Int[Array, ""]) -> _Reflection:
    """The one that clears row `step`, beyond the entry beside its diagonal."""
    places = jnp.arange(len(row))[:, None]
    rest = jnp.where(places > step, row, 0)
    first = jnp.sum(rest, axis=0, where=places == step + 1)
    length = jnp.sqrt(_dot(rest, rest))
    beside = jnp.where(first < 0, length, -length)
    size = length * (length + jnp.abs(first))
    scale = jnp.where(size > 1e-20, jax.lax.rsqrt(size), 0)
    v = jnp.where(places == step + 1, rest - beside[None], rest) * scale[None]
    return _Reflection(row[step], beside, v)


def _before(form: Tridiagonal) -> Float[Array, "rank peers"]:
    return jnp.roll(form.beside, 1, axis=0)


def _pivot(
    last: Float[Array, "k peers"],
    shifts: Float[Array, "k peers"],
    diagonal: Float[Array, " peers"],
    before: Float[Array, " peers"],
) -> Float[Array, "k peers"]:
    pivot = diagonal[None] - shifts - before[None] ** 2 / last
    return jnp.where(jnp.abs(pivot) < _SMALLEST_PIVOT, -_SMALLEST_PIVOT, pivot)


def _orthonormal(vectors: Float[Array, "rank k peers"]) -> Float[Array, "rank k peers"]:
    done: list[Array] = []
    for vector in jnp.unstack(vectors, axis=1):
        for earlier in done:
            vector -= earlier * _dot(earlier, vector)[None]
        done.append(vector * jax.lax.rsqrt(_dot(vector, vector))[None])
    return jnp.stack(done, axis=1)


def _dot(first: Float[Array, "rank ..."], second: Float[Array, "rank ..."]) -> Float[Array, "..."]:
    """Along the first axis."""
    return jnp.sum(first * second, axis=0)
