"""What a peer is strong and weak at: the eigen-readout of its state, less its own average."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from sigmamem_jax.kernels import spectral
from sigmamem_jax.kernels.precision import contract
from sigmamem_jax.policies import tally
from sigmamem_jax.policies.tally import Tally

# The top eigenvalues of pure noise stand well above one deviation, having been picked for size.
_DEVIATIONS = 2.5


class Traits(NamedTuple):
    """Largest magnitude first."""

    values: Float[Array, " traits"]  # above 0 where the peer does better than it does on average
    directions: Float[Array, "traits rank"]
    accuracies: Float[Array, " traits"]  # on tasks along that direction
    evidence: Float[Array, " traits"]
    clear: Bool[Array, " traits"]  # more than noise would give


@jax.jit
def traits(peer: Tally) -> Traits:
    """Of one peer's two columns. Without centring, a good peer would have no weakness."""
    outcomes, labels = (matrices[0] for matrices in tally.matrices(peer))
    average = jnp.trace(outcomes) / jnp.maximum(jnp.trace(labels), 1e-12)
    found = spectral.spectrum((outcomes - average * labels)[None], len(labels))
    values, directions = found.values[0], found.directions[0]
    evidence = contract("ki,ij,kj->k", directions, labels, directions)
    accuracies = jnp.clip((1 + average + values / jnp.maximum(evidence, 1e-12)) / 2, 0, 1)
    noise = jnp.sqrt((evidence + 1) * jnp.maximum(1 - average**2, 0.05))
    return Traits(values, directions, accuracies, evidence, jnp.abs(values) > _DEVIATIONS * noise)
