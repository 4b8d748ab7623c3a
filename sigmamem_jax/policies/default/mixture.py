"""A small online logistic regression, shared by all peers, that learns how to weigh signals.

    log-odds = own · (signals − means) + shared · means + constant

The means are over the peers that are present, so they tell how easy the task is, and that is
weighed apart from how one peer differs from the rest. Labels are gathered into a quadratic
approximation of the log loss. The weights move to its minimum once a period, in `refresh`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from sigmamem_jax.kernels import inverse, moments
from sigmamem_jax.policies.feedback import Feedback
from sigmamem_jax.policies.rule import PERIOD

DECAY = 0.9995  # applied once for each event
FORGETTING = DECAY**PERIOD
_MIN_VARIANCE = 0.02  # bounds the step that one surprising label can cause
_MIN_RELATIVE_RIDGE = 1e-5  # keeps float32 solving well when features coincide in a huge pool

Signals = Sequence[Float[Array, "events peers"]]


class Mixture(NamedTuple):
    """The loss so far is about wᵀ · curvature · w / 2 − moment · w."""

    weights: Float[Array, " features"]  # own, shared, and the constant
    curvature: Float[Array, "features features"]
    moment: Float[Array, " features"]


class Mixed(NamedTuple):
    """A prediction, with the features that `learn` needs to correct it."""

    log_odds: Float[Array, "events peers"]
    signals: Signals
    means: Float[Array, "events signals"]


def init(prior: Float[Array, " signals"]) -> Mixture:
    weights = _prior_weights(prior)
    return Mixture(weights, jnp.zeros(weights.shape * 2, weights.dtype), jnp.zeros_like(weights))


def predict(state: Mixture, signals: Signals, present: Bool[Array, "events peers"]) -> Mixed:
    counted = present.astype(jnp.float32)
    count, *totals = moments.totals([counted, *(signal * counted for signal in signals)])
    means = jnp.stack(totals, axis=1) / jnp.maximum(count, 1)[:, None]
    own = state.weights[: len(signals)]
    shared = state.weights[len(signals) : -1]
    log_odds = jnp.sum((shared - own)[None] * means, axis=1, keepdims=True) + state.weights[-1]
    for i, signal in enumerate(signals):
        log_odds = log_odds + own[i] * signal
    return Mixed(log_odds, signals, means)


def learn(state: Mixture, feedback: Feedback, mixed: Mixed) -> Mixture:
    """Expand each label's log loss around its prediction p, whose log-odds are z.

    For features x, curvature += v x xᵀ and moment += (v z + label − p) x, with v = p (1 − p).
    """
    weights = feedback.of_graded(feedback.weights) * (DECAY**feedback.age)[:, None]
    log_odds = feedback.of_graded(mixed.log_odds)
    predicted = jax.nn.sigmoid(log_odds)
    variance = jnp.maximum(predicted * (1 - predicted), _MIN_VARIANCE)
    target = variance * log_odds + feedback.of_graded(feedback.credit) - predicted
    signals = [feedback.of_graded(signal) for signal in mixed.signals]
    seconds, firsts = moments.of(signals, mixed.means, weights * variance, weights * target)

    # The means are the same for all peers, so their sums are the constant's, times the means.
    count = len(signals)
    terms = np.minimum(np.arange(len(state.weights)), count)
    scales = jnp.pad(mixed.means, ((0, 0), (count, 1)), constant_values=1)
    curvature = seconds[:, terms[:, None], terms] * scales[:, :, None] * scales[:, None]
    moment = firsts[:, terms] * scales
    return Mixture(state.weights, state.curvature + curvature.sum(0), state.moment + moment.sum(0))


def refresh(state: Mixture, prior: Float[Array, " signals"], strength: ArrayLike) -> Mixture:
    """Take one Newton step, with a ridge of this strength toward the prior weights."""
    ridge = strength + _MIN_RELATIVE_RIDGE * jnp.diag(state.curvature)
    weights = inverse.solve(
        state.curvature + jnp.diag(ridge), state.moment + ridge * _prior_weights(prior)
    )
    return Mixture(weights, FORGETTING * state.curvature, FORGETTING * state.moment)


def _prior_weights(prior: Float[Array, " signals"]) -> Float[Array, " features"]:
    return jnp.concatenate([prior, prior, jnp.zeros(1, prior.dtype)])
