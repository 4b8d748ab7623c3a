"""Sums over each event's peers, made in as few passes as the device allows."""

import itertools
from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from sigmamem_jax.kernels import fused, packing
from sigmamem_jax.kernels.precision import contract

_FEW_PEERS = 256

Terms = Sequence[Float[Array, "events peers"]]
Moments = tuple[Float[Array, "events terms terms"], Float[Array, "events terms"]]


def totals(terms: Terms) -> list[Float[Array, " events"]]:
    """Sum each term. A GPU does that in one reduction, which a CPU would not vectorise."""
    if terms[0].shape[1] <= _FEW_PEERS:
        return _one_by_one(list(terms))
    return jax.lax.platform_dependent(list(terms), cpu=_one_by_one, default=together)  # type: ignore[no-any-return]


@jax.custom_jvp
def together(terms: Terms) -> list[Float[Array, " events"]]:
    zeros = [jnp.zeros((), term.dtype) for term in terms]
    return jax.lax.reduce(list(terms), zeros, partial(jax.tree.map, jnp.add), (1,))  # type: ignore[no-any-return]


together.defjvp(lambda terms, tangents: (together(*terms), _one_by_one(*tangents)))


def _one_by_one(terms: Terms) -> list[Float[Array, " events"]]:
    return [term.sum(axis=1) for term in terms]


def of(
    signals: Terms,
    centres: Float[Array, "events signals"],
    weights: Float[Array, "events peers"],
    target: Float[Array, "events peers"],
) -> Moments:
    """Return Σ w xxᵀ and Σ y x, where x is the signals less their centres, and then 1."""
    arrays = weights, target, centres, *signals
    if weights.shape[1] <= _FEW_PEERS:
        return _by_products(*arrays)
    # A single event's sums are too short for a call of the kernel to pay.
    instructions = len(weights) > 1 and weights.dtype == jnp.float32 and fused.usable()
    if not instructions:
        return _by_totals(*arrays)
    return fused.or_xla(partial(fused.moments, instructions=instructions), _by_totals, *arrays)  # type: ignore[no-any-return]


def _by_products(weights: Array, target: Array, centres: Array, *signals: Array) -> Moments:
    x = jnp.stack(_terms(signals, centres), axis=1)
    return contract("tfp,tgp->tfg", x * weights[:, None], x), contract("tfp,tp->tf", x, target)


def _by_totals(weights: Array, target: Array, centres: Array, *signals: Array) -> Moments:
    """For a large pool, where stacking the terms would take longer than summing them."""
    terms = _terms(signals, centres)
    pairs = itertools.combinations_with_replacement(range(len(terms)), 2)
    products = [terms[i] * terms[j] * weights for i, j in pairs]
    sums = jnp.stack(totals([*products, *(term * target for term in terms)]), axis=1)
    return sums[:, packing.places(len(terms))], sums[:, len(products) :]


def _terms(signals: Terms, centres: Float[Array, "events signals"]) -> Terms:
    centred = [signal - centres[:, i, None] for i, signal in enumerate(signals)]
    return [*centred, jnp.ones_like(signals[0])]
