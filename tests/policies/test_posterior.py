"""The two regressions inside the default rules, against direct solutions in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special
from scipy.special import logit

from sigmamem_jax import InputError
from sigmamem_jax.policies import Default, Explorer, tally
from sigmamem_jax.policies.default import batched, mixture, posterior
from sigmamem_jax.policies.default.forecast import Forecaster
from sigmamem_jax.policies.directions import Tasks, anchored
from sigmamem_jax.policies.feedback import Feedback
from sigmamem_jax.policies.rule import Batch
from sigmamem_jax.runtime import periods
from tests.worlds import unit_rows


def batch_of(labels):
    labels, events = jnp.asarray(labels, jnp.float32), jnp.arange(len(labels))
    nothing = jnp.zeros(labels.shape, int)
    return Batch(
        events, Tasks(labels, labels), nothing == 0, labels, labels, nothing, nothing, labels[:, 0]
    )


def taught(state, signals, batch):
    return mixture.learn(state, Feedback.of(batch), mixture.predict(state, signals, batch.present))


@pytest.mark.parametrize("anchor", [1.0, 0.3])
def test_the_posterior_is_one_joint_ridge_regression(anchor):
    rng = np.random.default_rng(0)
    directions, asked = unit_rows(rng, 300, 4), rng.integers(3, size=300)
    y = rng.random(300) < 0.5 + 0.1 * asked + 0.3 * directions[:, 0]
    batch = batch_of(np.where(asked[:, None] == np.arange(4), y[:, None], np.nan))
    written = anchored(jnp.asarray(directions), anchor)
    sums, _ = tally.replay(tally.init(1, 4, 5), written, batch.labels, jnp.ones(1))
    first = posterior.init(4, 4, posterior.RIDGES)
    solved = posterior.solve(first, sums, jnp.float32(1), posterior.RIDGES, anchor)
    level, labels = posterior.levels(solved, posterior.level_sums(solved, sums, anchor))
    np.testing.assert_allclose(labels, 7 + np.bincount(asked, minlength=4), rtol=1e-5)
    found = level + posterior.predict(solved, jnp.asarray(directions[:9])).shift

    inputs = np.hstack([np.ones((300, 1)), directions])
    design = np.hstack([inputs] + [inputs * (asked == p)[:, None] for p in range(4)])
    ridge = np.diag([1] + [10] * 4 + ([7] + [100] * 4) * 4)
    pool, *own = np.linalg.solve(design.T @ design + ridge, design.T @ (2 * y - 1)).reshape(5, 5)
    np.testing.assert_allclose(found, inputs[:9] @ (pool + np.array(own)).T, atol=1e-4)


@pytest.mark.slow
def test_the_mixture_ends_near_the_batch_logistic_regression():
    rng = np.random.default_rng(0)
    signals = rng.standard_normal((2, 1600, 5)).astype(np.float32)
    labels = rng.random((1600, 5)) < special.expit(0.5 * signals[0] + signals[1] - 0.4)
    prior = jnp.array([1.0, 0.0])
    state, step = mixture.init(prior), jax.jit(taught)
    for start in range(0, 1600, 32):
        period = jnp.asarray(labels[start : start + 32], jnp.float32)
        state = step(state, [*signals[:, start : start + 32]], batch_of(period))
        state = mixture.refresh(state, prior, 1.0)

    mean = np.broadcast_to(signals.mean(axis=2, keepdims=True), signals.shape)
    features = np.concatenate([signals - mean, mean, np.ones((1, 1600, 5))])
    best = optimize.minimize(
        lambda w: -special.log_expit((2 * labels - 1) * np.tensordot(w, features, 1)).sum(),
        np.zeros(5),
    )
    np.testing.assert_allclose(state.weights, best.x, atol=0.05)


def test_the_mixture_unlearns_a_signal_that_stops_helping():
    rng, prior = np.random.default_rng(0), jnp.zeros(1)
    signals = rng.standard_normal((600, 1, 32, 4)).astype(np.float32)
    slopes = np.where(np.arange(600) < 300, 1, -1)[:, None, None]
    labels = np.float32(rng.random((600, 32, 4)) < 1 / (1 + np.exp(-slopes * signals[:, 0])))

    def period(state, events):
        state = taught(state, [*events[0]], batch_of(events[1]))
        return mixture.refresh(state, prior, 1.0), None

    state, _ = jax.lax.scan(period, mixture.init(prior), (signals, labels))
    assert state.weights[0] == pytest.approx(-1, abs=0.1)  # with no forgetting, the halves cancel


def test_the_forecast_before_any_refresh_is_a_float64_loop():
    rng, events = np.random.default_rng(0), 200
    coordinates = rng.standard_normal((events, 3)).astype(np.float32)
    variances = np.tile(np.float32([4, 1, 0.5]), (events, 1))
    labels = np.float32(rng.choice([0, 0.5, 1, np.nan], (events, 4)))
    forecaster = Forecaster(rank=3, task_decays=(0.99, 0.9), recent_decays=(0.8,))
    weights = np.float32([1, 0.7, 0.5, 0.3])
    state = forecaster.init(4)
    mixed = state.mixture._replace(weights=jnp.array([*weights, *weights, 0.1]))
    whole = np.zeros((events, 4), np.int32)
    tasks, present = Tasks(*jax.device_put((coordinates, variances))), whole == 0
    batch = Batch(np.arange(events), tasks, present, labels, labels, whole, whole, labels[:, 0])
    found = jax.jit(batched.forecasts)(forecaster, state._replace(mixture=mixed), batch)

    rows = coordinates * (variances / 4 + 0.01) ** -0.25
    rows = np.c_[np.full(events, 0.3), rows / np.linalg.norm(rows, axis=1, keepdims=True)]
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    right, graded = np.nan_to_num(labels).astype(float), ~np.isnan(labels)
    for t in range(events):
        ages, likeness = np.arange(t)[::-1], (rows[:t] @ rows[t]) ** 2

        def rate(say, prior, strength, t=t):
            return (say @ right[:t] + strength * prior) / (say @ graded[:t] + strength)

        pool = ((0.99**ages @ right[:t]).sum() + 1) / ((0.99**ages @ graded[:t]).sum() + 2)
        record = rate(0.99**ages, pool, 8)
        rates = [rate(decay**ages * likeness, record, 2) for decay in (0.99, 0.9)]
        odds = logit(0.005 + 0.99 * np.array([record, *rates, rate(0.8**ages, record, 16)]))
        odds[1:] -= odds[0]
        np.testing.assert_allclose(found.log_odds[t], weights @ odds + 0.1, atol=1e-4)


def test_an_ungraded_event_adds_nothing_to_the_mixture():
    state, signals = mixture.init(jnp.ones(1)), jnp.arange(8.0).reshape(1, 2, 4)
    after = taught(state, [*signals], batch_of(jnp.full((2, 4), jnp.nan)))
    jax.tree.map(np.testing.assert_array_equal, after, state)


def test_an_explorer_forgets_at_the_decay_that_it_is_given():
    rule = Default(Explorer(rank=2, task_decays=(0.5,), anchor=2.0))
    labels = np.where(np.arange(2) == 0, 1.0, np.full((40, 1), np.nan))
    batch = batch_of(labels)._replace(tasks=Tasks(jnp.ones((40, 2)), jnp.ones((40, 2))))
    state, _ = jax.jit(periods.run, static_argnums=3)(rule, rule.init(2), batch, False)
    _, counts, _ = posterior.level_sums(state.forecaster.posterior, state.forecaster.tasks, 2.0)
    np.testing.assert_allclose(counts, [2, 0], atol=1e-4)  # 1 + ½ + ¼ + …


@pytest.mark.parametrize(
    "setting", [{"task_decays": (0.9, 0.99)}, {"recent_decays": (0.01,)}, {"anchor": 0.0}]
)
def test_an_explorer_refuses_by_name_what_it_cannot_honour(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        Explorer(**setting)
