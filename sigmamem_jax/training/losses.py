"""The losses on a window of events: of the default forecast, and of a choice among peers."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from sigmamem_jax.policies.default import batched
from sigmamem_jax.policies.default.forecast import Forecaster
from sigmamem_jax.policies.directions import Tasks
from sigmamem_jax.policies.rule import Batch


def forecast_loss(
    directions: Float[Array, "events rank"], labels: Float[Array, "events peers"]
) -> Float[Array, ""]:
    """The mean log-loss of the default forecast, which starts empty and sees only earlier events.

    Args:
        directions: each event's, as a head gives them.
        labels: each peer's credit from 0 to 1, or NaN if it was not graded.
    """
    forecaster = Forecaster(rank=directions.shape[1], anchor=0.0)
    graded = ~jnp.isnan(labels)
    clock = jnp.arange(len(labels))
    nothing = jnp.full(labels.shape, -1)
    tasks = Tasks(directions, jnp.ones_like(directions))
    batch = Batch(clock, tasks, graded, labels, labels, nothing, nothing, labels[:, 0])
    forecast = batched.forecasts(forecaster, forecaster.init(labels.shape[1]), batch)
    losses = optax.sigmoid_binary_cross_entropy(forecast.log_odds, jnp.where(graded, labels, 0))
    return losses.sum(where=graded) / jnp.maximum(graded.sum(dtype=losses.dtype), 1)  # type: ignore[no-any-return]


def choice_loss(
    utilities: Float[Array, "events peers"], labels: Float[Array, "events peers"]
) -> Float[Array, ""]:
    """−log Σ_{p right} softmax(U)_p over the graded peers, averaged over contested events.

    With partial credit, a peer counts as right by how far it is from the worst toward the best.
    """
    graded = ~jnp.isnan(labels)
    best = jnp.max(labels, axis=1, keepdims=True, where=graded, initial=0)
    worst = jnp.min(labels, axis=1, keepdims=True, where=graded, initial=1)
    contested = best > worst
    # An event that is not contested gets a loss of exactly 0, and a gradient with no NaN.
    credit = jnp.where(graded, labels - worst, 0) / jnp.where(contested, best - worst, 1)
    log_credit = jnp.where(contested, jnp.log(credit), 0)
    log_graded = jnp.where(graded | ~contested, 0.0, -jnp.inf)
    losses = jax.nn.logsumexp(utilities + log_graded, axis=1)
    losses -= jax.nn.logsumexp(utilities + log_credit, axis=1)
    return losses.sum() / jnp.maximum(contested.sum(), 1).astype(losses.dtype)
