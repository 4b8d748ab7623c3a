"""Eigen-readouts, and the guarantees that the paper proves."""

import jax.numpy as jnp
import numpy as np
import pytest

from sigmamem_jax import competence
from sigmamem_jax.errors import InputError
from sigmamem_jax.kernels import packing
from tests.worlds import unit_rows

pytestmark = pytest.mark.usefixtures("strict")
seeded = pytest.mark.parametrize("seed", range(5))


def replayed(seed):
    rng = np.random.default_rng(seed)
    decay, rate = rng.uniform(0.5, 0.99), rng.uniform(0.1, 2)
    events = unit_rows(rng, 100, 6), rng.uniform(-1, 1, (100, 5))
    return competence.replay(competence.init(5, 6), *events, decay, rate)[0], decay, rate, rng


@seeded
def test_the_spectrum_matches_numpy(seed):
    state = replayed(seed)[0]
    matrices = np.asarray(competence.matrices(state), np.float64)
    values = np.linalg.eigvalsh(matrices)
    values = np.take_along_axis(values, np.argsort(-np.abs(values)), axis=1)
    shares = np.abs(values) / np.abs(values).sum(axis=1, keepdims=True)

    found = competence.spectrum(state, k=3)
    np.testing.assert_allclose(found.values, values[:, :3], atol=1e-4)
    np.testing.assert_allclose(found.norm, np.linalg.norm(matrices, 2, (1, 2)), rtol=1e-4)
    np.testing.assert_allclose(found.effective_rank, np.prod(shares**-shares, axis=1), rtol=1e-4)
    directions = np.asarray(found.directions)
    np.testing.assert_allclose(directions @ matrices, values[:, :3, None] * directions, atol=1e-4)
    np.testing.assert_allclose(np.linalg.norm(directions, axis=2), 1, atol=1e-5)
    assert np.all(directions.max(axis=2) >= -directions.min(axis=2))


def test_a_large_pools_spectrum_matches_numpy_on_awkward_matrices():
    rng, rank, peers = np.random.default_rng(0), 20, 1030
    events = unit_rows(rng, 300, rank), rng.choice([-1, 0, 1], (300, peers))
    matrices = np.array(
        competence.matrices(competence.replay(competence.init(peers, rank), *events)[0])
    )
    awkward = [
        [],
        [1],
        [1] * 20,
        [1, -1] * 3,
        [5, 5, 5 - 1e-5, 1e-4],
        0.1 ** np.arange(20),
        [2] * 3,
    ]
    for p, values in enumerate(awkward * 40):
        turn = np.linalg.qr(rng.standard_normal((rank, rank)))[0] if p % 4 else np.eye(rank)
        scale = 10.0 ** rng.integers(-25, 10)
        matrices[p] = scale * (turn[:, : len(values)] * values) @ turn.T[: len(values)]

    found = competence.spectrum(competence.Competence(packing.pack(jnp.asarray(matrices))), k=4)
    matrices, directions = np.float64(matrices), np.float64(found.directions)
    magnitudes = np.sort(np.abs(np.linalg.eigvalsh(matrices)))[:, ::-1]
    norms = np.maximum(magnitudes[:, :1], 1e-300)
    assert (np.abs(np.abs(np.float64(found.values)) - magnitudes[:, :4]) / norms).max() < 1e-5
    errors = directions @ matrices - np.float64(found.values)[:, :, None] * directions
    residuals = (np.linalg.norm(errors, axis=2) / norms).max(axis=1)
    assert residuals.max() < 1e-3
    np.testing.assert_allclose(found.residual, residuals, atol=1e-6)
    assert np.abs(directions @ directions.swapaxes(1, 2) - np.eye(4)).max() < 1e-3
    shares = magnitudes / np.maximum(magnitudes.sum(axis=1, keepdims=True), 1e-300)
    expected = np.prod(shares**-shares, axis=1) * magnitudes.any(axis=1)
    np.testing.assert_allclose(found.effective_rank, expected, rtol=2e-3)


def test_an_empty_memory_has_a_finite_spectrum():
    found = competence.spectrum(competence.init(5, 6), k=3)
    assert not (found.values.any() or found.norm.any() or found.effective_rank.any())
    assert np.isfinite(found.directions).all()


def test_k_past_the_rank_is_refused():
    with pytest.raises(InputError, match="from 1 to 6"):
        competence.spectrum(competence.init(5, 6), k=7)


@seeded
def test_matrices_are_exactly_symmetric(seed):
    matrices = np.asarray(competence.matrices(replayed(seed)[0]))
    np.testing.assert_array_equal(matrices, matrices.swapaxes(1, 2))


@seeded
def test_one_event_moves_each_eigenvalue_by_at_most_the_rate(seed):
    state, decay, rate, rng = replayed(seed)
    after = competence.write(state, unit_rows(rng, 6), rng.choice([-1, 1], 5), decay, rate)
    old, new = (np.sort(np.asarray(competence.spectrum(s).values)) for s in (state, after))
    moves = np.abs(new - decay * old)
    assert moves.max() <= rate * (1 + 1e-4)
    np.testing.assert_allclose(moves.sum(axis=1), rate, rtol=1e-3)


@seeded
def test_the_norm_saturates_at_rate_over_one_minus_decay(seed):
    state, decay, rate, rng = replayed(seed)
    bound = rate / (1 - decay)
    assert competence.spectrum(state).norm.max() <= bound
    same = np.tile(unit_rows(rng, 1, 6), (2000, 1))
    state, _ = competence.replay(state, same, -np.ones((2000, 5)), decay, rate)
    found = competence.spectrum(state)
    np.testing.assert_allclose(found.values[:, 0], -bound, rtol=1e-4)
    np.testing.assert_allclose(found.effective_rank, 1, atol=1e-2)


@pytest.mark.parametrize(("decay", "skill"), [(0.877, 0.0), (0.95, 0.6), (0.5, -0.3)])
def test_the_score_settles_at_its_mean_and_the_noise_does_not_grow(decay, skill):
    rng, rate = np.random.default_rng(0), 0.42
    outcomes = np.where(rng.random((2000, 2000)) < (1 + skill) / 2, 1, -1)
    same = np.tile(unit_rows(rng, 1, 2), (2000, 1))
    _, scores = competence.replay(competence.init(2000, 2), same, outcomes, decay, rate)
    noise = rate * np.sqrt((1 - skill**2) / (1 - decay**2))
    for row in np.asarray(scores)[[200, 1999]]:
        assert row.mean() == pytest.approx(rate * skill / (1 - decay), abs=0.1 * noise)
        assert row.std() == pytest.approx(noise, rel=0.06)
