"""Spending as little as possible, within so much of a baseline's accuracy.

Only peers that cost less than the baseline may take its place. Each is charged

    price · its expected cost / the baseline's usual cost        price = 0.015 · exp(spare / swing)

where `spare` is what the baseline's account may still lose, and `swing` is about how far that
moves by chance. A peer therefore takes a task once the share of the cost that it saves, times the
price, is more than the accuracy that it is expected to lose there. As the allowance builds up, it
goes first to the peers and the tasks on which a point of accuracy saves the most.

Every function here takes one event, and its arrays have no axis of events.
"""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from sigmamem_jax.policies.default import costs, safeguards
from sigmamem_jax.policies.default.costs import CostState
from sigmamem_jax.policies.default.safeguards import Account, Baseline
from sigmamem_jax.policies.feedback import Request

_LOWEST_PRICE = 0.015  # in probability, for the whole cost of the baseline
_PRICE_RANGE = 4.0  # in e-folds
TRIAL_PRICE = 0.03  # Trials look for the peers that would be worth serving at this price.
OPTIMISM = 0.25  # of the bonus that is kept for a served peer, whose errors use up the allowance
_LEAST_LOSS = 0.005  # A bonus leaves a peer this far below the baseline, so that cost ranks them.


def spare(account: Account) -> Float[Array, ""]:
    """All of the allowance may be spent, but for the one answer that the next route may lose."""
    allowed = account.allowed / safeguards.GUARDED_SHARE
    reserve = jnp.minimum(2 * safeguards.noise(account), 1)
    return allowed + safeguards.pessimistic_gain(account) - reserve


def price(account: Account) -> Float[Array, ""]:
    swing = jnp.sqrt(safeguards.noise(account)) * (1 + jnp.sqrt(account.allowed))
    return _LOWEST_PRICE * jnp.exp(jnp.clip(spare(account) / swing, 0, _PRICE_RANGE))


def relative_costs(
    state: CostState, baseline: Baseline, request: Request
) -> tuple[Float[Array, " peers"], Bool[Array, " peers"]]:
    """Return each cost as a share of the baseline's usual one, and who may be chosen.

    A mean of a few costs is taken to be lower, or one dear answer would rule a peer out for good.
    """
    hopeful = state._replace(costs=state.costs * state.counts / (state.counts + 1))
    expected = costs.expected(hopeful, request)
    theirs = expected[baseline.peer]
    usual = jnp.where(state.costs[baseline.peer] > 0, state.costs[baseline.peer], theirs)
    is_baseline = jnp.arange(len(expected)) == baseline.peer
    eligible = (expected < theirs) | is_baseline | ~request.present[baseline.peer]
    return jnp.minimum(expected / jnp.maximum(usual, 1e-20), 1e6), eligible


def limited(
    bonus: Float[Array, " peers"], probabilities: Float[Array, " peers"], baseline: Baseline
) -> Float[Array, " peers"]:
    """Keep the bonus from making any peer seem as good as the baseline."""
    room = probabilities[baseline.peer] - _LEAST_LOSS - probabilities
    return jnp.minimum(bonus, jnp.maximum(room, 0))
