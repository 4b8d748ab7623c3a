"""Limits on where routes may go: a baseline not to fall below, and a cap on a new peer's share.

The baseline has an account, as in conservative bandits (Wu et al., 2016). Each route adds an
allowance to it. Each route that leaves the baseline adds what it earned, less the baseline's label
or else the baseline's forecast. While nothing is spare, every route is the baseline:

    spare = allowed + gain − deviations · √(noise · V · (1 + V / W) + U) − margins

V sums p(1 − p) over the departures on which the baseline had no label, and W sums it over the
baseline's labels, so V / W is the error in its forecast. `noise` is the variance of its labels,
relative to that of binary ones. U is the variance of the departures that have no label.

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
# This gives a stored account its meaning. A baseline that only guards is allowed this share of
# `max_loss`, since nothing is bought with the rest.
GUARDED_SHARE = 0.6
_FADE = 1 - 2.0**-20  # so that float32 sums keep growing
# A departure that was never graded is taken to lose this much, with the weight of so many labels.
_PRIOR_LOSS = 0.3
_PRIOR_LABELS = 2.0
_LABEL_VARIANCE = 0.18
_DEVIATIONS = 1.1
_MODEL_DEVIATIONS = 2.0
# A departure is likelier where the baseline's forecast happens to be too low, and that forecast
# starts too low. These two margins, in answers for each unit of V and of V / W, allow for that.
_SELECTION_MARGIN = 0.05
_PRIOR_MARGIN = 0.5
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
    variance: Float[Array, ""]  # V, at the top of this file
    forecast_gain: Float[Array, ""]  # on all departures, by a lower bound of the forecast
    squares: Float[Array, ""]  # of the residuals of the baseline's labels
    binary_squares: Float[Array, ""]  # W, which is what those would be with no partial credit


def init() -> Account:
    return Account(*(jnp.float32(0) for _ in Account._fields))


def spare(account: Account, baseline: Baseline, forecast: Forecast) -> Float[Array, ""]:
    """Return how many more right answers may be lost, when the baseline is only a guard."""
    probability = jax.nn.sigmoid(forecast.log_odds[baseline.peer])
    reserve = _RESERVE * probability**_RESERVE_POWER
    return account.allowed + pessimistic_gain(account) - reserve


def baseline_share(
    spare: Float[Array, ""], baseline: Baseline, request: Request, explores: bool
) -> Float[Array, ""]:
    """Return the probability with which this route must go to the baseline."""
    share = jnp.where(spare > 0, HOLDOUT if explores else 0.0, 1.0)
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
    variance = _binary_variance(baseline, forecast)
    faded = Account(*(jnp.where(counts, _FADE, 1) * total for total in account))
    return faded._replace(
        allowed=faded.allowed + jnp.where(counts, GUARDED_SHARE * baseline.max_loss, 0),
        departures=faded.departures + departs,
        variance=faded.variance + departs * variance,
        forecast_gain=faded.forecast_gain
        + departs * (own - theirs - _MODEL_DEVIATIONS * deviation),
    )


def learn(account: Account, baseline: Baseline, feedback: Feedback, forecast: Forecast) -> Account:
    """Set a departure's label against the baseline's label, or else against its forecast."""
    own = feedback.routed.clip(0)
    departs = _is_departure(baseline, feedback.request, feedback.routed)
    graded = jnp.where(departs, jnp.sign(feedback.weight) * feedback.graded[own], 0)
    known = feedback.graded[baseline.peer]
    expected = jax.nn.sigmoid(forecast.log_odds[baseline.peer])
    residual = known * (feedback.credit[baseline.peer] - expected)
    variance = _binary_variance(baseline, forecast)
    return account._replace(
        graded=account.graded + graded,
        gain=account.gain + graded * (feedback.credit[own] - expected - residual),
        variance=jnp.maximum(account.variance - graded * known * variance, 0),
        squares=account.squares + residual**2,
        binary_squares=account.binary_squares + known * variance,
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


def _is_departure(baseline: Baseline, request: Request, routed: Int[Array, ""]) -> Bool[Array, ""]:
    return (routed >= 0) & (routed != baseline.peer) & request.present[baseline.peer]


def _binary_variance(baseline: Baseline, forecast: Forecast) -> Float[Array, ""]:
    probability = jax.nn.sigmoid(forecast.log_odds[baseline.peer]).clip(0.05, 0.95)
    return probability * (1 - probability)


def noise(account: Account) -> Float[Array, ""]:
    return jnp.minimum((account.squares + 0.5) / (account.binary_squares + 0.5), 1)


def pessimistic_gain(account: Account) -> Float[Array, ""]:
    """Return a lower bound on the gain, from the labels or, while they are few, from the forecast.

    An ungraded departure is credited with the mean graded gain, shrunk toward a loss of 0.3.
    """
    ungraded = jnp.maximum(account.departures - account.graded, 0)
    labels = account.graded + _PRIOR_LABELS
    seen = account.gain + ungraded * (account.gain - _PRIOR_LABELS * _PRIOR_LOSS) / labels
    unseen = noise(account) * account.variance
    unseen_to_seen = account.variance / (account.binary_squares + 0.25)
    of_baseline = unseen * (1 + unseen_to_seen)
    of_ungraded = 0.25 * ungraded * (1 + ungraded / labels)
    by_labels = seen - _DEVIATIONS * jnp.sqrt(of_baseline + of_ungraded)
    by_forecast = account.forecast_gain - _DEVIATIONS * jnp.sqrt(of_baseline + account.variance)
    bound = jnp.where(ungraded > account.graded, jnp.maximum(by_labels, by_forecast), by_labels)
    return bound - _SELECTION_MARGIN * unseen - _PRIOR_MARGIN * unseen_to_seen
