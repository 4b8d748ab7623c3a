"""Check every kernel against float64 NumPy on this machine's default JAX device."""

import itertools
import sys

import jax
import numpy as np

from sigmamem_jax import competence, relations
from sigmamem_jax.kernels import agreement, dispatch, spectral

SHAPES = [(65, 3, 16), (300, 29, 16), (130, 7, 64)]  # events, peers, rank
DECAYS = [0, 0.01, 0.877, 0.999, 1]


def replay_checks():
    for form, shape in itertools.product(dispatch.FORMS, SHAPES):
        found = [agreement.errors(agreement.Case(*shape, decay), form) for decay in DECAYS]
        worst = np.max([list(errors.values()) for errors in found])
        yield "{}: {} events, {} peers, rank {}".format(form, *shape), worst


def spectrum_checks(rng):
    directions = rng.standard_normal((200, 16))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    state, _ = competence.replay(competence.init(8, 16), directions, rng.uniform(-1, 1, (200, 8)))
    expected = np.linalg.eigvalsh(np.asarray(competence.matrices(state), np.float64))
    found = np.sort(competence.spectrum(state).values)
    yield "spectrum", np.abs(found - expected).max() / np.abs(expected).max()
    tiled = spectral.tiled(state.packed, 4)
    error = np.abs(np.abs(tiled.values) - np.sort(np.abs(expected))[:, :-5:-1]).max()
    yield "spectrum, tiled", max(error / np.abs(expected).max(), tiled.residual.max())


def relations_checks(rng, peers=6):
    outcomes = rng.choice([-1.0, 1.0], (40, peers))
    matrix = np.zeros((peers, peers))
    for centred in outcomes - outcomes.mean(axis=1, keepdims=True):
        matrix = 0.9 * matrix + 0.1 * np.outer(centred, centred)
    state = relations.replay(relations.init(peers), outcomes)
    yield "relations", np.abs(state.matrix - matrix).max() / np.abs(matrix).max()

    utilities = rng.standard_normal(peers)
    bias = 0.5 * (utilities - utilities.mean()) / utilities.std()
    spins = np.array(list(itertools.product([-1, 1], repeat=peers)))
    np.fill_diagonal(matrix, 0)
    # Mean field is exact only in the limit of weak coupling.
    for name, exact, weight in [("exact", True, 1.0), ("mean field", False, 0.01)]:
        mass = np.exp(spins @ bias + weight * np.sum(spins @ matrix * spins, axis=1) / 2)
        found = relations.select(state, utilities, weight=weight, exact=exact).expectations
        yield f"selection: {name}", np.abs(found - mass @ spins / mass.sum()).max()


def main():
    print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}")
    print(f"The largest relative error in results and gradients; {agreement.TOLERANCE:g} passes.")
    rng, failed = np.random.default_rng(0), 0
    for name, error in itertools.chain(
        replay_checks(), spectrum_checks(rng), relations_checks(rng)
    ):
        passed = error <= agreement.TOLERANCE
        failed += not passed
        print(f"{'ok' if passed else 'FAILED':7}{error:8.1e}  {name}", flush=True)
    sys.exit(f"{failed} checks failed." if failed else 0)


if __name__ == "__main__":
    main()
