import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sigmamem_jax import relations
from sigmamem_jax.errors import InputError
from sigmamem_jax.policies import select

pytestmark = pytest.mark.usefixtures("strict")


def families(rng, peers, events=60):
    """Outcomes of three families, whose members mostly share their luck."""
    luck = rng.standard_normal((events, 3))[:, rng.integers(3, size=peers)]
    return np.sign(luck + rng.standard_normal((events, peers)) + rng.normal(0, 0.5, peers))


def enumerated(matrix, utilities, scale=0.5, weight=1.0):
    bias = scale * (utilities - utilities.mean()) / utilities.std()
    coupling = weight * (matrix - np.diag(np.diag(matrix)))
    spins = np.array(list(itertools.product([-1, 1], repeat=len(bias))))
    mass = np.array([np.exp(bias @ y + y @ coupling @ y / 2) for y in spins])
    return mass @ spins / mass.sum()


@pytest.mark.parametrize("decay", [0, 0.9, 1])
def test_replay_and_write_match_a_float64_loop(decay):
    rng = np.random.default_rng(0)
    outcomes = families(rng, 5) * (rng.random((60, 5)) < 0.6)
    outcomes[7] = 0
    expected, state = np.zeros((5, 5)), relations.init(5)
    for row in outcomes:
        centred = np.where(row != 0, row - row.sum() / max(np.count_nonzero(row), 1), 0)
        expected = decay * expected + 0.1 * np.outer(centred, centred)
        state = relations.write(state, row, decay)
    halfway = relations.replay(relations.init(5), outcomes[:30], decay)
    np.testing.assert_allclose(state.matrix, expected, atol=1e-5)
    np.testing.assert_allclose(
        relations.replay(halfway, outcomes[30:], decay).matrix, expected, atol=1e-5
    )


@pytest.mark.parametrize("seed", range(4))
def test_exact_selection_matches_enumeration_among_the_available_peers(seed):
    rng = np.random.default_rng(seed)
    state = relations.replay(relations.init(6), families(rng, 6))
    available = np.arange(6) != seed
    utilities = np.where(available, rng.standard_normal(6), np.nan)
    expected = np.full(6, -1.0)
    matrix = np.asarray(state.matrix, float)[available][:, available]
    expected[available] = enumerated(matrix, utilities[available], 0.7, 0.5)
    found = relations.select(state, utilities, available, scale=0.7, weight=0.5)
    np.testing.assert_allclose(found.expectations, expected, atol=1e-5)
    assert found.peer == expected.argmax()


@pytest.mark.parametrize(("weight", "error", "regret"), [(0.1, 0.01, 0.001), (1.0, 0.2, 0.03)])
def test_mean_field_is_near_the_exact_answer(weight, error, regret):
    rng, errors, regrets, regrets_without = np.random.default_rng(0), [], [], []
    for _ in range(100):
        state, utilities = relations.replay(relations.init(12), families(rng, 12)), rng.random(12)
        exact = np.asarray(relations.select(state, utilities, weight=weight).expectations)
        found = relations.select(state, utilities, weight=weight, exact=False)
        errors.append(np.abs(np.asarray(found.expectations) - exact).mean())
        regrets.append(exact.max() - exact[found.peer])
        regrets_without.append(exact.max() - exact[utilities.argmax()])
    assert np.mean(errors) < error
    assert np.mean(regrets) < min(regret, np.mean(regrets_without) / 2)


def test_a_large_pool_selects_from_the_family_that_the_judge_favours():
    family = np.arange(200) < 100
    outcomes = np.where(family, 1, -1) * np.random.default_rng(0).choice([-1, 1], (30, 1))
    utilities = np.where(family, 1.0, 0.0)
    utilities[[3, 150]] = 1.5, 2
    assert relations.select(relations.replay(relations.init(200), outcomes), utilities).peer == 3


@pytest.mark.parametrize("exact", [True, False])
def test_selection_works_under_jit_vmap_and_grad_even_when_utilities_tie(exact):
    state = relations.replay(relations.init(6), families(np.random.default_rng(0), 6))
    utilities = np.array([np.full(6, 0.1), np.arange(6)], np.float32)

    def first(utilities):
        return relations.select(state, utilities, exact=exact).expectations[0]

    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(first)))(utilities)
    assert values[0] == pytest.approx(0, abs=1e-5)
    assert np.isfinite(gradients).all()
    step = 0.01 * np.eye(6, dtype=np.float32)[2]
    slope = (first(utilities[1] + step) - first(utilities[1] - step)) / 0.02
    assert abs(gradients[1, 2] - slope) < 1e-3


def test_limits_are_named():
    with pytest.raises(InputError, match=r"70,000 peers would take 19\.6 GB"):
        relations.init(70_000)
    with pytest.raises(InputError, match="peers available is 0"):
        relations.select(relations.init(2), np.ones(2), np.zeros(2, bool))
    with pytest.raises(InputError, match="too many to enumerate"):
        relations.select(relations.init(30), np.ones(30), exact=True)


@pytest.mark.slow
def test_a_replayed_selection_sees_earlier_labels_and_never_its_own():
    rng = np.random.default_rng(0)
    utilities = jnp.float32(rng.standard_normal((200, 4)))
    labels = jnp.float32(rng.random((200, 4)) < 0.5)
    found = [
        select.select(np.asarray(labels[:t]), np.arange(4), row).peer
        for t, row in enumerate(utilities)
    ]
    state, expected = relations.init(4), []
    for row, marks in zip(utilities, labels, strict=True):
        expected.append(int(relations.select(state, row).peer))
        state = relations.write(state, 2 * marks - 1)
    assert found == expected != utilities.argmax(axis=1).tolist()
