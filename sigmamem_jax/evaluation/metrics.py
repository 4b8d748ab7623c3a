"""Means with 95% intervals, and calibration."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

_Z = 1.959964
_BINS = 10


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def accuracy(credit: Float[np.ndarray, " events"]) -> Estimate:
    """The mean, with Wilson's interval. With partial credit the interval errs on the wide side."""
    mean, spread = float(credit.mean()), _Z**2 / len(credit)
    centre = (mean + spread / 2) / (1 + spread)
    half = math.sqrt(spread * mean * (1 - mean) + spread**2 / 4) / (1 + spread)
    return Estimate(mean, max(centre - half, 0), min(centre + half, 1))


def difference(
    first: Float[np.ndarray, " events"], second: Float[np.ndarray, " events"]
) -> Estimate:
    """The mean of first − second, paired by event.

    The variance counts one more event each way, so a few events that agree give no certainty.
    """
    gaps = first - second
    mean = float(gaps.mean())
    half = _Z * math.sqrt((float(np.sum((gaps - mean) ** 2)) + 2) / (len(gaps) + 2) / len(gaps))
    return Estimate(mean, max(mean - half, -1), min(mean + half, 1))


def calibration_sums(
    probabilities: Float[np.ndarray, "*shape"], labels: Float[np.ndarray, "*shape"]
) -> Float[np.ndarray, "2 bins"]:
    """Each bin's count and summed error, over the graded entries. Sums from blocks can be added."""
    graded = ~np.isnan(labels)
    probabilities, labels = probabilities[graded], labels[graded]
    bins = np.minimum((probabilities * _BINS).astype(int), _BINS - 1)
    errors = np.bincount(bins, probabilities - labels, _BINS)
    return np.stack([np.bincount(bins, minlength=_BINS), errors])


def calibration_error(sums: Float[np.ndarray, "2 bins"]) -> float:
    """The expected calibration error, over ten bins of equal width."""
    return float(np.abs(sums[1]).sum() / max(sums[0].sum(), 1))
