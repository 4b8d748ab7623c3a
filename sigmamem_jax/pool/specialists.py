"""Who is a specialist, and at what: the spectrum of each peer's relative competence.

With r a label less what the peer's level and the task's ease predict, that competence is

    R = Σ r φφᵀ

An eigenvector v of R stands for a kind of task: the tenth of all tasks with the largest (v·φ)².
An eigenvalue is no evidence by itself, since noise has large ones too. So R is summed over every
other event, and a kind is shown only if the peer's r on it is clear of noise on the remaining ones.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import ndtri

from sigmamem_jax.pool.sample import Sample

MIN_LABELS = 400  # With fewer, a kind has too few labels in the second half to be tested.

_SHARE = 0.1  # of the tasks, in a kind
_TRIED = (-1, 0, -2, 1)  # The two largest eigenvalues, and the two smallest.
_FALSE_ALARMS = 0.02  # the chance of showing any trait in a pool that has none
_LEAST_GAIN = 0.04
_FEWEST_TESTED = 15
_EXAMPLES = 3


class Specialty(NamedTuple):
    """A kind of task on which a peer does clearly better or worse than is usual for it.

    What is usual allows for the peer's own level, and for how the pool does on those tasks.

    Attributes:
        gain: its accuracy there less the usual, on events that did not serve to find the kind.
        accuracy: its accuracy on those events.
        labels: how many they are.
        examples: a few such tasks.
        direction: the eigenvector that stands for the kind.
    """

    gain: float
    accuracy: float
    labels: int
    examples: tuple[str, ...]
    direction: tuple[float, ...]


def specialties(sample: Sample, peers: Iterable[int]) -> dict[str, tuple[Specialty, ...]]:
    """Return the specialties of each of these peers that has any, the largest gain first."""
    tested = sample.graded.sum(axis=0) >= MIN_LABELS
    if not (tested.any() and sample.vectors.any() and len(sample.peers) > 1):
        return {}
    bar = ndtri(1 - _FALSE_ALARMS / (len(_TRIED) * tested.sum()))
    found = {sample.peers[peer]: _of_peer(sample, peer, bar) for peer in peers if tested[peer]}
    return {name: own for name, own in found.items() if own}


def tasks_of(
    direction: Iterable[float], directions: Float[np.ndarray, "events rank"]
) -> Bool[np.ndarray, " events"]:
    """Mark the tasks of the kind that this eigenvector stands for."""
    likeness = (directions @ np.fromiter(direction, float)) ** 2
    return likeness >= np.quantile(likeness, 1 - _SHARE)  # type: ignore[no-any-return]


def _of_peer(sample: Sample, peer: int, bar: float) -> tuple[Specialty, ...]:
    events = np.flatnonzero(sample.graded[:, peer])
    directions = sample.directions[events]
    residuals = sample.residuals[events, peer]
    # A coin parts the events, since a log's order may itself alternate between topics.
    is_held_out = np.random.default_rng(0).random(len(sample.labels))[events] < 0.5
    seen = directions[~is_held_out]
    _, eigenvectors = np.linalg.eigh((seen * residuals[~is_held_out, None]).T @ seen)

    found = []
    covered = np.zeros(len(events), bool)
    for place in _TRIED:
        direction = eigenvectors[:, place]
        kind = tasks_of(direction, directions)
        own = residuals[kind & is_held_out]
        if len(own) < _FEWEST_TESTED or covered[kind].mean() > 0.5:
            continue
        gain = own.mean() if place < 0 else -own.mean()
        error = np.sqrt(max(np.mean(own**2), np.mean(residuals**2)) / len(own))
        if gain < max(bar * error, _LEAST_GAIN):
            continue
        covered |= kind
        likeliest = events[np.argsort(-((directions @ direction) ** 2))[:50]]
        examples = dict.fromkeys(filter(None, (sample.texts[t] for t in likeliest)))
        specialty = Specialty(
            gain=float(own.mean()),
            accuracy=float(sample.labels[events[kind & is_held_out], peer].mean()),
            labels=len(own),
            examples=tuple(examples)[:_EXAMPLES],
            direction=tuple(direction.tolist()),
        )
        found.append(specialty)
    return tuple(sorted(found, key=lambda specialty: -specialty.gain))
