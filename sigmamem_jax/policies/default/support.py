"""The support that an answer in free text has from other answers that are like it.

With L the likeness of two different answers, from 0 to 1, it adds two features to a logit:

    Σ L · (the other answer's support)        log(1 + Σ L · (the other's share) / its own share)

Their weights are learned from the labels, by the same steps as the vote's shared weights.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from sigmamem_jax.events.likeness import ITSELF, WITNESSES
from sigmamem_jax.kernels import inverse
from sigmamem_jax.kernels.precision import contract
from sigmamem_jax.policies import choice
from sigmamem_jax.policies.choice import Answers
from sigmamem_jax.policies.default.mixture import FORGETTING

_FIRST = np.array([0.7, 0.2], np.float32)
_RIDGE = 3.0

Features = Float[Array, "2 events answers"]


class LikenessWeights(NamedTuple):
    offsets: Float[Array, " 2"]  # from their first values
    gradient: Float[Array, " 2"]
    squares: Float[Array, "2 2"]


def init() -> LikenessWeights:
    zeros = jnp.zeros(2, jnp.float32)
    return LikenessWeights(zeros, zeros, jnp.zeros((2, 2), jnp.float32))


def features(
    codes: Int[Array, "events peers"],
    answers: Answers,
    support: Float[Array, "events peers"],
    say: Float[Array, "events peers"],
) -> Features:
    """Each peer's `support` and `say` go to the answers that are like its own."""
    digits = (codes[:, :, None] >> 3 * jnp.arange(WITNESSES, dtype=codes.dtype)[None, None]) & 7
    is_witness = (digits == ITSELF) & (answers.places >= 0)[:, :, None]
    likeness = jnp.where(digits == ITSELF, 0, digits).astype(jnp.float32) / (ITSELF - 1)

    def from_others(values: Float[Array, "events peers"]) -> Float[Array, "events answers"]:
        of_witnesses = jnp.where(is_witness, values[:, :, None], 0).sum(axis=1, keepdims=True)
        return choice.of_answer(jnp.sum(likeness * of_witnesses, axis=2), answers.speakers)

    lent = jnp.log1p(from_others(say) / (answers.sums(say) + 1e-4))
    return jnp.stack([from_others(support), lent])


def logits(state: LikenessWeights, features: Features) -> Float[Array, "events answers"]:
    return jnp.sum((state.offsets + _FIRST)[:, None, None] * features, axis=0)


def learn(
    state: LikenessWeights, features: Features, error: Float[Array, "events answers"]
) -> LikenessWeights:
    by_event = jnp.sum(features * error[None], axis=2)
    squares = state.squares + contract("ft,gt->fg", by_event, by_event)
    return LikenessWeights(state.offsets, state.gradient + by_event.sum(axis=1), squares)


def refresh(state: LikenessWeights) -> LikenessWeights:
    step = inverse.solve(state.squares + _RIDGE * jnp.eye(2, dtype=jnp.float32), state.gradient)
    return LikenessWeights(state.offsets + step, jnp.zeros_like(step), FORGETTING * state.squares)
