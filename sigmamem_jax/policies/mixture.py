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
) -> tuple[Mixture, Float[Array, "events peers"]]:
    """The log-odds of each peer being right. Labels are gathered, and take effect at `refresh`."""
    features, graded = _features(signals, present), ~jnp.isnan(labels)
    log_odds = jnp.sum(features * state.weights[:, None, None], axis=0)
    predicted = jax.nn.sigmoid(log_odds)
    variance = jnp.where(graded, jnp.maximum(predicted * (1 - predicted), _MIN_VARIANCE), 0)
    target = variance * log_odds + jnp.where(graded, labels - predicted, 0)
    if live is not None:
        variance, target = live.weight(DECAY) * variance, live.weight(DECAY) * target
    curvature = state.curvature + contract("ftp,gtp->fg", features * variance[None], features)
    moment = state.moment + contract("ftp,tp->f", features, target)
    return Mixture(state.weights, curvature, moment), log_odds


def refresh(state: Mixture, prior: Float[Array, " signals"], strength: float) -> Mixture:
    """One Newton step, with a ridge of this strength toward the prior weights."""
    ridge = strength + _MIN_RELATIVE_RIDGE * jnp.diag(state.curvature)
    weights = jnp.linalg.solve(
        state.curvature + jnp.diag(ridge), state.moment + ridge * _prior_weights(prior)
    )
    return Mixture(weights, FORGETTING * state.curvature, FORGETTING * state.moment)


def _features(
    signals: Float[Array, "signals events peers"], present: Bool[Array, "events peers"]
) -> Float[Array, "features events peers"]:
    """What a signal says of the task (its mean over peers) is weighed apart from the rest."""
    count = jnp.maximum(present.sum(axis=1, keepdims=True), 1).astype(signals.dtype)
    mean = signals.sum(axis=2, keepdims=True, where=present[None]) / count[None]
    mean = jnp.broadcast_to(mean, signals.shape)
    return jnp.concatenate([signals - mean, mean, jnp.ones_like(signals[:1])])


def _prior_weights(prior: Float[Array, " signals"]) -> Float[Array, " features"]:
    return jnp.concatenate([prior, prior, jnp.zeros(1, prior.dtype)])
