"""Each kernel's largest relative error against float64 NumPy, on the default device."""

import itertools
from collections.abc import Iterator

import jax
import numpy as np

from sigmamem_jax import competence, relations
from sigmamem_jax.bench.workloads import random_events
from sigmamem_jax.kernels import agreement, dispatch, fused, spectral, window
from sigmamem_jax.kernels.agreement import Case

Errors = Iterator[tuple[str, float]]

_SHAPES = [(300, 29, 16), (65, 3, 16), (130, 7, 64)]  # events, peers, rank
_DECAYS = [0, 0.01, 0.877, 0.999, 1]


def errors(thorough: bool) -> Errors:
    """Unless it is thorough, only of the forms that a large pool runs."""
    yield from _of_replay(thorough)
    yield from _of_spectrum(thorough)
    if thorough:
        yield from _of_relations()


def _of_replay(thorough: bool) -> Errors:
    """In scores, final states and gradients."""
    built = fused.instruction_sets() if jax.default_backend() == "cpu" else ()
    forms = (*dispatch.FORMS, *built) if thorough else ("chunked", *built[:1])
    for form, shape in itertools.product(forms, _SHAPES if thorough else _SHAPES[:1]):
        found = [agreement.errors(Case(*shape, decay), form).values() for decay in _DECAYS]
        name = "replay, {}: {} events, {} peers, rank {}".format(form, *shape)
        yield name, float(np.max([*itertools.chain(*found)]))
    short = agreement.errors(Case(*_SHAPES[0], 0.877), None, None, int(window.horizon(0.877)))
    yield "replay, window", float(np.max([*short.values()]))


def _of_spectrum(thorough: bool) -> Errors:
    state, _ = competence.replay(competence.init(8, 16), *random_events(200, 8, 16))
    exact = np.linalg.eigvalsh(np.asarray(competence.matrices(state), np.float64))
    top = np.sort(np.abs(exact))[:, :-5:-1]
    norm = np.abs(exact).max()
    forms = {"eigh": lambda: competence.spectrum(state, 4)}
    forms |= {"tiled": lambda: spectral.tiled(state.packed, 4)} if thorough else {}
    for name, form in forms.items():
        found = form()  # type: ignore[no-untyped-call]
        error = np.abs(np.abs(found.values) - top).max() / norm
        yield f"spectrum, {name}", float(np.maximum(error, found.residual.max()))


def _of_relations(peers: int = 6) -> Errors:
    rng = np.random.default_rng(0)
    outcomes = rng.choice([-1.0, 1.0], (40, peers))
    matrix = np.zeros((peers, peers))
    for centred in outcomes - outcomes.mean(axis=1, keepdims=True):
        matrix = 0.9 * matrix + 0.1 * np.outer(centred, centred)
    state = relations.replay(relations.init(peers), outcomes)
    yield "relations", float(np.abs(state.matrix - matrix).max() / np.abs(matrix).max())

    utilities = rng.standard_normal(peers)
    bias = 0.5 * (utilities - utilities.mean()) / utilities.std()
    spins = np.array(list(itertools.product([-1, 1], repeat=peers)))
    np.fill_diagonal(matrix, 0)
    # Mean field is exact only in the limit of weak coupling.
    for name, exact, weight in [("exact", True, 1.0), ("mean field", False, 0.01)]:
        mass = np.exp(spins @ bias + weight * np.sum(spins @ matrix * spins, axis=1) / 2)
        found = relations.select(state, utilities, weight=weight, exact=exact).expectations
        yield f"selection, {name}", float(np.abs(found - mass @ spins / mass.sum()).max())
