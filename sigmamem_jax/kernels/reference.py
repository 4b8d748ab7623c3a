"""The competence rule as a float64 NumPy loop: slow, plain, and what the fast forms must match."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float


def replay(
    matrices: Float[np.ndarray, "peers rank rank"],
    directions: Float[np.ndarray, "events rank"],
    outcomes: Float[np.ndarray, "events peers"],
    decay: float,
    rate: float,
) -> tuple[Float[np.ndarray, "peers rank rank"], Float[np.ndarray, "events peers"]]:
    """Read s = φᵀMφ, then write M ← γM + ηcφφᵀ, for each event in turn."""
    matrices = matrices.astype(np.float64)
    scores = np.zeros(outcomes.shape)
    for t, direction in enumerate(directions.astype(np.float64)):
        scores[t] = matrices @ direction @ direction
        written = np.multiply.outer(outcomes[t], np.outer(direction, direction))
        matrices = decay * matrices + rate * written
    return matrices, scores


class Gradients(NamedTuple):
    matrices: Float[np.ndarray, "peers rank rank"]
    directions: Float[np.ndarray, "events rank"]
    outcomes: Float[np.ndarray, "events peers"]
    decay: float
    rate: float


def gradients(
    matrices: Float[np.ndarray, "peers rank rank"],
    directions: Float[np.ndarray, "events rank"],
    outcomes: Float[np.ndarray, "events peers"],
    decay: float,
    rate: float,
    matrix_weights: Float[np.ndarray, "peers rank rank"],
    score_weights: Float[np.ndarray, "events peers"],
) -> Gradients:
    """The gradients of Σ matrix_weights ∘ M_final + Σ score_weights ∘ scores, by hand."""
    directions = directions.astype(np.float64)
    outcomes = outcomes.astype(np.float64)
    states = [matrices.astype(np.float64)]
    for t in range(len(directions)):
        states.append(replay(states[t], directions[t : t + 1], outcomes[t : t + 1], decay, rate)[0])

    adjoint = matrix_weights.astype(np.float64)
    adjoint = (adjoint + adjoint.swapaxes(1, 2)) / 2
    d_directions = np.zeros_like(directions)
    d_outcomes = np.zeros_like(outcomes)
    d_decay = d_rate = 0.0
    for t in reversed(range(len(directions))):
        direction = directions[t]
        pulled = adjoint @ direction
        d_decay += float(np.sum(adjoint * states[t]))
        d_rate += float(outcomes[t] @ pulled @ direction)
        d_outcomes[t] = rate * pulled @ direction
        d_directions[t] = 2 * (
            rate * outcomes[t] @ pulled + score_weights[t] @ (states[t] @ direction)
        )
        read = np.multiply.outer(score_weights[t], np.outer(direction, direction))
        adjoint = decay * adjoint + read
    return Gradients(adjoint, d_directions, d_outcomes, d_decay, d_rate)
