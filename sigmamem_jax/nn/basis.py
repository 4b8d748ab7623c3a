"""Principal components of the tasks seen so far, refitted as more arrive."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

FIRST_REFIT = 32
LONGEST_WAIT = 512
# Older tasks never weigh more than this many new ones, so a late domain still gets a component.
MAX_PAST_WEIGHT = 8192
_SPARE = 32  # components tracked beyond those in use, where a new one can grow
_ITERATIONS = 2
_UNKNOWN, _UNSURE = 0.1, 0.2  # of the usual energy: none up to the first, and full after both
_OUTSIZED = 10  # times the median length


class Basis(NamedTuple):
    mean: Float[np.ndarray, " width"]
    components: Float[np.ndarray, "tracked width"]  # orthonormal rows, largest variance first
    variances: Float[np.ndarray, " tracked"]
    tasks: int  # how many it was fitted on


def init(width: int, rank: int) -> Basis:
    """A fixed random projection, which serves until there are tasks to fit."""
    columns = np.linalg.qr(_random_rows(min(rank + _SPARE, width), width).T)[0]
    components = columns.T.copy()  # in the order of a saved array, so that products round alike
    return Basis(np.zeros(width, np.float32), components, np.zeros(len(components), np.float32), 0)


def next_refit(count: int) -> int:
    """The event count of the next refit: 32, 64, 128, 256, 512, and then every 512."""
    if count >= LONGEST_WAIT:
        return count - count % LONGEST_WAIT + LONGEST_WAIT
    return max(FIRST_REFIT, 1 << count.bit_length())


def count_refits(events: int) -> int:
    """At most how many there are in so many events."""
    return (LONGEST_WAIT // FIRST_REFIT).bit_length() + events // LONGEST_WAIT


def refit(basis: Basis, vectors: Float[np.ndarray, "tasks width"]) -> Basis:
    """Take in the tasks since the last fit. The cost does not depend on how many came before."""
    vectors = vectors[vectors.any(axis=1)]  # an empty task says nothing about the others
    if not len(vectors):
        return basis
    past = min(basis.tasks, MAX_PAST_WEIGHT)
    new = len(vectors)
    usual = float(basis.variances.sum() + basis.mean @ basis.mean) ** 0.5
    vectors = without_outsized(vectors, [usual] * 2 * bool(past))
    new_mean = vectors.mean(axis=0)
    shift = new_mean - basis.mean
    # The scatter matrix of all the tasks is rowsᵀ rows, up to the components not tracked.
    rows = np.concatenate(
        [
            np.sqrt(past * basis.variances)[:, None] * basis.components,
            (past * new / (past + new)) ** 0.5 * shift[None],
            vectors - new_mean,
        ]
    )
    # A component with no variance yet is all zeros, and could never grow from there.
    start = basis.components
    if not basis.variances.all():
        start = np.where(basis.variances[:, None] > 0, start, _random_rows(*start.shape))
    components, scatter = _top_components(rows, start)
    mean = basis.mean + shift * (new / (past + new))
    return Basis(mean, components, scatter / (past + new), basis.tasks + new)


def without_outsized(
    vectors: Float[np.ndarray, "tasks width"], past_lengths: Sequence[float] = ()
) -> Float[np.ndarray, "tasks width"]:
    """Any far longer than the median is scaled down to it, or it would own the mean for good."""
    lengths = np.sqrt(np.einsum("tw,tw->t", vectors, vectors))
    known = np.append(lengths[lengths > 0], past_lengths)
    if not len(known) or lengths.max() <= _OUTSIZED * (
        usual := np.quantile(known, 0.5, method="lower")
    ):
        return vectors
    factors = np.where(lengths > _OUTSIZED * usual, usual / np.maximum(lengths, usual), 1)
    return np.multiply(vectors, factors[:, None], dtype=vectors.dtype)  # type: ignore[no-any-return]


def fit(vectors: Float[np.ndarray, "tasks width"], rank: int) -> Basis:
    """Of tasks that are all known beforehand."""
    fitted = init(vectors.shape[1], rank)
    for start in range(0, len(vectors), LONGEST_WAIT):
        fitted = refit(fitted, vectors[start : start + LONGEST_WAIT])
    return fitted


def project(
    basis: Basis, vectors: Float[np.ndarray, "tasks width"], rank: int
) -> Float[np.ndarray, "tasks rank"]:
    """Centred coordinates on the first `rank` components. An empty task's are all 0."""
    components = basis.components[:rank]
    coordinates = np.dot(vectors - basis.mean, components.T)
    if len(vectors) > 1 or not np.count_nonzero(vectors):  # one task is the live memory's case
        coordinates[~vectors.any(axis=1)] = 0
    missing = rank - len(components)
    return np.pad(coordinates, ((0, 0), (0, missing))) if missing else coordinates


class Familiar(NamedTuple):
    """What `familiarity` needs of a basis."""

    centre: Float[np.ndarray, " rank"]  # the mean's own coordinates
    rest: Float[np.ndarray, " width"]  # the direction of what they leave of it
    energy: float  # the mean square of a fitted task, within that span

    @classmethod
    def of(cls, basis: Basis, rank: int) -> "Familiar":
        components = basis.components[:rank]
        centre = components @ basis.mean
        rest = basis.mean - centre @ components
        rest /= max(np.linalg.norm(rest), 1e-3 * np.linalg.norm(basis.mean), 1e-20)
        energy = float(basis.mean @ basis.mean + basis.variances[:rank].sum())
        return cls(np.pad(centre, (0, rank - len(centre))), rest, energy)

    def familiarity(
        self,
        vectors: Float[np.ndarray, "tasks width"],
        coordinates: Float[np.ndarray, "tasks rank"],
    ) -> Float[np.ndarray, " tasks"]:
        """From 0 to 1, by how much of each task lies in the span of the mean and the components."""
        if not self.energy:
            return np.ones(len(vectors), np.float32)
        inside = coordinates + self.centre
        whole = np.vecdot(vectors, vectors)
        share = np.vecdot(inside, inside) + (vectors @ self.rest) ** 2
        share /= np.minimum(whole, self.energy) + 1e-30
        return np.minimum(np.maximum(share - _UNKNOWN, 0) / _UNSURE, 1) * (whole > 0)  # type: ignore[no-any-return]


def variances(basis: Basis, rank: int) -> Float[np.ndarray, " rank"]:
    """Of the coordinates that `project` gives; 0 before the first fit."""
    missing = rank - len(basis.variances)
    return np.pad(basis.variances, (0, missing)) if missing > 0 else basis.variances[:rank]


def change(
    old: Basis, new: Basis, rank: int
) -> tuple[Float[np.ndarray, "rank rank"], Float[np.ndarray, " rank"]]:
    """R and d, where R·old + d is a task's new coordinates.

    What the new basis has and the old one lacked cannot be recovered, and is left at 0.
    """
    components = new.components[:rank]
    missing = (0, rank - len(components))
    rotation = np.pad(components @ old.components[:rank].T, missing)
    shift = np.pad(components @ (old.mean - new.mean), missing)
    return rotation, shift


def _random_rows(count: int, width: int) -> Float[np.ndarray, "count width"]:
    return np.random.default_rng(0).standard_normal((count, width), np.float32)


def _top_components(
    rows: Float[np.ndarray, "rows width"], start: Float[np.ndarray, "tracked width"]
) -> tuple[Float[np.ndarray, "tracked width"], Float[np.ndarray, " tracked"]]:
    """Subspace iteration from the last fit, with QR on the short side, where it is cheap."""
    loadings = rows @ start.T
    for _ in range(_ITERATIONS):
        summary = np.linalg.qr(loadings)[0].T @ rows
        loadings = rows @ summary.T
    summary = summary.astype(np.float64)
    scatter, rotation = np.linalg.eigh(summary @ summary.T)
    scatter = scatter[::-1].clip(0)
    rotation = rotation[:, ::-1]
    real = scatter > 1e-10 * scatter[0] + 1e-12
    components = (rotation * np.where(real, scatter + ~real, np.inf) ** -0.5).T @ summary
    return components.astype(np.float32), (scatter * real).astype(np.float32)
