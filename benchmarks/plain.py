"""The competence rule as a plain `lax.scan` over full matrices, and a head's loss on it."""

import jax
import jax.numpy as jnp

from sigmamem_jax.nn.head import unit
from sigmamem_jax.policies import readout, tally
from sigmamem_jax.training.losses import choice_loss


@jax.jit
def scan(matrices, directions, outcomes, decay, rate):
    def step(matrices, event):
        direction, outcome = event
        scores = jnp.einsum("pij,j->pi", matrices, direction, precision="highest") @ direction
        written = (rate * outcome)[:, None, None] * jnp.outer(direction, direction)
        return decay * matrices + written, scores

    return jax.lax.scan(step, matrices, (directions, outcomes))


def window_loss(head, _, window, __):
    """A head's loss without dropout, with each event in turn on full matrices."""
    directions, labels = unit(head.project(head.standardise(window.vectors))), window.labels
    written = jnp.concatenate([2 * labels - 1, jnp.ones_like(labels)], axis=1)
    empty = jnp.zeros((written.shape[1], head.rank, head.rank))
    _, scores = scan(empty, directions, written, head.decay, 1.0)
    sums = tally.Sums(*jnp.split(scores, 2, axis=1))
    return choice_loss(readout.scores(sums, head.rate), labels)
