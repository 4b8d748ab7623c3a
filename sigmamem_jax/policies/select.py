"""Selecting among responses by a judge's utilities, with the relations G learned on the way."""

import jax
from jaxtyping import Array, Bool, Float, Int

from sigmamem_jax import relations
from sigmamem_jax.policies.rule import outcomes_of
from sigmamem_jax.relations import Relations


@jax.jit
def replay(
    state: Relations,
    utilities: Float[Array, "events peers"],
    present: Bool[Array, "events peers"],
    labels: Float[Array, "events peers"],
) -> tuple[Relations, Int[Array, " events"]]:
    """The published selection. Event t is decided before it is written."""

    def step(state: Relations, event: tuple[Array, Array, Array]) -> tuple[Relations, Array]:
        utilities, present, labels = event
        peer = relations.select(state, utilities, present).peer
        return relations.write(state, outcomes_of(labels)), peer

    return jax.lax.scan(step, state, (utilities, present, labels))
