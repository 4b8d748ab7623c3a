"""Asking other peers beside the one that is served, so that learning risks only money.

A peer is tried if, with its whole bonus, it would score at least as much as any peer does with
none. It is no longer tried once it has had 4 · √(all labels so far) tries, so trials die away.
Of the events, evenly spaced ones may have trials, and so their share is never passed.
"""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from sigmamem_jax.policies import choice
from sigmamem_jax.policies.default.forecast import Forecast

MAX_TRIALS = 2  # on one event
OPTIMISM = 0.3  # of the bonus that is kept for the served peer, since trials do the exploring
_TRIES = 4.0
_CYCLE = 10_000  # events; the share is met in each such run of them, in whole numbers


def choose(
    share: ArrayLike,
    clock: Int[Array, " events"],
    forecast: Forecast,
    scores: Float[Array, "events peers"],
    bonus: Float[Array, "events peers"],
    eligible: Bool[Array, "events peers"],
    others: Bool[Array, "events peers"],
) -> Int[Array, "events trials"]:
    """Return the peers to try, and then −1s. They are among `others`. `scores` has no bonus."""
    assert forecast.tries is not None
    slots = jnp.floor(jnp.multiply(share, _CYCLE) + 1e-3).astype(jnp.int32)
    place = clock % _CYCLE
    has_room = (place + 1) * slots // _CYCLE > place * slots // _CYCLE

    hopes = scores + bonus
    best = scores.max(axis=1, where=eligible, initial=-jnp.inf, keepdims=True)
    enough = _TRIES * jnp.sqrt(1 + forecast.label_counts.sum(axis=1, keepdims=True))
    wanted = eligible & others & (hopes >= best) & (forecast.tries < enough)
    return choice.leading(hopes, wanted & has_room[:, None], MAX_TRIALS)
