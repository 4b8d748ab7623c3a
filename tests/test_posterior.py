"""The two regressions inside the default rules, against direct solutions in float64."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import optimize, special

from sigmamem_jax.policies import mixture, posterior, tally
from sigmamem_jax.policies.directions import Tasks, anchored
from sigmamem_jax.policies.rule import Batch
from tests.worlds import unit_rows


def batch_of(labels):
    labels, events = jnp.asarray(labels, jnp.float32), jnp.arange(len(labels))
    nothing = jnp.zeros(labels.shape, int)
    return Batch(
        events, Tasks(labels, labels), nothing == 0, labels, labels, nothing, nothing, labels[:, 0]
    )


def test_the_posterior_is_one_joint_ridge_regression():
    rng = np.random.default_rng(0)
    directions, asked = unit_rows(rng, 300, 4), rng.integers(3, size=300)
    y = rng.random(300) < 0.5 + 0.1 * asked + 0.3 * directions[:, 0]
    batch = batch_of(np.where(asked[:, None] == np.arange(4), y[:, None], np.nan))
    written = anchored(jnp.asarray(directions), posterior.ANCHOR)
    sums, _ = tally.replay(tally.init(1, 4, 5), written, batch.labels, jnp.ones(1))
    found = posterior.read(
        posterior.init(sums, posterior.RIDGES), sums, jnp.asarray(directions[:9])
    ).outcome

    inputs = np.hstack([np.ones((300, 1)), directions])
    design = np.hstack([inputs] + [inputs * (asked == p)[:, None] for p in range(4)])
    ridge = np.diag([1] + [6] * 4 + ([1] + [64] * 4) * 4)
    pool, *own = np.linalg.solve(design.T @ design + ridge, design.T @ (2 * y - 1)).reshape(5, 5)
    np.testing.assert_allclose(found, inputs[:9] @ (pool + np.array(own)).T, atol=1e-4)


def test_the_mixture_ends_near_the_batch_logistic_regression():
    rng = np.random.default_rng(0)
    signals = rng.standard_normal((2, 1600, 5)).astype(np.float32)
    labels = rng.random((1600, 5)) < special.expit(0.5 * signals[0] + signals[1] - 0.4)
    prior = jnp.array([1.0, 0.0])
    state, step = mixture.init(prior), jax.jit(mixture.step)
    for start in range(0, 1600, 32):
        period = jnp.asarray(labels[start : start + 32], jnp.float32)
        state, _ = step(state, signals[:, start : start + 32], period, period >= 0)
        state = mixture.refresh(state, prior, 1.0)

    mean = np.broadcast_to(signals.mean(axis=2, keepdims=True), signals.shape)
    features = np.concatenate([signals - mean, mean, np.ones((1, 1600, 5))])
    best = optimize.minimize(
        lambda w: -special.log_expit((2 * labels - 1) * np.tensordot(w, features, 1)).sum(),
        np.zeros(5),
    )
    np.testing.assert_allclose(state.weights, best.x, atol=0.05)
