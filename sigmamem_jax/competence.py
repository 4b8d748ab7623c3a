"""What each peer is good at: one symmetric matrix a peer, written online.

    score    s_p = φᵀ M_p φ
    write    M_p ← decay · M_p + rate · c_p φφᵀ

φ is the task's unit direction, and c_p the outcome: +1 right, −1 wrong, 0 not observed. Every
function is pure and compiled, and works under `jit`, `vmap` and `grad`.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from sigmamem_jax._base import checks
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.kernels import dispatch, packing, spectral
from sigmamem_jax.kernels.dispatch import Form
from sigmamem_jax.kernels.precision import contract
from sigmamem_jax.kernels.spectral import Spectrum

__all__ = [
    "Competence",
    "Spectrum",
    "init",
    "matrices",
    "read",
    "readouts",
    "rebase",
    "replay",
    "spectrum",
    "write",
]

_MANY_OUTCOMES = 1 << 20  # a pass to check so many would take a tenth of a replay at rank 16


class Competence(NamedTuple):
    """The pool's matrices, each stored once as its upper triangle. See `matrices`."""

    packed: Float[Array, "*batch packed peers"]

    @property
    def peers(self) -> int:
        """How many there are."""
        return self.packed.shape[-1]

    @property
    def rank(self) -> int:
        """The length of a direction."""
        return packing.rank_of(self.packed.shape[-2])


def init(peers: int, rank: int) -> Competence:
    """An empty memory, in float32.

    Args:
        peers: how many the pool has.
        rank: the length of a direction.
    """
    checks.count("peers", peers)
    checks.count("rank", rank)
    return Competence(jnp.zeros((packing.packed_size(rank), peers), jnp.float32))


def read(state: Competence, direction: Float[ArrayLike, " rank"]) -> Float[Array, " peers"]:
    """Each peer's score on one task.

    Args:
        state: the pool's.
        direction: the task's unit vector.
    """
    return _read(state.packed, _directions(state, direction))


def readouts(state: Competence, direction: Float[ArrayLike, " rank"]) -> Float[Array, "peers rank"]:
    """Each peer's M_p φ, the vector that steers a judge.

    Args:
        state: the pool's.
        direction: the task's unit vector.
    """
    return contract("pij,j->pi", matrices(state), _directions(state, direction))


def write(
    state: Competence,
    direction: Float[ArrayLike, " rank"],
    outcomes: Float[ArrayLike, " peers"],
    decay: Float[ArrayLike, ""] = 0.99,
    rate: Float[ArrayLike, ""] = 1.0,
) -> Competence:
    """The state after one event.

    Args:
        state: the pool's.
        direction: the task's unit vector.
        outcomes: for each peer, from −1 (wrong) to 1 (right); 0 is not observed.
        decay: from 0 to 1, applied once an event.
        rate: the weight of a new event.
    """
    event = _directions(state, direction), _outcomes(state, outcomes)
    return Competence(_write(state.packed, *event, *_decay_and_rate(state, decay, rate)))


def replay(
    state: Competence,
    directions: Float[ArrayLike, "events rank"],
    outcomes: Float[ArrayLike, "events peers"],
    decay: Float[ArrayLike, ""] = 0.99,
    rate: Float[ArrayLike, ""] = 1.0,
    *,
    form: Form | None = None,
    chunk_size: int | None = None,
) -> tuple[Competence, Float[Array, "events peers"]]:
    """Read and then write each event in turn. The state passed in stays usable.

    Args:
        state: where to start.
        directions: a unit row for each event.
        outcomes: from −1 (wrong) to 1 (right); 0 is not observed, and the state only decays.
        decay: from 0 to 1, applied once an event.
        rate: the weight of a new event.
        form: "recurrent", "chunked" or "unpacked". All give the same result up to rounding. The
            default is the fastest: on a CPU the fused kernel, and for a short decay a window.
        chunk_size: events a chunk, if the default is not the fastest on your device.

    Returns:
        The final state, and the scores. Row t is read before event t is written.

    Example:
        directions, outcomes = np.eye(4), np.ones((4, 3))  # four events, with three peers right
        state, scores = replay(init(peers=3, rank=4), directions, outcomes, decay=0.9)
    """
    if form not in (None, *dispatch.FORMS):
        raise InputError(f"form is {excerpt(form)}. Choose from {', '.join(dispatch.FORMS)}.")
    if chunk_size is not None:
        checks.count("chunk_size", chunk_size)
    directions = _directions(state, directions, events=None)
    terms = _decay_and_rate(state, decay, rate)
    window = None
    if not (form or chunk_size or isinstance(decay, jax.core.Tracer)):
        window = dispatch.choose_window(float(np.asarray(decay)), len(directions), state.rank)
    outcomes = checks.outcomes(outcomes, values=False, events=len(directions), peers=state.peers)
    traced = isinstance(outcomes, jax.core.Tracer)
    by_kernel = outcomes.size > _MANY_OUTCOMES and not (form or chunk_size or window or traced)
    given = directions, outcomes.astype(state.packed.dtype), *terms
    bound = 1.0 if by_kernel else math.inf
    packed, scores = dispatch.replay(state.packed, *given, form, chunk_size, window, bound)
    if not by_kernel or isinstance(packed, jax.core.Tracer) or np.isnan(packed[0]).any():
        _outcomes(state, outcomes, events=len(directions))
    return Competence(packed), scores


def matrices(state: Competence) -> Float[Array, "peers rank rank"]:
    """Each peer's matrix M, unpacked.

    Args:
        state: the pool's.
    """
    return _unpack(state.packed)


def spectrum(state: Competence, k: int | None = None) -> Spectrum:
    """Each peer's eigenvalues of largest magnitude, with their directions.

    Keep this out of a loss: an eigenvector has no gradient where two eigenvalues are equal.

    Args:
        state: the pool's.
        k: how many for each peer; by default all.
    """
    k = state.rank if k is None else k
    checks.count("k", k, high=state.rank)
    return spectral.of_pool(state.packed, k)


def rebase(state: Competence, transform: Float[ArrayLike, "new_rank rank"]) -> Competence:
    """M ← RMRᵀ: the state as if every past direction φ had been Rφ.

    Args:
        state: the pool's.
        transform: R, which may change the rank.
    """
    checks.shape("transform", transform, new_rank=None, rank=state.rank)
    transform = jnp.asarray(transform, state.packed.dtype)
    return Competence(
        packing.pack(contract("ai,pij,bj->pab", transform, matrices(state), transform))
    )


_read: Callable[..., Array] = jax.jit(dispatch.read)
_write: Callable[..., Array] = jax.jit(dispatch.write)
_unpack: Callable[..., Array] = jax.jit(packing.unpack)


def _directions(state: Competence, values: ArrayLike, **leading: int | None) -> Array:
    array = jnp.asarray(values, state.packed.dtype)
    checks.shape("directions", array, **leading, rank=state.rank)
    if not isinstance(array, jax.core.Tracer):
        host = np.asarray(array)
        lengths = np.sqrt(np.einsum("...r,...r->...", host, host))
        checks.within("the length of directions", lengths, 0, 1.01, ": divide each by its norm")
    return array


def _outcomes(state: Competence, values: ArrayLike, **leading: int | None) -> Array:
    return checks.outcomes(values, True, **leading, peers=state.peers).astype(state.packed.dtype)


def _decay_and_rate(state: Competence, decay: ArrayLike, rate: ArrayLike) -> tuple[Array, Array]:
    checks.shape("decay", decay)
    checks.shape("rate", rate)
    checks.within("decay", decay, 0, 1)
    checks.within("rate", rate, -math.inf, math.inf)
    return jnp.asarray(decay, state.packed.dtype), jnp.asarray(rate, state.packed.dtype)
