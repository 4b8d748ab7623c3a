"""Means with 95% intervals, correlations and calibration."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

Z = 1.959964
_BINS = 10
_MIN_SHARED = 10  # events, for a correlation


class Interval(NamedTuple):
    value: float
    low: float
    high: float

    def bounds(self) -> dict[str, float]:
        return {"low": self.low, "high": self.high}

    def within(self, low: float, high: float) -> "Interval":
        return Interval(*(min(max(float(figure), low), high) for figure in self))


def from_sums(
    count: float, total: float, squares: float, at_least: float, z: float = Z
) -> Interval:
    """A mean, from its terms' sum and squares. Their sum's variance is `at_least` this."""
    value = total / count
    half = z * math.sqrt(max(squares - total**2 / count, at_least, 0)) / count
    return Interval(value, value - half, value + half)


def accuracy(credit: Float[np.ndarray, " events"]) -> Interval:
    """The mean, with Wilson's interval. With partial credit the interval errs on the wide side."""
    mean = float(credit.mean())
    spread = Z**2 / len(credit)
    centre = (mean + spread / 2) / (1 + spread)
    half = math.sqrt(spread * mean * (1 - mean) + spread**2 / 4) / (1 + spread)
    return Interval(mean, max(centre - half, 0), min(centre + half, 1))


def difference(
    first: Float[np.ndarray, " events"], second: Float[np.ndarray, " events"]
) -> Interval:
    """The mean of first − second, paired by event.

    The variance counts one more event each way, so a few events that agree give no certainty.
    """
    gaps = first - second
    mean = float(gaps.mean())
    half = Z * math.sqrt((float(np.sum((gaps - mean) ** 2)) + 2) / (len(gaps) + 2) / len(gaps))
    return Interval(mean, max(mean - half, -1), min(mean + half, 1))


def ratio(parts: Float[np.ndarray, " events"], wholes: Float[np.ndarray, " events"]) -> Interval:
    """The ratio of two sums over the same events, by the delta method."""
    value = float(parts.sum() / wholes.sum())
    half = Z * float(np.linalg.norm(parts - value * wholes) / wholes.sum())
    return Interval(value, value - half, value + half)


def unpaired_difference(first: float, second: float, events: int) -> Interval:
    """Of two accuracies, for when the events themselves are gone. It errs on the wide side."""
    half = Z * math.sqrt((first * (1 - first) + second * (1 - second) + 2 / events) / events)
    return Interval(first - second, first - second - half, first - second + half)


def mean(runs: Float[np.ndarray, " runs"]) -> Interval:
    """With Student's interval, since seeds are often few. It needs two."""
    from scipy.special import stdtrit

    value = float(runs.mean())
    half = float(stdtrit(len(runs) - 1, 0.975) * runs.std(ddof=1) / math.sqrt(len(runs)))
    return Interval(value, value - half, value + half)


def correlations(
    first: Float[np.ndarray, "events some"], second: Float[np.ndarray, "events others"]
) -> tuple[Float[np.ndarray, "some others"], Float[np.ndarray, "some others"]]:
    """Of each two columns of labels, and the number of events on which both were graded.

    A correlation is NaN if those are few, or if either column is constant on them.
    """
    (x, x_graded), (y, y_graded) = (
        (np.nan_to_num(labels).astype(float), np.isfinite(labels).astype(float))
        for labels in (first, second)
    )
    shared = x_graded.T @ y_graded
    x_sums = x.T @ y_graded
    y_sums = x_graded.T @ y
    spreads = shared * ((x**2).T @ y_graded) - x_sums**2
    spreads *= shared * (x_graded.T @ y**2) - y_sums**2
    scales = np.sqrt(np.where((shared >= _MIN_SHARED) & (spreads > 1e-9), spreads, np.nan))
    return (shared * (x.T @ y) - x_sums * y_sums) / scales, shared


def calibration_sums(
    probabilities: Float[np.ndarray, "*shape"], labels: Float[np.ndarray, "*shape"]
) -> Float[np.ndarray, "3 bins"]:
    """Each bin's count, probabilities and labels, if graded. Sums from blocks can be added."""
    graded = ~np.isnan(labels)
    probabilities = probabilities[graded]
    labels = labels[graded]
    bins = np.minimum((probabilities * _BINS).astype(int), _BINS - 1)
    return np.stack([np.bincount(bins, summed, _BINS) for summed in (None, probabilities, labels)])


def calibration_error(sums: Float[np.ndarray, "3 bins"]) -> float:
    """The expected calibration error, over ten bins of equal width."""
    return float(np.abs(sums[1] - sums[2]).sum() / max(sums[0].sum(), 1))


def calibration_curve(
    probabilities: Float[np.ndarray, "*shape"], labels: Float[np.ndarray, "*shape"]
) -> tuple[Float[np.ndarray, " bins"], Float[np.ndarray, " bins"], Float[np.ndarray, " bins"]]:
    """The mean probability, the mean label and the count of each bin that is not empty."""
    sums = calibration_sums(probabilities, labels)
    counts, stated, found = sums[:, sums[0] > 0]
    return stated / counts, found / counts, counts
