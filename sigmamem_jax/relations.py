"""Which peers are right and wrong together, and choosing among peers with that in mind.

    write     G ← decay · G + rate · qqᵀ,  q = c − mean(c) over the observed peers, 0 for the rest
    select    argmax E[y_p] under P(y) ∝ exp(bᵀy + ½ w yᵀGy),  y ∈ {−1, 1}^P

G's diagonal is ignored. Every function is pure, and works under `jit`, `vmap` and `grad`.
"""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from sigmamem_jax._base import checks
from sigmamem_jax.errors import InputError
from sigmamem_jax.kernels import chunks, ising
from sigmamem_jax.kernels.precision import contract

__all__ = ["Relations", "Selection", "init", "replay", "select", "write"]

MAX_PEERS = 8192
MAX_EXACT_PEERS = 12


class Relations(NamedTuple):
    """Which peers are right and wrong together. `select` uses it to weigh a judge's scores.

    Attributes:
        matrix: the paper's G, a decayed sum of qqᵀ, where q is an event's outcomes less their mean.
    """

    matrix: Float[Array, "peers peers"]


class Selection(NamedTuple):
    """What `select` chose.

    Attributes:
        peer: its index; −1 if none is available.
        expectations: for each peer, from −1 (surely wrong, or not available) to 1.
    """

    peer: Int[Array, ""]
    expectations: Float[Array, " peers"]


def init(peers: int) -> Relations:
    """An empty state.

    Args:
        peers: how many the pool has, up to 8,192.
    """
    checks.count("peers", peers)
    if peers > MAX_PEERS:
        raise InputError(
            f"the relations of {peers:,} peers would take {4e-9 * peers**2:.1f} GB, and the limit "
            f"is {MAX_PEERS:,} peers. Select among a shortlist, or route or vote, which need no G."
        )
    return Relations(jnp.zeros((peers, peers), jnp.float32))


def write(
    state: Relations,
    outcomes: Float[ArrayLike, " peers"],
    decay: Float[ArrayLike, ""] = 0.9,
    rate: Float[ArrayLike, ""] = 0.1,
) -> Relations:
    """The state after one event.

    Args:
        state: the pool's.
        outcomes: for each peer, from −1 (wrong) to 1 (right); 0 is not observed.
        decay: from 0 to 1, applied once an event.
        rate: the weight of a new event.
    """
    return replay(state, jnp.asarray(outcomes)[None], decay, rate)


def replay(
    state: Relations,
    outcomes: Float[ArrayLike, "events peers"],
    decay: Float[ArrayLike, ""] = 0.9,
    rate: Float[ArrayLike, ""] = 0.1,
) -> Relations:
    """The state after these events, in one matrix product.

    Args:
        state: the pool's.
        outcomes: a row for each event, as `write` takes one.
        decay: from 0 to 1, applied once an event.
        rate: the weight of a new event.
    """
    checked = checks.outcomes(outcomes, events=None, peers=len(state.matrix))
    outcomes = checked.astype(state.matrix.dtype)
    checks.within("decay", decay, 0, 1)
    checks.within("rate", rate, -math.inf, math.inf)
    return Relations(_replay(state.matrix, outcomes, jnp.asarray(decay, outcomes.dtype), rate))


def select(
    state: Relations,
    utilities: Float[ArrayLike, " peers"],
    available: Bool[ArrayLike, " peers"] | None = None,
    *,
    scale: Float[ArrayLike, ""] = 0.5,
    weight: Float[ArrayLike, ""] = 1.0,
    exact: bool | None = None,
) -> Selection:
    """Choose a peer from a judge's utilities, allowing for who errs with whom.

    Outcomes y have the probability exp(bᵀy + ½ w yᵀGy), and the peer with the top E[y] is chosen.

    Args:
        state: the pool's.
        utilities: the judge's score for each peer.
        available: which may be chosen; by default all.
        scale: b is this times the z-scores of the utilities.
        weight: w.
        exact: enumerate every y, or use mean field. By default, up to 12 peers are enumerated.

    Example:
        state = replay(init(3), np.tile([1, 1, -1], (20, 1)))
        print(select(state, utilities=np.array([0.9, 0.8, 1.0])).peer)
    """
    peers = len(state.matrix)
    utilities = jnp.asarray(utilities, state.matrix.dtype)
    available = jnp.ones(peers, bool) if available is None else jnp.asarray(available, bool)
    checks.shape("utilities", utilities, peers=peers)
    checks.shape("available", available, peers=peers)
    utilities = jnp.where(available, utilities, 0)
    checks.within("utilities", utilities, -math.inf, math.inf)
    checks.within("the number of peers available", available.sum(), 1, peers)
    if exact and peers > 20:
        raise InputError(f"{peers} peers are too many to enumerate (20 at most). Use exact=False.")
    exact = peers <= MAX_EXACT_PEERS if exact is None else exact
    return Selection(*_select(state.matrix, utilities, available, scale, weight, exact))


@jax.jit
def _replay(
    matrix: Float[Array, "peers peers"],
    outcomes: Float[Array, "events peers"],
    decay: Float[Array, ""],
    rate: Float[Array, ""],
) -> Float[Array, "peers peers"]:
    centred = _centre(outcomes, outcomes != 0)
    powers = chunks.decay_powers(decay, len(outcomes))
    weights = rate * powers[:-1][::-1]
    written = contract("tp,tq->pq", centred * weights[:, None], centred)
    return powers[-1] * matrix + (written + written.T) / 2


@partial(jax.jit, static_argnames="exact")
def _select(
    matrix: Float[Array, "peers peers"],
    utilities: Float[Array, " peers"],
    available: Bool[Array, " peers"],
    scale: Float[Array, ""],
    weight: Float[Array, ""],
    exact: bool,
) -> tuple[Int[Array, ""], Float[Array, " peers"]]:
    # Shifting first makes equal utilities exactly 0, where their mean would leave rounding noise.
    centred = _centre(utilities - utilities[available.argmax()], available)
    variance = jnp.sum(centred**2) / jnp.maximum(available.sum(), 1).astype(centred.dtype)
    bias = scale * centred * jax.lax.rsqrt(jnp.where(variance > 0, variance, 1))
    linked = available[:, None] & available[None, :] & ~jnp.eye(len(matrix), dtype=bool)
    marginals = ising.exact if exact else ising.mean_field
    log_odds = jnp.where(
        available, marginals(bias, jnp.where(linked, weight * matrix, 0)), -jnp.inf
    )
    # Tightly coupled peers move as one, and their odds tie within rounding: the judge decides.
    top = available & jnp.isclose(log_odds, log_odds.max(), rtol=1e-6, atol=1e-6)
    peer = jnp.where(top, bias, -jnp.inf).argmax()
    return jnp.where(available.any(), peer, -1), jnp.tanh(log_odds / 2)


def _centre(
    values: Float[Array, "*events peers"], counted: Bool[Array, "*events peers"]
) -> Float[Array, "*events peers"]:
    count = jnp.maximum(counted.sum(-1, keepdims=True), 1).astype(values.dtype)
    return jnp.where(counted, values - values.sum(-1, keepdims=True, where=counted) / count, 0)
