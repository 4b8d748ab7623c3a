"""What the default rules are given at the three moments of an event.

A `Request` is all that is known before deciding, so it has no labels. `Calls` says who was asked,
when the event ends. `Feedback` brings labels, at once or later. Every array has a leading axis of
events, whose length is 1 except in the batched forms.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from sigmamem_jax.policies.choice import Answers
from sigmamem_jax.policies.directions import Tasks
from sigmamem_jax.policies.rule import Batch, Decisions


class Request(NamedTuple):
    """The fields are those of a `Batch`, and the costs that the caller quoted, or NaN."""

    clock: Int[Array, " events"]
    tasks: Tasks
    present: Bool[Array, "events peers"]
    groups: Int[Array, "events peers"]
    kinds: Int[Array, "events peers"]
    speakers: Int[Array, "events answers"] | None
    chance: Float[Array, " events"]
    length: Float[Array, " events"]
    quotes: Float[Array, "events peers"]
    likeness: Int[Array, "events peers"] | None

    @classmethod
    def of(cls, batch: Batch) -> "Request":
        return cls(
            clock=batch.clock,
            tasks=batch.tasks,
            present=batch.present,
            groups=batch.groups,
            kinds=batch.kinds,
            speakers=batch.speakers,
            chance=batch.chance,
            length=jnp.full_like(batch.chance, jnp.nan) if batch.length is None else batch.length,
            quotes=jnp.full_like(batch.costs, jnp.nan),
            likeness=batch.likeness,
        )

    @property
    def answers(self) -> Answers:
        return Answers.of(self.groups, self.speakers)

    @property
    def pool_sizes(self) -> Float[Array, "*events"]:
        """How many peers are present."""
        return self.present.astype(jnp.float32).sum(axis=-1)


class Calls(NamedTuple):
    """Who was asked on an event, and what is known of the costs when it ends."""

    routed: Int[Array, " events"]  # whose answer was served, or −1 if the event was no route
    asked: Bool[Array, "events peers"]  # these peers are paid for
    tried: Float[Array, "events peers"]  # 1 where a label is awaited because the peer was asked
    costs: Float[Array, "events peers"]  # as reported, or NaN
    listed: Float[Array, "events peers"]  # list prices that stand in for the rest, or NaN

    @classmethod
    def of(cls, made: Decisions, seen: Batch, chosen: bool) -> "Calls":
        """Return the calls of a replay, which asks whom the rule decided on."""
        asked = seen.marks(made.everyone_asked)
        return cls(
            routed=made.served,
            asked=asked,
            tried=(asked & chosen).astype(jnp.float32),
            costs=seen.costs,
            listed=jnp.full_like(seen.costs, jnp.nan),
        )


class Feedback(NamedTuple):
    """The labels of an event."""

    request: Request  # what they are about
    routed: Int[Array, " events"]  # as in that event's `Calls`
    labels: Float[Array, "events peers"]  # from 0 to 1, or NaN for none
    # This is 1 where there is a label, and 0 elsewhere. A softened choice sees a share of each.
    graded: Float[Array, "events peers"]
    weight: Float[Array, " events"]  # of labels that are no random sample; −1 takes them back
    age: Float[Array, " events"]  # ticks since the event's own, so 0 for labels given at once
    peers: Int[Array, "events few"] | None  # if only a few have labels: those, and then −1s

    @classmethod
    def of(
        cls,
        batch: Batch,
        routed: Int[Array, " events"] | None = None,
        age: Float[Array, " events"] | None = None,
        peers: Int[Array, "events few"] | None = None,
    ) -> "Feedback":
        return cls(
            request=Request.of(batch),
            routed=jnp.full_like(batch.clock, -1) if routed is None else routed,
            labels=batch.labels,
            graded=batch.graded.astype(jnp.float32),
            weight=jnp.ones_like(batch.chance) if batch.weights is None else batch.weights,
            age=jnp.zeros_like(batch.chance) if age is None else age,
            peers=peers,
        )

    @property
    def credit(self) -> Float[Array, "*events peers"]:
        """The labels with 0 for none, which keeps NaN out of sums and gradients."""
        return jnp.where(jnp.isnan(self.labels), 0, self.labels)

    @property
    def weights(self) -> Float[Array, "events peers"]:
        """How much each label counts, before any decay."""
        return self.weight[:, None] * self.graded

    def unweighted(self) -> "Feedback":
        return self._replace(weight=jnp.ones_like(self.weight))

    def narrowed(self) -> "Feedback":
        """Keep the labels of `peers` alone, in that order."""
        return self._replace(labels=self.of_graded(self.labels), graded=self.of_graded(self.graded))

    def of_graded(self, values: Float[Array, "events peers"]) -> Float[Array, "events columns"]:
        """Keep only the columns that can have a label, so that a sum over labels costs less."""
        if self.peers is None:
            return values
        return jnp.where(self.peers >= 0, jnp.take_along_axis(values, self.peers.clip(0), 1), 0)
