"""Noticing that a peer has become better or worse, by a CUSUM test on its labels (Page, 1954).

A peer has a run for a fall and a run for a rise. Each holds its labels since the evidence for such
a change was last 0. With s = −0.8 for a fall and 0.8 for a rise, that evidence in nats is

    s · (right − expected) − 0.4255 · (the variance of right)

It is tested once a period, and above 11 the peer is taken to have changed.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from sigmamem_jax.policies.feedback import Feedback, Request

_SHIFT = 0.8  # in log-odds: the change that is tested for
_DRIFT = 0.4255  # e^shift − 1 − shift, which makes the score a supermartingale (Bennett)
_THRESHOLD = 11.0
_MIN_LABELS = 30  # with fewer, too little is known of what to expect
_MEMORY = 1e5  # labels


class Watch(NamedTuple):
    """An axis of 3 holds the number of labels, their sum, and the sum that was expected."""

    period: Float[Array, "3 peers"]  # gathered in this period
    runs: Float[Array, "2 3 peers"]  # for a fall, and for a rise
    steady: Float[Array, "2 peers"]  # the number and the sum of the labels since the last change
    found: Float[Array, "3 peers"]  # the last change: 1 + its clock, and the rates before and after
    clock: Float[Array, ""]


class Alarms(NamedTuple):
    labels: Float[Array, " peers"]  # since the change; 0 where there is none
    shift: Float[Array, " peers"]  # in the rate of being right


def init(peers: int) -> Watch:
    shapes = (3, peers), (2, 3, peers), (2, peers), (3, peers), ()
    return Watch(*(jnp.zeros(shape, jnp.float32) for shape in shapes))


def steady_rates(state: Watch) -> Float[Array, "1 peers"]:
    """Return how often each peer has been right since its last change."""
    return ((state.steady[1] + 0.5) / (state.steady[0] + 1))[None]


def has_fallen(state: Watch) -> Bool[Array, " peers"]:
    """Say whose last change was for the worse."""
    return state.found[2] < state.found[1]


def tick(state: Watch, request: Request) -> Watch:
    """Note the time, by which a change is dated."""
    clock = request.clock.max().astype(jnp.float32)
    return state._replace(clock=jnp.where(request.pool_sizes.max() > 0, clock, state.clock))


def learn(state: Watch, feedback: Feedback, expected: Float[Array, "#events peers"]) -> Watch:
    # A weighted label is no sample of the peer's traffic. A weight of −1 takes a label back.
    is_sample = jnp.abs(feedback.weight) == 1
    counts = jnp.where(is_sample[:, None], feedback.weights, 0)
    terms = counts, counts * feedback.credit, counts * expected
    return state._replace(period=state.period + jnp.stack([term.sum(axis=0) for term in terms]))


def refresh(state: Watch) -> tuple[Watch, Alarms]:
    """Add the period to both runs, and test them."""
    runs = state.runs + jnp.where(state.steady[0] >= _MIN_LABELS, state.period, 0)[None]
    labels, right, expected = runs.swapaxes(0, 1)
    rate = expected / jnp.maximum(labels, 1)
    variance = labels * (rate * (1 - rate) + 0.02)
    signs = jnp.array([[-1.0], [1.0]], jnp.float32)
    scores = _SHIFT * signs * (right - expected) - _DRIFT * variance
    alarmed = scores.max(axis=0) > _THRESHOLD

    run = jnp.where(scores[0] > scores[1], runs[0], runs[1])
    after, before = run[1:] / jnp.maximum(run[0], 1)
    found = jnp.stack([jnp.broadcast_to(1 + state.clock, after.shape), before, after])
    steady = state.steady + state.period[:2]
    steady *= _MEMORY / jnp.maximum(steady[0], _MEMORY)
    watch = Watch(
        period=jnp.zeros_like(state.period),
        runs=jnp.where(((scores > 0) & ~alarmed)[:, None], runs, 0),
        steady=jnp.where(alarmed, run[:2], steady),
        found=jnp.where(alarmed, found, state.found),
        clock=state.clock,
    )
    return watch, Alarms(jnp.where(alarmed, run[0], 0), jnp.where(alarmed, after - before, 0))
