"""Competence states at several horizons, each with a twin that counts the evidence behind it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from sigmamem_jax import competence
from sigmamem_jax.competence import Competence
from sigmamem_jax.kernels.schedule import Form
from sigmamem_jax.policies.rule import outcomes_of

# A state for each horizon. Peer p has two columns: 2p sums outcomes, and 2p + 1 counts labels.
Tally = Competence


class Sums(NamedTuple):
    """Past labels, each weighted by its age and by how like this task its own was."""

    outcomes: Float[Array, "horizons events peers"]
    labels: Float[Array, "horizons events peers"]

    def rates(
        self, prior: Float[Array, "events peers"], strength: float
    ) -> Float[Array, "horizons events peers"]:
        """The share of right answers, as if `strength` more labels had averaged `prior`."""
        right = (self.outcomes + self.labels) / 2
        return (right + strength * prior[None]) / (self.labels + strength)


def init(horizons: int, peers: int, rank: int) -> Tally:
    return Competence(jnp.tile(competence.init(2 * peers, rank).packed, (horizons, 1, 1)))


def replay(
    tally: Tally,
    directions: Float[Array, "events rank"],
    labels: Float[Array, "events peers"],
    decays: Float[Array, " horizons"],
) -> tuple[Tally, Sums]:
    written = jnp.stack([outcomes_of(labels), jnp.where(jnp.isnan(labels), 0.0, 1.0)], axis=2)
    written = written.reshape(len(directions), -1)
    # The form for tiny pools would take longer to compile than it saves on a period.
    form: Form = "chunked" if len(directions) > 1 else "recurrent"
    tally, scores = jax.vmap(lambda s, d: competence.replay(s, directions, written, d, form=form))(
        tally, decays
    )
    return tally, Sums(scores[:, :, 0::2], jnp.maximum(scores[:, :, 1::2], 0))


def rebase(tally: Tally, transform: Float[Array, "rank rank"]) -> Tally:
    return jax.vmap(lambda state: competence.rebase(state, transform))(tally)


def readouts(
    tally: Tally, direction: Float[Array, " rank"]
) -> tuple[Float[Array, "peers rank"], Float[Array, "peers rank"]]:
    """Mφ at the first horizon: of the outcomes, and of the counts of labels."""
    both = competence.readouts(Competence(tally.packed[0]), direction)
    return both[0::2], both[1::2]
