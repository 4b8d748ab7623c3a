"""Which decisions to grade under a label budget: random ones, at a pace that keeps to it."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import log_ndtr, softmax

from sigmamem_jax._base import checks
from sigmamem_jax.errors import InputError

_RESERVE = 2.0  # the balance that is aimed at, in labels
_PACE = 4.0  # so many labels move the rate by an e-fold


class LabelBudget(NamedTuple):
    """The share of events to grade. Over a `horizon`, early ones get more of it; 0 is none."""

    fraction: float
    horizon: int


class LabelBudgetState(NamedTuple):
    balance: float = 0.0  # labels allowed so far, less those bought
    events: int = 0


def checked(fraction: float | None, horizon: int | None) -> LabelBudget | None:
    if horizon is not None:
        checks.count("label_horizon", horizon, high=1 << 30)
        if fraction is None:
            raise InputError("a label horizon is the length of a label budget. Give that too.")
    if fraction is None:
        return None
    checks.number("label_budget", fraction, 0, 1)
    return LabelBudget(float(fraction), horizon or 0)


def step(
    budget: LabelBudget, state: LabelBudgetState, draw: float
) -> tuple[LabelBudgetState, bool, float]:
    """Decide whether to grade one event, and give the chance of that. No whole label is owed."""
    allowed = budget.fraction
    if state.events < budget.horizon:  # an early label serves longer, so the rate falls in a line
        allowed += min(allowed, 1 - allowed) * (1 - (2 * state.events + 1) / budget.horizon)
    balance = state.balance + allowed
    rate = allowed * math.exp(min((balance - _RESERVE) / _PACE, 10)) if allowed < 1 else 1
    chance = min(rate, 1.0) * (balance > 1e-3)
    return LabelBudgetState(balance - (draw < chance), state.events + 1), draw < chance, chance


def picks(budget: LabelBudget, draws: Float[np.ndarray, " events"]) -> Bool[np.ndarray, " events"]:
    state = LabelBudgetState()
    bought = np.zeros(len(draws), bool)
    for t, draw in enumerate(draws.tolist()):
        state, bought[t], _ = step(budget, state, draw)
    return bought


def doubt(
    probabilities: Float[np.ndarray, " peers"],
    evidence: Float[np.ndarray, " peers"],
    groups: Float[np.ndarray, " peers"],
) -> float:
    """Return the chance that a runner-up was better, and that the labels would show it."""
    top = probabilities.argmax()
    variances = probabilities * (1 - probabilities) / (evidence + 2)
    best = probabilities[top]
    rivals = np.arange(len(groups)) != top
    log_better = log_ndtr((probabilities - best) / np.sqrt(variances + variances[top] + 1e-9))[
        rivals
    ]
    differ = best * (1 - probabilities) + probabilities * (1 - best)
    tells = np.where((groups == groups[top]) & (groups >= 0), 0, differ)[rivals]
    return (
        float(np.sum(softmax(2 * log_better) * np.exp(log_better) * tells)) if rivals.any() else 0.0
    )
