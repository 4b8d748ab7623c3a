"""Rules that do not look at the task."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from sigmamem_jax.policies.rule import Batch, Decisions, Kind, Rule, from_scores

Counts = Float[Array, "2 peers"]  # α and β


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Majority(Rule):
    """The built-in `majority`: a vote for the commonest answer."""

    kind = "vote"
    may_be_sparse = True

    @property
    def outputs(self) -> dict[str, Kind]:
        return {"majority": "vote"}

    def step(self, state: tuple[()], batch: Batch) -> tuple[tuple[()], dict[str, Decisions]]:
        return state, {"majority": from_scores(jnp.ones_like(batch.labels), "vote", batch)}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Beta(Rule):
    """The built-in `beta`: route to the peer with the best recent record, whatever the task.

    From (1, 1), a label y gives α ← decay · α + y and β ← decay · β + 1 − y, and the record is
    α / (α + β). A peer that is not graded keeps its counts, which would otherwise end in 0 / 0.

    Args:
        decay: from 0 to 1.
    """

    decay: ArrayLike = 0.9

    may_be_sparse = True

    @property
    def outputs(self) -> dict[str, Kind]:
        return {"beta": "route"}

    def init(self, peers: int) -> Counts:
        return jnp.ones((2, peers), jnp.float32)

    def step(self, state: Counts, batch: Batch) -> tuple[Counts, dict[str, Decisions]]:
        def count(counts: Counts, labels: Float[Array, " peers"]) -> tuple[Counts, Array]:
            credit = jnp.nan_to_num(labels)
            updated = self.decay * counts + jnp.stack([credit, 1 - credit])
            records = counts[0] / counts.sum(axis=0)
            return jnp.where(jnp.isnan(labels)[None], counts, updated), records

        state, means = jax.lax.scan(count, state, batch.labels)
        return state, {"beta": from_scores(means, "route", batch)}
