"""The memory that a head is trained on, and that steers a judge.

    readout    r_p = M_p φ / (φᵀ N_p φ + 2)        score    φᵀ r_p

M is the published state, and N counts its labels. Dividing by the evidence keeps a readout at one
scale however long the stream is and however late the peer joined, even with a decay near 1.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from sigmamem_jax._base import pytrees
from sigmamem_jax.policies import tally
from sigmamem_jax.policies.feedback import Feedback
from sigmamem_jax.policies.rule import Batch, Decisions, Rule
from sigmamem_jax.policies.tally import Sums, Tally

_PRIOR_LABELS = 2.0


@pytrees.register("rank")
@dataclass(frozen=True)
class Readout(Rule):
    """Keeps this memory beside a live one's rules, and decides nothing."""

    decay: ArrayLike
    rank: int

    def init(self, peers: int) -> Tally:
        return init(peers, self.rank)

    def step(self, state: Tally, batch: Batch) -> tuple[Tally, dict[str, Decisions]]:
        return tally.replay(state, batch.tasks.coordinates, batch.labels, self._decays)[0], {}

    def tick(self, state: Tally) -> Tally:
        return tally.decayed(state, self._decays)

    def learn(self, state: Tally, feedback: Feedback) -> Tally:
        directions = feedback.request.tasks.coordinates
        return tally.write(state, feedback.unweighted(), self._decays, directions)

    @property
    def _decays(self) -> Float[Array, " 1"]:
        return jnp.asarray(self.decay)[None]


def init(peers: int, rank: int) -> Tally:
    return tally.init(1, peers, rank)


def scores(sums: Sums, rate: Float[Array, ""]) -> Float[Array, "events peers"]:
    """Return the scores, from the sums that `tally.replay` gives."""
    return rate * sums.outcomes / (sums.labels + _PRIOR_LABELS)


def read(
    state: Tally, direction: Float[Array, " rank"], rate: Float[Array, ""]
) -> Float[Array, "peers rank"]:
    outcomes, labels = tally.readouts(state, direction)
    evidence = (labels * direction[None]).sum(axis=1, keepdims=True)
    return rate * outcomes / (evidence + _PRIOR_LABELS)


@jax.jit
def replay(
    state: Tally,
    directions: Float[Array, "events rank"],
    labels: Float[Array, "events peers"],
    decay: Float[Array, ""],
    rate: Float[Array, ""],
) -> tuple[Tally, Float[Array, "events peers rank"]]:
    """Row t is read before event t is written."""

    def step(state: Tally, event: tuple[Array, Array]) -> tuple[Tally, Array]:
        direction, labels = event
        written, _ = tally.replay(state, direction[None], labels[None], decay[None])
        return written, read(state, direction, rate)

    return jax.lax.scan(step, state, (directions, labels))
