"""What a peer is strong and weak at: the eigen-readout of its state, less its own average."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from sigmamem_jax.kernels import spectral
from sigmamem_jax.kernels.precision import contract
from sigmamem_jax.policies import tally
from sigmamem_jax.policies.tally import Tally

# The top eigenvalues of pure noise stand well above one deviation, having been picked for size.
_DEVIATIONS = 2.5


class _Eigenpairs(NamedTuple):
    """Largest magnitude first."""

    values: Float[
        Array, " _eigenpairs"
    ]  # above 0 where the peer does better than it does on average
    directions: Float[Array, "_eigenpairs rank"]
    accuracies: Float[Array, " _eigenpairs"]  # on tasks along that direction
    evidence: Float[Array, " _eigenpairs"]
    clear: Bool[Array, " _eigenpairs"]  # more than noise would give


@jax.jit
def _eigenpairs(peer: Tally) -> _Eigenpairs:
    """Decompose one peer's two columns. Without centring, a good peer would have no weakness."""
    outcomes, labels = (matrices[0] for matrices in tally.matrices(peer))
    average = jnp.trace(outcomes) / jnp.maximum(jnp.trace(labels), 1e-12)
    found = spectral.spectrum((outcomes - average * labels)[None], len(labels))
    values = found.values[0]
    directions = found.directions[0]
    evidence = contract("ki,ij,kj->k", directions, labels, directions)
    accuracies = jnp.clip((1 + average + values / jnp.maximum(evidence, 1e-12)) / 2, 0, 1)
    noise = jnp.sqrt((evidence + 1) * jnp.maximum(1 - average**2, 0.05))
    return _Eigenpairs(
        values, directions, accuracies, evidence, jnp.abs(values) > _DEVIATIONS * noise
    )


SHOWN = 3


class Trait(NamedTuple):
    """A kind of task on which a peer does clearly better, or worse, than it does on average.

    Attributes:
        eigenvalue: of the direction that stands for this kind; positive for a strength.
        accuracy: the peer's on such tasks.
        evidence: how many labels stand behind that.
        examples: a few such tasks.
    """

    eigenvalue: float
    accuracy: float
    evidence: float
    examples: tuple[str, ...]


class Traits(NamedTuple):
    spectrum: Float[np.ndarray, " rank"]  # largest magnitude first
    strengths: tuple[Trait, ...]
    weaknesses: tuple[Trait, ...]


def traits(
    tasks: Tally, peer: int, directions: Float[np.ndarray, "examples rank"], texts: Sequence[str]
) -> Traits:
    """The examples are those of these tasks that lie most along each eigenvector."""
    columns = np.asarray(tasks.packed)[:, :, 2 * peer : 2 * peer + 2]
    found = jax.device_get(_eigenpairs(tasks._replace(packed=columns)))  # type: ignore[arg-type]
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
    return Traits(
        found.values,
        tuple(trait for trait in clear if trait.eigenvalue > 0)[:SHOWN],
        tuple(trait for trait in clear if trait.eigenvalue < 0)[:SHOWN],
    )
