"""Marginals of P(y) ∝ exp(bᵀy + ½ yᵀJy) over y ∈ {−1, 1}^P, for a symmetric J with zero diagonal.

Both forms return log P(y_p = 1) / P(y_p = −1). E[y_p] is tanh of half of that, but in float32 it
rounds to 1 for every strong peer, and the best of them could not be told.
"""

import jax
import jax.numpy as jnp
from jax.scipy.special import entr
from jaxtyping import Array, Float

from sigmamem_jax.kernels.precision import contract

_STEPS = 60
_DAMPING = 0.3  # stable while J's eigenvalues are above −5.6; G's are above −4


def exact(
    bias: Float[Array, " peers"], coupling: Float[Array, "peers peers"]
) -> Float[Array, " peers"]:
    """By summing over all 2^P configurations."""
    peers = len(bias)
    up = (jnp.arange(2**peers)[:, None] >> jnp.arange(peers)[None, :]) & 1 == 1
    energy = _energy(jnp.where(up, 1, -1).astype(bias.dtype), bias, coupling)
    energy = jnp.broadcast_to(energy[:, None], up.shape)
    return jax.nn.logsumexp(energy, 0, where=up) - jax.nn.logsumexp(energy, 0, where=~up)


def mean_field(
    bias: Float[Array, " peers"], coupling: Float[Array, "peers peers"]
) -> Float[Array, " peers"]:
    """By the fixed points of m = tanh(b + Jm).

    Strong coupling gives two modes, each near the other's negative. One fixed point would put all
    the weight on one of them, so both are found and mixed by their free energies.
    """

    def field(means: Float[Array, "modes peers"]) -> Float[Array, "modes peers"]:
        return bias[None] + contract("mq,qp->mp", means, coupling)

    def settle(means: Float[Array, "modes peers"]) -> Float[Array, "modes peers"]:
        return jax.lax.fori_loop(  # type: ignore[no-any-return]
            0, _STEPS, lambda _, m: m + _DAMPING * (jnp.tanh(field(m)) - m), means
        )

    first = settle(jnp.tanh(bias)[None])
    means = jnp.concatenate([first, settle(-first)])
    inside = means * (1 - 1e-6)  # the entropy's slope is infinite at ±1
    entropy = jnp.sum(entr((1 + inside) / 2) + entr((1 - inside) / 2), axis=1)
    weight = jax.nn.log_softmax(_energy(means, bias, coupling) + entropy)[:, None]
    up, down = (weight + jax.nn.log_sigmoid(sign * 2 * field(means)) for sign in (1, -1))
    return jax.nn.logsumexp(up, axis=0) - jax.nn.logsumexp(down, axis=0)


def _energy(
    spins: Float[Array, "rows peers"],
    bias: Float[Array, " peers"],
    coupling: Float[Array, "peers peers"],
) -> Float[Array, " rows"]:
    return jnp.sum(spins * (bias[None] + contract("nq,qp->np", spins, coupling) / 2), axis=1)
