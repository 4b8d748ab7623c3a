"""From scores to a choice."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Real

FEW_ANSWERS = 8
_MOST_MASKED = 4096
_LONG = 1024
_BLOCK = 128
_EVENTS_A_BRANCH = 256


def best(
    scores: Float[Array, "events peers"],
    eligible: Bool[Array, "events peers"],
    clock: Int[Array, " events"],
) -> Int[Array, " events"]:
    """Return the first eligible peer with the top score, or −1. If all n tie, they take turns."""
    scores = jnp.where(eligible, scores, -jnp.inf)
    top = first(scores == scores.max(axis=1, keepdims=True))
    lowest = scores.min(axis=1, where=eligible, initial=jnp.inf)
    all_tie = lowest == scores.max(axis=1)

    def taking_turns() -> Int[Array, " events"]:
        counted = eligible.astype(jnp.float32)
        turn = clock % jnp.maximum(eligible.sum(axis=1), 1)
        return jnp.where(all_tie, _reaching(counted, lambda _: turn.astype(jnp.float32) + 1), top)

    def only_on_a_tie() -> Int[Array, " events"]:
        return jax.lax.cond(all_tie.any(), taking_turns, lambda: top)  # type: ignore[no-any-return]

    # Ties are rare. But a GPU has to stop at a branch, until the host has read the condition.
    if len(scores) >= _EVENTS_A_BRANCH:
        peer = only_on_a_tie()
    else:
        peer = jax.lax.platform_dependent(cpu=only_on_a_tie, default=taking_turns)
    return jnp.where(eligible.any(axis=1), peer, -1)


def first(marked: Bool[Array, "events peers"]) -> Int[Array, " events"]:
    """Do as `argmax`, by a maximum of floats, which a CPU vectorises."""
    peers = marked.shape[1]
    if not _LONG < peers <= 1 << 24:
        return marked.argmax(axis=1)
    found = jnp.where(marked, -jnp.arange(peers, dtype=jnp.float32)[None], -peers).max(axis=1)
    return -found.astype(jnp.int32) % peers


def leading(
    keys: Float[Array, "events peers"], eligible: Bool[Array, "events peers"], count: int
) -> Int[Array, "events count"]:
    """Return so many of the eligible peers with the largest keys, in order, and then −1s."""
    keys = jnp.where(eligible, keys, -jnp.inf)
    found = []
    for _ in range(count):
        top = keys.max(axis=1, keepdims=True)
        found.append(jnp.where(top[:, 0] > -jnp.inf, first(keys == top), -1))
        keys = jnp.where(jnp.arange(keys.shape[1])[None] == found[-1][:, None], -jnp.inf, keys)
    return jnp.stack(found, axis=1)


def softmax(
    logits: Float[Array, "events peers"], eligible: Bool[Array, "events peers"]
) -> Float[Array, "events peers"]:
    """Return a softmax over the eligible columns. A row with none is 0, and so is its gradient."""
    masked = jnp.where(eligible, logits, -1e30)
    return jnp.where(eligible, jax.nn.softmax(masked), 0)


def draw(
    propensities: Float[Array, "events peers"], chance: Float[Array, " events"]
) -> Int[Array, " events"]:
    """Sample with one uniform number an event, so that absent peers change nothing."""
    return _reaching(propensities, lambda total: chance * total)


def _reaching(
    weights: Float[Array, "events peers"],
    target: Callable[[Float[Array, " events"]], Float[Array, " events"]],
) -> Int[Array, " events"]:
    """Return the peer at which the running sum reaches a target, which follows from the total."""
    events, peers = weights.shape
    if peers <= _LONG:
        totals = jnp.cumsum(weights, axis=1)
        return _first_to_reach(weights, totals, target(totals[:, -1]))
    # A running sum over a large pool is slow, so first a block is found, and then a peer in it.
    blocks = jnp.pad(weights, ((0, 0), (0, -peers % _BLOCK))).reshape(events, -1, _BLOCK)
    sums = blocks.sum(axis=2)
    totals = _running_sums(sums)
    block = _first_to_reach(sums, totals, target(totals[:, -1]))
    rest = target(totals[:, -1]) - of_peer(totals - sums, block)
    within = blocks[jnp.arange(events), block]
    return _BLOCK * block + _first_to_reach(within, _running_sums(within), rest)


def _running_sums(weights: Float[Array, "events columns"]) -> Float[Array, "events columns"]:
    """Do as `cumsum`, which a GPU would take in several steps."""
    columns = jnp.arange(weights.shape[1])

    def masked(weights: Array) -> Array:
        return jnp.where((columns[None] <= columns[:, None])[None], weights[:, None], 0).sum(axis=2)

    return jax.lax.platform_dependent(weights, cpu=lambda x: x.cumsum(axis=1), default=masked)  # type: ignore[no-any-return]


def _first_to_reach(
    weights: Float[Array, "events columns"],
    totals: Float[Array, "events columns"],
    target: Float[Array, " events"],
) -> Int[Array, " events"]:
    """If rounding leaves every total short of the target, the last column with weight is taken."""
    return jnp.where(weights > 0, jnp.minimum(totals, target[:, None]), -1).argmax(axis=1)


def of_peer(
    values: Float[Array, "events peers"], peer: Int[Array, " events"]
) -> Float[Array, " events"]:
    """Return each event's value for its chosen peer, or 0 if it has none."""
    return jnp.where(peer >= 0, values[jnp.arange(len(peer)), peer.clip(0)], 0)


class Answers(NamedTuple):
    """Each event's distinct answers, a column each, in the order of their speakers."""

    places: Int[Array, "events peers"]  # the column of each peer's answer; −1 if it gave none
    speakers: Int[Array, "events answers"]  # −1 in a column that is not used

    @classmethod
    def of(
        cls,
        groups: Int[Array, "events peers"],
        speakers: Int[Array, "events answers"] | None = None,
    ) -> "Answers":
        """Unless the speakers are known to be few, each answer has its speaker's column."""
        if speakers is None:
            return cls(groups, jnp.where(groups == jnp.arange(groups.shape[1])[None], groups, -1))
        earlier = ((s[:, None] >= 0) & (s[:, None] <= groups) for s in speakers.T)
        return cls(
            sum((one.astype(groups.dtype) for one in earlier), jnp.full_like(groups, -1)), speakers
        )

    def sums(self, weights: Float[Array, "events peers"]) -> Float[Array, "events answers"]:
        """Sum over the peers that gave each answer."""
        return sums_by(weights, self.places, self.speakers.shape[1])

    def spread(self, values: Float[Array, "events answers"]) -> Float[Array, "events peers"]:
        """Give each peer the value of its answer, or 0 if it gave none."""
        return of_answer(values, self.places)

    def speaker(self, column: Int[Array, " events"]) -> Int[Array, " events"]:
        return jnp.where(column >= 0, self.speakers[jnp.arange(len(column)), column], -1)


def sums_by(
    weights: Float[Array, "events peers"], places: Int[Array, "events peers"], count: int
) -> Float[Array, "events count"]:
    """Sum the weights that have each place.

    A scatter adds in no fixed order on a GPU, so a mask is used there if that is cheap.
    """

    def scattered(weights: Array, places: Array) -> Array:
        return jax.vmap(lambda w, p: jax.ops.segment_sum(w, p, count))(weights, places)

    def masked(weights: Array, places: Array) -> Array:
        return jnp.where(
            places[:, None] == jnp.arange(count)[None, :, None], weights[:, None], 0
        ).sum(axis=2)

    if count <= FEW_ANSWERS:
        return masked(weights, places)
    if count > _MOST_MASKED:
        return scattered(weights, places)
    return jax.lax.platform_dependent(weights, places, cpu=scattered, default=masked)  # type: ignore[no-any-return]


def of_answer(
    values: Real[Array, "events answers"], places: Int[Array, "events peers"]
) -> Real[Array, "events peers"]:
    """Give each peer the value in the column that `places` names, or 0 for −1."""
    if values.shape[1] > FEW_ANSWERS:
        taken = jnp.take_along_axis(values, places.clip(0), axis=1, mode="clip")
        return jnp.where(places >= 0, taken, 0)
    # Unlike a gather, these few choices are fused into whatever reads them.
    found = jnp.zeros(places.shape, values.dtype)
    for column in range(values.shape[1]):
        found = jnp.where(places == column, values[:, column, None], found)
    return found


def weighted_vote(
    weights: Float[Array, "events peers"], answers: Answers, clock: Int[Array, " events"]
) -> Int[Array, " events"]:
    """Return the speaker of the answer with the largest total weight, or −1 if there is none."""
    return answers.speaker(best(answers.sums(weights), answers.speakers >= 0, clock))
