"""What a peer is strong and weak at, shown by example tasks."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from sigmamem_jax.evaluation.projector import COMPONENTS
from sigmamem_jax.nn import basis
from sigmamem_jax.policies import tally, traits
from sigmamem_jax.policies.directions import Tasks
from sigmamem_jax.policies.forecast import Forecaster
from sigmamem_jax.policies.tally import Tally

SHOWN = 3


class Trait(NamedTuple):
    """A kind of task on which a peer does clearly better, or worse, than it does on average."""

    eigenvalue: float
    accuracy: float
    evidence: float
    examples: tuple[str, ...]  # none if the memory keeps no text


class Portrait(NamedTuple):
    spectrum: Float[np.ndarray, " rank"]  # largest magnitude first
    strengths: tuple[Trait, ...]
    weaknesses: tuple[Trait, ...]


def portrait(
    tasks: Tally, peer: int, directions: Float[np.ndarray, "examples rank"], texts: Sequence[str]
) -> Portrait:
    """The examples are those of these tasks that lie most along each eigenvector."""
    columns = np.asarray(tasks.packed)[:, :, 2 * peer : 2 * peer + 2]
    found = jax.device_get(traits.traits(tasks._replace(packed=columns)))  # type: ignore[arg-type]
    likeness = (directions @ found.directions.T) ** 2
    clear = [
        Trait(
            float(found.values[k]),
            float(found.accuracies[k]),
            float(found.evidence[k]),
            tuple(dict.fromkeys(texts[t] for t in np.argsort(-likeness[:, k])))[:SHOWN],
        )
        for k in np.flatnonzero(found.clear)
    ]
    return Portrait(
        found.values,
        tuple(trait for trait in clear if trait.eigenvalue > 0)[:SHOWN],
        tuple(trait for trait in clear if trait.eigenvalue < 0)[:SHOWN],
    )


def in_hindsight(
    labels: Float[np.ndarray, "events peers"],
    vectors: Float[np.ndarray, "events width"],
    texts: Sequence[str],
) -> list[Portrait]:
    """With no decay, and a basis fitted on all these tasks: to describe, and never to decide."""
    fit = basis.fit(vectors, COMPONENTS)
    seen = basis.project(fit, vectors, COMPONENTS), basis.variances(fit, COMPONENTS)[None]
    tasks, directions = _written(Tasks(*jax.device_put(seen)), jnp.asarray(labels, jnp.float32))
    return [portrait(tasks, p, np.asarray(directions), texts) for p in range(labels.shape[1])]


@jax.jit
def _written(
    tasks: Tasks, labels: Float[Array, "events peers"]
) -> tuple[Tally, Float[Array, "events rank"]]:
    directions = Forecaster().directions(tasks)
    empty = tally.init(1, labels.shape[1], directions.shape[1])
    return tally.replay(empty, directions, labels, jnp.ones(1))[0], directions
