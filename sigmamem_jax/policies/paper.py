"""Σ-Mem's route and vote, exactly as published."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from sigmamem_jax import competence
from sigmamem_jax.competence import Competence
from sigmamem_jax.policies.directions import Change
from sigmamem_jax.policies.rule import BasisMaps, Batch, Decisions, Kind, Memory, Rule, from_scores


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Paper(Rule):
    """The built-in `paper_route` and `paper_vote`: Σ-Mem as published, with its learned values.

    Args:
        decay: from 0 to 1, applied to every peer's matrix once an event.
        rate: the weight of a new event.
        rank: how many of a task's coordinates it reads.
        kind: "route" takes the top score, and "vote" sums the signed scores behind each answer.
    """

    decay: ArrayLike = 0.877
    rate: ArrayLike = 0.42
    rank: int = field(default=16, metadata={"static": True})
    kind: Kind = field(default="route", metadata={"static": True})

    may_be_sparse = True

    @property
    def outputs(self) -> dict[str, Kind]:
        return {"paper_route": "route", "paper_vote": "vote"}

    def init(self, peers: int) -> Competence:
        return competence.init(peers, self.rank)

    def step(self, state: Competence, batch: Batch) -> tuple[Competence, dict[str, Decisions]]:
        directions = batch.tasks.directions(self.rank)
        # The rule needs a unit direction, so all empty tasks share the first axis.
        directions = directions.at[:, 0].add(jnp.where(directions.any(axis=1), 0.0, 1.0))
        state, scores = competence.replay(state, directions, batch.outcomes, self.decay, self.rate)
        return state, {
            "paper_route": from_scores(scores, "route", batch),
            "paper_vote": from_scores(scores, "vote", batch),
        }

    def memory(self, state: Competence) -> Memory:
        return Memory(state, self.decay, self.rate)

    def basis_maps(self, change: Change) -> BasisMaps:
        return (change.leading(self.rank),)

    def apply_basis_maps(self, state: Competence, maps: BasisMaps) -> Competence:
        return competence.rebase(state, maps[0])

    def decay_idle(self, state: Competence, events: Float[Array, ""]) -> Competence:
        return Competence(jnp.power(self.decay, events) * state.packed)
