"""A small online logistic regression, shared by all peers, that learns how to weigh signals."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from sigmamem_jax.kernels.precision import contract
from sigmamem_jax.policies.rule import PERIOD, Live

DECAY = 0.9995
FORGETTING = DECAY**PERIOD
_MIN_VARIANCE = 0.02  # bounds the step that one surprising label can cause
_MIN_RELATIVE_RIDGE = 1e-5  # keeps float32 solving well when features coincide in a huge pool


class Mixture(NamedTuple):
    """The weights, and a quadratic approximation of the loss so far."""

    weights: Float[Array, " features"]
    curvature: Float[Array, "features features"]
    moment: Float[Array, " features"]


def init(prior: Float[Array, " signals"]) -> Mixture:
    weights = _prior_weights(prior)
    return Mixture(weights, jnp.zeros(weights.shape * 2, weights.dtype), jnp.zeros_like(weights))


def step(
    state: Mixture,
    signals: Float[Array, "signals events peers"],
    labels: Float[Array, "events peers"],
    present: Bool[Array, "events peers"],
    live: Live | None = None,
    weights: Float[Array, " events"] | None = None,
) -> tuple[Mixture, Float[Array, "events peers"]]:
    """The log-odds of each peer being right. Labels are gathered, and take effect at `refresh`."""
    # What a signal says of the task (its mean over the peers) is weighed apart from the rest.
    count = jnp.maximum(present.sum(axis=1, keepdims=True), 1).astype(signals.dtype)
    mean = signals.sum(axis=2, keepdims=True, where=present[None]) / count[None]
    log_odds = _weighed(state.weights, signals - mean, mean)
    if live is not None and live.graded is not None:
        signals, labels = signals[:, :, live.graded[0]], labels[:, live.graded[0]]
        labels = jnp.where(live.graded >= 0, labels, jnp.nan)
    weights = jnp.ones_like(labels[:, 0]) if weights is None else weights
    weights *= 1 if live is None else live.weight(DECAY)
    return _gather(state, signals - mean, mean, labels, weights[:, None]), log_odds


def refresh(state: Mixture, prior: Float[Array, " signals"], strength: float) -> Mixture:
    """One Newton step, with a ridge of this strength toward the prior weights."""
    ridge = strength + _MIN_RELATIVE_RIDGE * jnp.diag(state.curvature)
    weights = jnp.linalg.solve(
        state.curvature + jnp.diag(ridge), state.moment + ridge * _prior_weights(prior)
    )
    return Mixture(weights, FORGETTING * state.curvature, FORGETTING * state.moment)


def _weighed(
    weights: Float[Array, " features"],
    own: Float[Array, "signals events peers"],
    mean: Float[Array, "signals events 1"],
) -> Float[Array, "events peers"]:
    # Term by term, which fuses into one pass.
    terms = (weight * term for weight, term in zip(weights[:-1], (*own, *mean), strict=True))
    return sum(terms, weights[-1])


def _gather(
    state: Mixture,
    own: Float[Array, "signals events peers"],
    mean: Float[Array, "signals events 1"],
    labels: Float[Array, "events peers"],
    weights: Float[Array, "events 1"],
) -> Mixture:
    features = jnp.concatenate([own, jnp.broadcast_to(mean, own.shape), jnp.ones_like(own[:1])])
    log_odds, graded = _weighed(state.weights, own, mean), ~jnp.isnan(labels)
    predicted = jax.nn.sigmoid(log_odds)
    variance = jnp.where(graded, jnp.maximum(predicted * (1 - predicted), _MIN_VARIANCE), 0)
    target = variance * log_odds + jnp.where(graded, labels - predicted, 0)
    variance, target = weights * variance, weights * target
    curvature = state.curvature + contract("ftp,gtp->fg", features * variance[None], features)
    moment = state.moment + contract("ftp,tp->f", features, target)
    return Mixture(state.weights, curvature, moment)


def _prior_weights(prior: Float[Array, " signals"]) -> Float[Array, " features"]:
    return jnp.concatenate([prior, prior, jnp.zeros(1, prior.dtype)])
