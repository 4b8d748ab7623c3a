"""Limits on where routes may go: a baseline not to fall below, and a cap on a new peer's share.

The baseline has an account, as in conservative bandits (Wu et al., 2016). Each route adds an
allowance to it. Each route that leaves the baseline adds what it earned, less what the baseline
would have. While a pessimistic reading of that account is too low, every route is the baseline.

The functions of the account take one event, and their arrays have no axis of events.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from sigmamem_jax.policies.default.forecast import Forecast
from sigmamem_jax.policies.feedback import Feedback, Request

HOLDOUT = 0.1  # when exploring, the baseline keeps this share, so that the gain can be measured
NEW_LABELS = 30  # a peer is new until it has this many
_SPENT = 0.6  # of `max_loss`; the rest covers errors in the forecast of the baseline
_FADE = 1 - 2.0**-20  # so that float32 sums keep growing
# A departure that was never graded is taken to lose this much, with the weight of so many labels.
_PRIOR_LOSS = 0.3
_PRIOR_LABELS = 2.0
_LABEL_VARIANCE = 0.18
_MODEL_DEVIATIONS = 1.5
# So many answers are held in reserve, times the baseline's probability to this power. The first
# departures are then on tasks where the baseline is weak, and there is little to lose.
_RESERVE = 7.0
_RESERVE_POWER = 5


class Baseline(NamedTuple):
    peer: ArrayLike  # its index
    max_loss: ArrayLike


class Account(NamedTuple):
    """A departure is a route to another peer, while the baseline was available."""

    allowed: Float[Array, ""]  # the loss that has been allowed so far
    departures: Float[Array, ""]
    graded: Float[Array, ""]  # how many of those have a label
    gain: Float[Array, ""]  # on the graded departures
    variance: Float[Array, ""]  # of what the baseline would have earned on all departures
    forecast_gain: Float[Array, ""]  # on all departures, by a lower bound of the forecast


def init() -> Account:
    return Account(*(jnp.float32(0) for _ in Account._fields))


def baseline_share(
    account: Account, baseline: Baseline, request: Request, forecast: Forecast
) -> Float[Array, ""]:
    """Return the probability with which this route must go to the baseline."""
    probability = jax.nn.sigmoid(forecast.log_odds[baseline.peer])
    spare = account.allowed + _pessimistic_gain(account) - _RESERVE * probability**_RESERVE_POWER
    share = jnp.where(spare > 0, 0.0 if forecast.bonus is None else HOLDOUT, 1.0)
    return jnp.where(request.present[baseline.peer], share, 0)


def tick(
    account: Account,
    baseline: Baseline,
    request: Request,
    routed: Int[Array, ""],
    forecast: Forecast,
) -> Account:
    """Add the allowance of one route, and the forecast of its gain if it is a departure."""
    counts = (routed >= 0) & request.present[baseline.peer]
    departs = _is_departure(baseline, request, routed).astype(jnp.float32)
    pair = jnp.stack([routed.clip(0), baseline.peer])
    own, theirs = jax.nn.sigmoid(forecast.log_odds[pair])
    deviation = jnp.sqrt(jnp.sum(_LABEL_VARIANCE / forecast.support[pair]))
    bounded = theirs.clip(0.05, 0.95)
    faded = Account(*(jnp.where(counts, _FADE, 1) * total for total in account))
    return faded._replace(
        allowed=faded.allowed + jnp.where(counts, _SPENT * baseline.max_loss, 0),
        departures=faded.departures + departs,
        variance=faded.variance + departs * bounded * (1 - bounded),
        forecast_gain=faded.forecast_gain
        + departs * (own - theirs - _MODEL_DEVIATIONS * deviation),
    )


def learn(account: Account, baseline: Baseline, feedback: Feedback, forecast: Forecast) -> Account:
    """Set a departure's label against the baseline's label, or else against its forecast."""
    own = feedback.routed.clip(0)
    departs = _is_departure(baseline, feedback.request, feedback.routed)
    graded = jnp.where(departs, jnp.sign(feedback.weight) * feedback.graded[own], 0)
    theirs = jnp.where(
        feedback.graded[baseline.peer] > 0,
        feedback.credit[baseline.peer],
        jax.nn.sigmoid(forecast.log_odds[baseline.peer]),
    )
    gain = graded * (feedback.credit[own] - theirs)
    return account._replace(graded=account.graded + graded, gain=account.gain + gain)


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


def _is_departure(baseline: Baseline, request: Request, routed: Int[Array, ""]) -> Bool[Array, ""]:
    return (routed >= 0) & (routed != baseline.peer) & request.present[baseline.peer]


def _pessimistic_gain(account: Account) -> Float[Array, ""]:
    """Return the better of two lower bounds on the gain: from labels, and from the forecast.

    An ungraded departure is credited with the mean graded gain, shrunk toward a loss of 0.3. Each
    bound then subtracts about a standard deviation.
    """
    ungraded = jnp.maximum(account.departures - account.graded, 0)
    labels = account.graded + _PRIOR_LABELS
    seen = account.gain + ungraded * (account.gain - _PRIOR_LABELS * _PRIOR_LOSS) / labels
    variance = account.variance + 0.25 * ungraded * (1 + ungraded / labels)
    return jnp.maximum(
        seen - jnp.sqrt(variance), account.forecast_gain - jnp.sqrt(2 * account.variance)
    )
