"""Whom a route in a version 1 journal named. That journal does not say, so it is decided again.

The release that wrote it counted the whole bonus under a budget. Its draw is repeated here from
today's estimates, which are otherwise the same. Its guard of a baseline cannot be repeated so.
"""

import warnings

import numpy as np
from scipy.special import softmax

from sigmamem_jax._base.folders import Folder
from sigmamem_jax.online.results import Estimates
from sigmamem_jax.online.state import Settings
from sigmamem_jax.policies.default.routing import BUDGET_OPTIMISM, FLOOR, TEMPERATURE
from sigmamem_jax.runtime.blocks import DRAWS, event_draws
from sigmamem_jax.storage.checkpointer import Position


def as_decided(estimates: Estimates, settings: Settings, seed: int, clock: int) -> str | None:
    """Return the peer that was drawn, or None if today's rule is to decide."""
    if settings.budget is None or settings.feedback != "chosen" or _has_limits(settings):
        return None
    names = sorted(estimates)
    terms = [(one.score, one.bonus, one.propensity) for one in map(estimates.get, names) if one]
    scores, bonuses, propensities = np.array(terms, float).T
    old_scores = scores + bonuses * (1 / BUDGET_OPTIMISM - 1)
    shift = softmax(old_scores / TEMPERATURE) - softmax(scores / TEMPERATURE)
    totals = np.cumsum(propensities + (1 - FLOOR) * shift)
    chance = event_draws(seed, clock).random(DRAWS)[-1]
    return names[int(np.argmax(totals > chance * totals[-1]))]


def warn_if_unsure(path: Folder, position: Position, settings: Settings) -> None:
    is_old = position.journal and position.journal.version == 1
    is_unsure = settings.baseline or (settings.budget is not None and _has_limits(settings))
    if is_old and is_unsure and position.applied > position.saved:
        warnings.warn(
            f"{path}: the last {position.applied - position.saved:,} changes were replayed from a "
            "version 1 journal, under today's limits on routes. A label that named no peer may "
            "have gone to another than before. To rule that out, load and save the store once "
            "with the release that wrote it.",
            stacklevel=3,
        )


def _has_limits(settings: Settings) -> bool:
    return settings.baseline is not None or settings.new_peer_share is not None
