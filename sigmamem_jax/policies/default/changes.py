"""Noticing that a peer has become better or worse, by a CUSUM test on its labels (Page, 1954).

For each direction a peer has a run: its labels since the evidence for such a change was last 0.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from sigmamem_jax.policies.rule import Batch

_SHIFT = 0.8  # in log-odds: the change that is tested for
_DRIFT = 0.4255  # e^shift − 1 − shift, which makes the score a supermartingale (Bennett)
_THRESHOLD = 11.0  # in nats
_MIN_LABELS = 30  # before which too little is expected of a peer
_MEMORY = 1e5  # labels

Sums = Float[Array, "3 peers"]  # the number of labels, their sum, and the sum that was expected


class Watch(NamedTuple):
    period: Sums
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


def step(state: Watch, batch: Batch, expected: Float[Array, "events peers"] | None) -> Watch:
    """With no forecast given, each peer is expected to do as it has since its last change."""
    if expected is None:
        expected = ((state.steady[1] + 0.5) / (state.steady[0] + 1))[None]
    # A weighted label is no sample of the peer's traffic. A weight of −1 retracts a label.
    weights = jnp.ones_like(batch.chance) if batch.weights is None else batch.weights
    counts = jnp.where(batch.graded & (jnp.abs(weights) == 1)[:, None], weights[:, None], 0)
    terms = counts, counts * jnp.where(batch.graded, batch.labels, 0), counts * expected
    period = state.period + jnp.stack([term.sum(axis=0) for term in terms])
    clock = jnp.where(batch.present.any(), batch.clock.max().astype(jnp.float32), state.clock)
    late = False if batch.live is None else batch.live.late[0]
    return state._replace(period=period, clock=jnp.where(late, state.clock, clock))


def refresh(state: Watch) -> tuple[Watch, Alarms]:
    runs = state.runs + jnp.where(state.steady[0] >= _MIN_LABELS, state.period, 0)[None]
    labels, right, expected = runs[:, 0], runs[:, 1], runs[:, 2]
    rate = expected / jnp.maximum(labels, 1)
    variance = labels * (rate * (1 - rate) + 0.02)
    scores = (
        _SHIFT * jnp.array([[-1.0], [1.0]], jnp.float32) * (right - expected) - _DRIFT * variance
    )
    alarmed = scores.max(axis=0) > _THRESHOLD
    run = jnp.where(scores[0] > scores[1], runs[0], runs[1])
    after, before = run[1:] / jnp.maximum(run[0], 1)
    found = jnp.stack([jnp.broadcast_to(1 + state.clock, after.shape), before, after])
    steady = state.steady + state.period[:2]
    steady *= _MEMORY / jnp.maximum(steady[0], _MEMORY)
    watch = Watch(
        jnp.zeros_like(state.period),
        jnp.where(((scores > 0) & ~alarmed)[:, None], runs, 0),
        jnp.where(alarmed, run[:2], steady),
        jnp.where(alarmed, found, state.found),
        state.clock,
    )
    return watch, Alarms(jnp.where(alarmed, run[0], 0), jnp.where(alarmed, after - before, 0))
