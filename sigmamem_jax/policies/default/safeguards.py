"""Limits on where routes may go: a baseline not to fall below, and a cap on a new peer's share.

The baseline has an account, as in conservative bandits (Wu et al., 2016). Each route adds an
allowance to it. Each route that leaves the baseline adds what it earned, less what the baseline
would have. While a pessimistic reading of that account is too low, every route is the baseline.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from sigmamem_jax.policies.default.forecast import Forecast
from sigmamem_jax.policies.rule import Batch

HOLDOUT = 0.1  # when exploring, the baseline keeps this share, so that the gain can be measured
NEW_LABELS = 30  # a peer is new until it has this many
_SPENT = 0.6  # of `max_loss`; the rest covers errors in the forecast of the baseline
_FADE = 1 - 2.0**-20  # so that float32 sums keep growing
_PRIOR_LOSS, _PRIOR_LABELS = 0.3, 2.0  # of a departure that was never graded
_MODEL_DEVIATIONS = 1.5
# Answers held in reserve, times the baseline's probability to this power. So the first departures
# are on tasks where the baseline is weak, and there is little to lose.
_RESERVE, _RESERVE_POWER = 7.0, 5


class Baseline(NamedTuple):
    peer: ArrayLike  # its index
    max_loss: ArrayLike


class Account(NamedTuple):
    """A departure is a route to another peer, while the baseline was available."""

    allowed: Float[Array, ""]
    departures: Float[Array, ""]
    graded: Float[Array, ""]
    gain: Float[Array, ""]  # on the graded departures
    variance: Float[Array, ""]  # of what the baseline would have earned on all departures
    forecast_gain: Float[Array, ""]  # on all departures, by a lower bound of the forecast


def init() -> Account:
    return Account(*(jnp.float32(0) for _ in Account._fields))


def held(
    account: Account,
    baseline: Baseline,
    propensities: Float[Array, "1 peers"],
    forecast: Forecast,
    event: Batch,
) -> Float[Array, "1 peers"]:
    """The propensities, with the share that the baseline must have."""
    probability = jax.nn.sigmoid(forecast.log_odds[0, baseline.peer])
    spare = account.allowed + _pessimistic_gain(account) - _RESERVE * probability**_RESERVE_POWER
    share = jnp.where(spare > 0, 0.0 if forecast.bonus is None else HOLDOUT, 1.0)
    share = jnp.where(event.present[0, baseline.peer], share, 0)
    return (1 - share) * propensities + share * jax.nn.one_hot(baseline.peer, propensities.shape[1])


def settle(
    account: Account, baseline: Baseline, routed: Int[Array, ""], forecast: Forecast, event: Batch
) -> Account:
    """After one event, or after its late labels. `routed` is −1 if it was no route."""
    pair = jnp.stack([routed.clip(0), baseline.peer])
    (own, theirs), (label, its_label) = (
        x[0, pair] for x in (jax.nn.sigmoid(forecast.log_odds), event.labels)
    )
    counts = (routed >= 0) & event.present[0, baseline.peer]
    ticks = counts if event.live is None else counts & ~event.live.late[0]
    left = counts & (routed != baseline.peer)
    weight = 1.0 if event.weights is None else jnp.sign(event.weights[0])  # −1 retracts a label
    graded = jnp.where(left & ~jnp.isnan(label), weight, 0)
    gain = jnp.nan_to_num(label - jnp.where(jnp.isnan(its_label), theirs, its_label))
    deviation = jnp.sqrt(jnp.sum(0.18 / forecast.support[0, pair]))
    departs, bounded = jnp.where(left & ticks, 1.0, 0), theirs.clip(0.05, 0.95)
    added = Account(
        jnp.where(ticks, _SPENT * baseline.max_loss, 0),
        departs,
        graded,
        graded * gain,
        departs * bounded * (1 - bounded),
        departs * (own - theirs - _MODEL_DEVIATIONS * deviation),
    )
    fade = jnp.where(ticks, _FADE, 1)
    return Account(*(fade * old + new for old, new in zip(account, added, strict=True)))


def _pessimistic_gain(account: Account) -> Float[Array, ""]:
    """One deviation below the estimate: from the departures' labels, or else from the forecast."""
    ungraded = jnp.maximum(account.departures - account.graded, 0)
    labels = account.graded + _PRIOR_LABELS
    seen = account.gain + ungraded * (account.gain - _PRIOR_LABELS * _PRIOR_LOSS) / labels
    variance = account.variance + 0.25 * ungraded * (1 + ungraded / labels)
    return jnp.maximum(
        seen - jnp.sqrt(variance), account.forecast_gain - jnp.sqrt(2 * account.variance)
    )


def capped(
    propensities: Float[Array, "events peers"],
    share: ArrayLike,
    new: Bool[Array, "events peers"],
    among_others: Float[Array, "events peers"],
) -> Float[Array, "events peers"]:
    """What a new peer has above its share goes to the others, if there are any."""
    has_others = among_others.sum(axis=1, keepdims=True) > 0
    kept = jnp.where(new & has_others, jnp.minimum(propensities, share), propensities)
    return kept + (propensities - kept).sum(axis=1, keepdims=True) * among_others
