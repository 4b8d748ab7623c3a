"""Whether a claim that sources assert may enter the briefing. A lineage counts once."""

import jax
import jax.numpy as jnp
from jax.scipy.special import logit
from jaxtyping import Array, ArrayLike, Bool, Float, Int

MIN_CONFIDENCE = 0.7
MIN_LINEAGES = 2
_SUREST = 0.999


@jax.jit
def support(
    stances: Float[Array, "claims sources"],
    reliabilities: Float[Array, "claims sources"],
    lineages: Int[Array, " sources"],
) -> tuple[Float[Array, " claims"], Int[Array, " claims"]]:
    """Each claim's confidence, from even odds, and the number of lineages that assert it.

    A stance is 1 to assert, −1 to deny, and 0 for silence. A lineage, numbered from 0, adds the
    mean log-odds of its members that spoke. A source no better than chance adds nothing.
    """

    def by_lineage(values: Float[Array, "claims sources"]) -> Float[Array, "claims sources"]:
        return jax.ops.segment_sum(values.T, lineages, len(lineages)).T

    said = by_lineage(stances * logit(jnp.clip(reliabilities, 0.5, _SUREST)))
    log_odds = jnp.sum(said / jnp.maximum(by_lineage(jnp.abs(stances)), 1), axis=1)
    return jax.nn.sigmoid(log_odds), jnp.sum(by_lineage(stances) > 0, axis=1)


def admits(
    confidence: Float[ArrayLike, "*claims"],
    lineages: Int[ArrayLike, "*claims"],
    trusted: Bool[ArrayLike, "*claims"] = False,
    min_confidence: float = MIN_CONFIDENCE,
) -> Bool[ArrayLike, "*claims"]:
    return trusted | ((lineages >= MIN_LINEAGES) & (confidence >= min_confidence))  # type: ignore[operator]
