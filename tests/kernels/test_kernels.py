"""The three forms of the competence rule, held together."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sigmamem_jax import competence
from sigmamem_jax.errors import InputError
from sigmamem_jax.kernels import agreement, dispatch, reference
from sigmamem_jax.kernels.agreement import Case
from tests.worlds import unit_rows

pytestmark = pytest.mark.usefixtures("strict")
every_form = pytest.mark.parametrize("form", dispatch.FORMS)


def events(count=40, peers=3, rank=4, seed=0):
    rng = np.random.default_rng(seed)
    return unit_rows(rng, count, rank), rng.choice([-1, 0, 1], (count, peers)).astype(np.float32)


def assert_agrees(case, form, chunk_size=None):
    errors = agreement.errors(case, form, chunk_size)
    assert all(error < agreement.TOLERANCE for error in errors.values()), (case, errors)


@every_form
@pytest.mark.parametrize("length", [0, 1, 64, 65])
def test_scores_state_and_gradients_match_the_float64_loop(form, length):
    for seed, decay in enumerate([0, 0.01, 0.5, 0.877, 0.999, 1]):
        for observed in [0, 0.1, 1]:
            assert_agrees(Case(length, 3, 5, decay, observed, seed), form, chunk_size=64)


@pytest.mark.parametrize("shape", [(5000, 2, 4), (201, 6, 1), (333, 40, 16)])
def test_the_default_schedule_matches_it(shape):
    for decay in [0.9, 1]:
        assert_agrees(Case(*shape, decay), form=None)


def test_the_float64_loop_matches_a_case_worked_by_hand():
    directions = np.array([[1, 0], [0.6, 0.8], [0, 1]])
    outcomes = np.array([[1.0], [-1], [0]])
    matrices, scores = reference.replay(np.zeros((1, 2, 2)), directions, outcomes, 0.5, 2.0)
    np.testing.assert_allclose(scores[:, 0], [0, 0.72, -1.28])
    np.testing.assert_allclose(matrices[0], [[0.14, -0.48], [-0.48, -0.64]])


def test_the_float64_gradients_match_finite_differences():
    rng = np.random.default_rng(0)

    def draw():
        square = rng.standard_normal((2, 3, 3))
        rest = rng.standard_normal((7, 3)), rng.standard_normal((7, 2)), rng.random(), rng.random()
        return [square + square.swapaxes(1, 2), *rest]

    inputs, steps, weights = draw(), draw(), (rng.random((2, 3, 3)), rng.random((7, 2)))

    def loss(i, size):
        moved = [x + size * steps[i] if j == i else x for j, x in enumerate(inputs)]
        return sum(np.sum(w * y) for w, y in zip(weights, reference.replay(*moved), strict=True))

    for i, gradient in enumerate(reference.gradients(*inputs, *weights)):
        slope = (loss(i, 1e-6) - loss(i, -1e-6)) / 2e-6
        assert np.sum(gradient * steps[i]) == pytest.approx(slope, rel=1e-6)


@every_form
def test_a_score_never_sees_its_own_label_or_a_later_one(form):
    directions, outcomes = events()
    changed = outcomes.copy()
    changed[21:] = 1 - np.abs(changed[21:])
    first, second = (
        competence.replay(competence.init(3, 4), directions, c, form=form, chunk_size=16)[1]
        for c in (outcomes, changed)
    )
    np.testing.assert_array_equal(first[:22], second[:22])
    assert np.all(first[22] != second[22])


@every_form
def test_jit_vmap_and_grad_compose(form):
    directions, outcomes = events()
    decays, ones = np.array([0, 0.7, 1], np.float32), np.ones(outcomes.shape)

    def loss(decay):
        return competence.replay(competence.init(3, 4), directions, outcomes, decay, form=form)[
            1
        ].sum()

    zeros = np.zeros((3, 4, 4))
    expected = [
        reference.gradients(zeros, directions, outcomes, float(d), 1.0, zeros, ones).decay
        for d in decays
    ]
    np.testing.assert_allclose(jax.jit(jax.vmap(jax.grad(loss)))(decays), expected, rtol=1e-4)


def test_one_event_at_a_time_equals_replay_and_the_start_stays_usable():
    directions, outcomes = events()
    state = start = competence.init(3, 4)
    final, scores = competence.replay(start, directions, outcomes, 0.9, 0.3)
    for direction, outcome, score in zip(directions, outcomes, scores, strict=True):
        np.testing.assert_allclose(competence.read(state, direction), score, atol=1e-6)
        readouts = np.asarray(competence.readouts(state, direction))
        np.testing.assert_allclose(readouts @ direction, score, atol=1e-6)
        state = competence.write(state, direction, outcome, 0.9, 0.3)
    np.testing.assert_allclose(state.packed, final.packed, atol=1e-6)
    assert not competence.matrices(start).any()


def test_rebasing_equals_having_written_the_transformed_directions():
    directions, outcomes = events()
    transform = np.linalg.qr(np.random.default_rng(1).standard_normal((4, 4)))[0][:3]
    state, _ = competence.replay(competence.init(3, 4), directions, outcomes)
    expected, _ = reference.replay(
        np.zeros((3, 3, 3)), directions @ transform.T, outcomes, 0.99, 1.0
    )
    found = competence.matrices(competence.rebase(state, transform))
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_new_values_of_decay_and_rate_do_not_recompile():
    directions, outcomes = events()
    competence.replay(competence.init(3, 4), directions, outcomes, 0.5, 1.0)
    with jax.no_tracing():
        _, scores = competence.replay(competence.init(3, 4), directions, outcomes, 1, np.float64(2))
    assert np.asarray(scores).any()


def test_70_000_peers():
    directions, outcomes = events(20, 70_000, 4)
    _, scores = competence.replay(competence.init(70_000, 4), directions, outcomes)
    _, expected = reference.replay(np.zeros((5, 4, 4)), directions, outcomes[:, -5:], 0.99, 1.0)
    np.testing.assert_allclose(scores[:, -5:], expected, atol=1e-5)


def test_bfloat16_inputs_are_summed_in_float32():
    ones = jnp.ones((600, 1), jnp.bfloat16)
    _, scores = competence.replay(competence.init(1, 1), ones, ones, 0.999)
    assert scores[-1, 0] == pytest.approx((1 - 0.999**599) / 0.001, rel=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"directions": np.ones((40, 5))}, r"shape \(40, 5\).*rank=4"),
        ({"directions": np.ones((40, 4))}, "divide each by its norm"),
        ({"outcomes": np.ones((39, 3))}, "events=40, peers=3"),
        ({"outcomes": np.full((40, 3), 7)}, r"outcomes\[0, 0\] is 7"),
        ({"outcomes": np.full((40, 3), np.nan)}, "0 for not observed"),
        ({"outcomes": np.ones((40, 3), bool)}, r"Give 2 \* right - 1"),
        ({"decay": 1.5}, "decay is 1.5"),
        ({"rate": np.inf}, "rate is inf"),
        ({"form": "fast"}, "Choose from recurrent"),
        ({"chunk_size": 0}, "chunk_size is 0"),
    ],
)
def test_bad_arguments_are_named(change, message):
    arguments = dict(zip(["directions", "outcomes"], events(), strict=True)) | change
    with pytest.raises(InputError, match=message):
        competence.replay(competence.init(3, 4), **arguments)
