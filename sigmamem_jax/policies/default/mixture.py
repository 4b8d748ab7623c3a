"""A small online logistic regression, shared by all peers, that learns how to weigh signals."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from sigmamem_jax.kernels import inverse, moments
from sigmamem_jax.policies.rule import PERIOD, Batch

DECAY = 0.9995
FORGETTING = DECAY**PERIOD
_MIN_VARIANCE = 0.02  # bounds the step that one surprising label can cause
_MIN_RELATIVE_RIDGE = 1e-5  # keeps float32 solving well when features coincide in a huge pool


Signals = Sequence[Float[Array, "events peers"]]  # not stacked, which would cost a pass on a CPU


class Mixture(NamedTuple):
    """The weights, and a quadratic approximation of the loss so far."""

    weights: Float[Array, " features"]
    curvature: Float[Array, "features features"]
    moment: Float[Array, " features"]


def init(prior: Float[Array, " signals"]) -> Mixture:
    weights = _prior_weights(prior)
    return Mixture(weights, jnp.zeros(weights.shape * 2, weights.dtype), jnp.zeros_like(weights))


def step(
    state: Mixture, signals: Signals, batch: Batch
) -> tuple[Mixture, Float[Array, "events peers"]]:
    """The log-odds of each peer being right. Labels are gathered, and take effect at `refresh`."""
    # What a signal says of the task (its mean over the peers) is weighed apart from the rest.
    present, labels, live = batch.present.astype(jnp.float32), batch.labels, batch.live
    means = jnp.stack([(signal * present).sum(axis=1) for signal in signals], axis=1)
    means /= jnp.maximum(present.sum(axis=1, keepdims=True), 1)
    log_odds = seen = _weighed(state.weights, signals, means)
    if (few := live.graded if live and live.graded is not None else batch.labelled) is not None:
        labels, seen, *signals = (
            jnp.take_along_axis(x, few.clip(0), 1) for x in (labels, seen, *signals)
        )
        labels = jnp.where(few >= 0, labels, jnp.nan)
    weights = jnp.ones_like(labels[:, 0]) if batch.weights is None else batch.weights
    weights *= 1 if live is None else live.weight(DECAY)
    return _gather(state, signals, means, seen, labels, weights[:, None]), log_odds


def refresh(state: Mixture, prior: Float[Array, " signals"], strength: float) -> Mixture:
    """One Newton step, with a ridge of this strength toward the prior weights."""
    ridge = strength + _MIN_RELATIVE_RIDGE * jnp.diag(state.curvature)
    weights = inverse.solve(
        state.curvature + jnp.diag(ridge), state.moment + ridge * _prior_weights(prior)
    )
    return Mixture(weights, FORGETTING * state.curvature, FORGETTING * state.moment)


def _weighed(
    weights: Float[Array, " features"], signals: Signals, means: Float[Array, "events signals"]
) -> Float[Array, "events peers"]:
    own, shared = weights[: len(signals)], weights[len(signals) : -1]
    of_task = jnp.sum((shared - own)[None] * means, axis=1, keepdims=True) + weights[-1]
    return sum((own[i] * signal for i, signal in enumerate(signals)), of_task)


def _gather(
    state: Mixture,
    signals: Signals,
    means: Float[Array, "events signals"],
    log_odds: Float[Array, "events peers"],
    labels: Float[Array, "events peers"],
    weights: Float[Array, "events 1"],
) -> Mixture:
    graded, predicted = ~jnp.isnan(labels), jax.nn.sigmoid(log_odds)
    variance = jnp.where(graded, jnp.maximum(predicted * (1 - predicted), _MIN_VARIANCE), 0)
    target = variance * log_odds + jnp.where(graded, labels - predicted, 0)
    own = [signal - means[:, i, None] for i, signal in enumerate(signals)]
    seconds, firsts = moments.of(own, weights * variance, weights * target)
    # The means are the same for all peers, so their features are the constant's, scaled.
    terms = np.minimum(np.arange(len(state.weights)), len(signals))
    scales = jnp.pad(means, ((0, 0), (len(signals), 1)), constant_values=1)
    curvature = seconds[:, terms[:, None], terms] * scales[:, :, None] * scales[:, None]
    moment = firsts[:, terms] * scales
    return Mixture(state.weights, state.curvature + curvature.sum(0), state.moment + moment.sum(0))


def _prior_weights(prior: Float[Array, " signals"]) -> Float[Array, " features"]:
    return jnp.concatenate([prior, prior, jnp.zeros(1, prior.dtype)])
