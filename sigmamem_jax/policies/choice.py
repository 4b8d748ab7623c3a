"""From scores to a choice."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Real


def best(
    scores: Float[Array, "events peers"],
    eligible: Bool[Array, "events peers"],
    clock: Int[Array, " events"],
) -> Int[Array, " events"]:
    """The first eligible peer with the top score, or −1. If all n tie, the (t mod n)-th."""
    scores = jnp.where(eligible, scores, -jnp.inf)
    top = scores.argmax(axis=1)
    lowest = scores.min(axis=1, where=eligible, initial=jnp.inf)
    all_tie = lowest == scores.max(axis=1)

    def taking_turns() -> Int[Array, " events"]:
        turn = clock % jnp.maximum(eligible.sum(axis=1), 1)
        in_turn = jnp.argmax(jnp.cumsum(eligible, axis=1) > turn[:, None], axis=1)
        return jnp.where(all_tie, in_turn, top)

    # Ties are rare, and a running sum over a large or a sharded pool is dear.
    peer = jax.lax.cond(all_tie.any(), taking_turns, lambda: top)
    return jnp.where(eligible.any(axis=1), peer, -1)


def draw(
    propensities: Float[Array, "events peers"], chance: Float[Array, " events"]
) -> Int[Array, " events"]:
    """Sample with one uniform number an event, so that absent peers change nothing."""
    totals = jnp.cumsum(propensities, axis=1)
    reached = (totals >= chance[:, None] * totals[:, -1:]) & (propensities > 0)
    return jnp.where(reached.any(axis=1), reached.argmax(axis=1), propensities.argmax(axis=1))


def of_peer(
    values: Float[Array, "events peers"], peer: Int[Array, " events"]
) -> Float[Array, " events"]:
    """Each event's value for its chosen peer; 0 if there is none."""
    return jnp.where(peer >= 0, values[jnp.arange(len(peer)), peer.clip(0)], 0)


def speakers(groups: Int[Array, "events peers"]) -> Bool[Array, "events peers"]:
    """One peer for each distinct answer."""
    return groups == jnp.arange(groups.shape[1])[None, :]


def by_answer(
    weights: Float[Array, "events peers"], groups: Int[Array, "events peers"]
) -> Float[Array, "events peers"]:
    """The weights summed over the peers that gave each answer, in its speaker's column."""
    return jax.vmap(lambda w, g: jax.ops.segment_sum(w, g, len(g)))(weights, groups)


def of_answer(
    values: Real[Array, "events peers"], groups: Int[Array, "events peers"]
) -> Real[Array, "events peers"]:
    """For each peer, the value in its speaker's column; 0 if it gave no answer."""
    return jnp.where(groups >= 0, jnp.take_along_axis(values, jnp.maximum(groups, 0), axis=1), 0)


def weighted_vote(
    weights: Float[Array, "events peers"],
    groups: Int[Array, "events peers"],
    clock: Int[Array, " events"],
) -> Int[Array, " events"]:
    """The speaker of the answer with the largest total weight, or −1 if nobody answered."""
    return best(by_answer(weights, groups), speakers(groups), clock)
