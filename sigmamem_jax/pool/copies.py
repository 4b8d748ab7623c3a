"""Who are near copies: groups whose labels agree far beyond what their accuracies explain.

The measure is Cohen's κ = 1 − (how often two peers disagree) / (how often they would by chance).
Hard tasks raise it for every pair, so the bar is halfway from the pool's usual κ to 1.
"""

from itertools import compress

import numpy as np
from jaxtyping import Float
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from sigmamem_jax.pool.sample import Sample

MIN_SHARED = 50  # events, on which both of a pair were graded

_LOWEST_BAR = 0.6
_DEVIATIONS = 2.0


def groups(sample: Sample) -> list[list[str]]:
    """Return the groups in which every pair clears the bar, the largest first."""
    agreement, error = _agreements(sample)
    pairs = squareform(agreement, checks=False)
    known = pairs[~np.isnan(pairs)]
    if not len(known):
        return []
    # The lower quartile stays that of unrelated peers even if half the pool are copies.
    usual = np.quantile(known, 0.25, method="lower") if len(known) > 1 else _LOWEST_BAR
    bar = max((1 + min(usual, 0.9)) / 2, _LOWEST_BAR)
    at_least = np.nan_to_num(squareform(agreement - _DEVIATIONS * error, checks=False))
    tree = hierarchy.linkage(np.clip(1 - at_least, 0, 2), "complete")
    clusters = hierarchy.fcluster(tree, 1 - bar, "distance")
    shared = np.flatnonzero(np.bincount(clusters) > 1)
    found = [list(compress(sample.peers, clusters == one)) for one in shared]
    return sorted(found, key=lambda names: (-len(names), names))


def can_tell(sample: Sample) -> bool:
    counts = sample.graded.sum(axis=1)
    return bool(np.count_nonzero(counts > 1) >= MIN_SHARED)


def _agreements(
    sample: Sample,
) -> tuple[Float[np.ndarray, "peers peers"], Float[np.ndarray, "peers peers"]]:
    """Return each pair's κ and its standard error, or NaN where they share too few events."""
    labels = np.nan_to_num(sample.labels)
    graded = sample.graded.astype(np.float32)
    shared = graded.T @ graded
    shared[shared < MIN_SHARED] = np.nan
    # Squared differences stand for disagreement, so that partial credit counts too.
    means = labels.T @ graded / shared
    squares = (labels**2).T @ graded / shared
    observed = (squares + squares.T - 2 * labels.T @ labels / shared).clip(0)
    by_chance = np.maximum(squares + squares.T - 2 * means * means.T, 1e-6)
    error = np.sqrt((observed + 1 / shared) / shared) / by_chance
    return 1 - observed / by_chance, error
