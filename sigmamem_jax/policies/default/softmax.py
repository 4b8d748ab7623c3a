"""A softmax over an event's distinct answers and "none of these", and the steps that train it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from sigmamem_jax._base.captured import Scalar
from sigmamem_jax.kernels.precision import contract
from sigmamem_jax.policies import choice
from sigmamem_jax.policies.choice import Answers
from sigmamem_jax.policies.rule import PERIOD

KINDS = 4096
SLOW_DECAY = 0.9998
SHARPNESS = 3.0  # a peer's say in an answer's share is its odds of being right, to this power
PEER_INERTIA = 100.0  # AdaGrad's first sum of squares: short records move a weight little


class Adagrad(NamedTuple):
    weights: Float[Array, "rows columns"]
    gradient: Float[Array, "rows columns"]  # gathered in this period
    squares: Float[Array, " rows"]  # one a row, so that a change of basis leaves it valid


def with_none(
    logits: Float[Array, "events answers"], counted: Bool[Array, "events answers"]
) -> Float[Array, "events answers"]:
    """Return the softmax over the counted answers and one more, whose logit is 0."""
    last = ((0, 0), (0, 1))
    counted = jnp.pad(counted, last, constant_values=True)
    return jax.nn.softmax(jnp.pad(logits, last), where=counted)[:, :-1]


def error(
    logits: Float[Array, "events answers"], answers: Answers, labels: Float[Array, "events peers"]
) -> Float[Array, "events answers"]:
    """Return the log-likelihood's gradient in the logits, which is 0 on an ungraded event.

    Credit that no graded answer earned belongs to the answers not graded, or to none.
    """
    known = ~jnp.isnan(labels)
    speakers = answers.speakers >= 0
    graded = answers.sums(known.astype(logits.dtype))
    credit = answers.sums(jnp.where(known, labels, 0)) / jnp.maximum(graded, 1)
    credit /= jnp.maximum(credit.sum(axis=1, keepdims=True), 1)
    rest = 1 - credit.sum(axis=1, keepdims=True)
    target = credit + rest * with_none(logits, speakers & (graded == 0))
    return target - with_none(logits, speakers)


def adagrad(rows: int, columns: int) -> Adagrad:
    zeros = jnp.zeros((rows, columns), jnp.float32)
    return Adagrad(zeros, zeros, zeros[:, 0])


def by_kind(
    state: Adagrad, errors: Float[Array, "events answers"], kinds: Int[Array, "events answers"]
) -> Adagrad:
    """Gather these gradients for the kinds of answer."""
    first, second = (
        choice.sums_by(x.reshape(1, -1), kinds.reshape(1, -1), KINDS) for x in (errors, errors**2)
    )
    return state._replace(gradient=state.gradient + first.T, squares=state.squares + second[0])


def descend(state: Adagrad, rate: Scalar, inertia: Scalar) -> Adagrad:
    step = rate * jax.lax.rsqrt(inertia + state.squares)[:, None] * state.gradient
    return Adagrad(state.weights + step, jnp.zeros_like(step), SLOW_DECAY**PERIOD * state.squares)


def inputs(directions: Float[Array, "events rank"]) -> Float[Array, "events anchored"]:
    """Return what each peer's own weight is linear in: a constant, and the direction."""
    return jnp.pad(directions, ((0, 0), (1, 0)), constant_values=0.7)


def rebased(peers: Adagrad, transform: Float[Array, "rank rank"]) -> Adagrad:
    slopes = contract("ab,pb->pa", transform, peers.weights[:, 1:])
    return peers._replace(weights=peers.weights.at[:, 1:].set(slopes))
