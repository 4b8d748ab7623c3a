"""The loss on a choice among peers."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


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
