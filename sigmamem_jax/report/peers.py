"""The sections about the peers themselves. A large pool is shown by its best and its worst."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int
from matplotlib.colors import LinearSegmentedColormap, to_hex

from sigmamem_jax._base import statistics
from sigmamem_jax._base.texts import money, shortened
from sigmamem_jax.events import Stream
from sigmamem_jax.pool import analysis
from sigmamem_jax.pool.sample import Sample
from sigmamem_jax.report import charts, of_pool
from sigmamem_jax.report.page import Cell, Grid, Section
from sigmamem_jax.runtime.blocks import Vectors

_BEST = 25
_WORST = 5
_DOMAINS = 24
_SPANS = 16
_LISTED = 10_000
_FEW_LABELS = 10
_KEPT = 3
_CORRELATED_EVENTS = 50_000
_COLOURS = LinearSegmentedColormap.from_list("gaps", ["#ee9f6b", "#f6f7f9", "#6faee0"])


@dataclass(frozen=True)
class Pool:
    stream: Stream
    vectors: Vectors | None
    clocks: Int[np.ndarray, " events"]
    remark: str = ""  # on which peers these are
    shares: Float[np.ndarray, " peers"] | None = None  # of the routes

    def sections(self) -> list[Section]:
        made = self._domains(), self._times(), self._errors(), *self._analysis(), self._everyone()
        return [section for section in made if section]

    @cached_property
    def counts(self) -> Float[np.ndarray, " peers"]:
        return self._by_peer(~np.isnan(self.stream.entries.label))

    @cached_property
    def accuracies(self) -> Float[np.ndarray, " peers"]:
        return self._by_peer(np.nan_to_num(self.stream.entries.label)) / self.counts.clip(1)  # type: ignore[no-any-return]

    def _by_peer(self, values: np.ndarray) -> Float[np.ndarray, " peers"]:
        return np.bincount(self.stream.entries.peer, values, len(self.stream.peers))

    @cached_property
    def _shown(self) -> Int[np.ndarray, " shown"]:
        """Best first. In choosing them, a short record counts for less."""
        graded = np.flatnonzero(self.counts)
        if len(graded) > _BEST + _WORST:
            mean = np.average(self.accuracies, weights=self.counts)
            gaps = (self.accuracies - mean) * self.counts / (self.counts + 2 * _FEW_LABELS)
            ranked = graded[np.argsort(-gaps[graded], kind="stable")]
            graded = np.concatenate([ranked[:_BEST], ranked[-_WORST:]])
        return graded[np.argsort(-self.accuracies[graded], kind="stable")]

    @cached_property
    def _names(self) -> list[str]:
        return [shortened(self.stream.peers[peer], 200) for peer in self._shown]

    @cached_property
    def _labels(self) -> Float[np.ndarray, "events shown"]:
        place = np.full(len(self.stream.peers), -1)
        place[self._shown] = np.arange(len(self._shown))
        labels = np.full((len(self.stream), len(self._shown) + 1), np.nan, np.float32)
        labels[self.stream.event_of_entries(), place[self.stream.entries.peer]] = (
            self.stream.entries.label
        )
        return labels[:, :-1]

    @property
    def _which(self) -> str:
        if np.count_nonzero(self.counts) <= len(self._shown):
            return self.remark
        return f" The best {_BEST} and the worst {_WORST} of {len(self.counts):,} peers are shown."

    def _domains(self) -> Section | None:
        sizes = Counter(self.stream.domains)
        if len(sizes) < 2:
            return None
        largest = sorted((d for d, _ in sizes.most_common(_DOMAINS)), key=lambda d: d or "")
        place = {domain: i for i, domain in enumerate(largest)}
        groups = np.array([place.get(domain, len(place)) for domain in self.stream.domains])
        header = [shortened(domain or "(none)", 200) for domain in largest]
        header += [f"{len(sizes) - len(place):,} others"] * (len(sizes) > len(place))
        text = "Accuracy in percent. Blue is above the column's mean, and the best is bold."
        return Section("Peers by domain", text + self._which, grids=[self._heat(header, groups, 0)])

    def _times(self) -> Section | None:
        spans = min(_SPANS, len(self.stream) // (2 * _FEW_LABELS))
        if spans < 2:
            return None
        groups = np.arange(len(self.stream)) * spans // len(self.stream)
        header = [f"from {self.clocks[t] + 1:,}" for t in np.searchsorted(groups, range(spans))]
        text = (
            "Accuracy in each span of events. Blue is above the peer's own mean. A row that "
            "changes colour is a peer that changed; a column that does is easier or harder tasks."
        )
        return Section(
            "Reliability over time", text + self._which, grids=[self._heat(header, groups, 1)]
        )

    def _heat(self, header: list[str], groups: Int[np.ndarray, " events"], axis: int) -> Grid:
        counts, sums = (
            np.array([np.bincount(groups, of(column), len(header)) for column in self._labels.T])
            for of in (np.isfinite, np.nan_to_num)
        )
        means = sums / counts.clip(1)
        enough = counts >= _FEW_LABELS
        gaps = means - sums.sum(axis, keepdims=True) / counts.sum(axis, keepdims=True).clip(1)
        best = enough & (means == np.where(enough, means, -1).max(axis=0)) & (axis == 0)

        def cell(at: tuple[int, int]) -> Cell:
            if not counts[at]:
                return Cell("")
            colour = _colour(gaps[at] / 0.25) if enough[at] else ""
            return Cell(f"{100 * means[at]:.0f}", colour, f"{counts[at]:,.0f} labels", best[at])

        rows = [(n, [cell((p, g)) for g in range(len(header))]) for p, n in enumerate(self._names)]
        return Grid(["", *header], rows, slanted=len(header) > 7)

    def _errors(self) -> Section | None:
        labels = self._labels[:: -(-len(self.stream) // _CORRELATED_EVENTS)]
        correlations, _ = statistics.correlations(labels, labels)
        np.fill_diagonal(correlations, np.nan)
        if np.isnan(correlations).all():
            return None

        def cell(value: float) -> Cell:
            return (
                Cell("")
                if np.isnan(value)
                else Cell(f"{round(100 * value)}", _colour(-value / 0.8))
            )

        rows = [
            (name, [*map(cell, row)]) for name, row in zip(self._names, correlations, strict=True)
        ]
        first, second = np.unravel_index(np.nanargmax(correlations), correlations.shape)
        text = (
            "The correlation of two peers' labels, times 100. Orange pairs fail together, so the "
            f"second adds little to a vote. The closest are {self._names[first]} and "
            f"{self._names[second]}."
        )
        grid = Grid(["", *self._names], rows, slanted=len(rows) > 4)
        return Section("Who errs with whom", text + self._which, grids=[grid])

    def _analysis(self) -> list[Section]:
        if self.vectors is None or len(self.stream.peers) < 2:
            return []
        sample = Sample.of(self.stream, self.vectors)
        return of_pool.sections(
            analysis.of_sample(sample, _KEPT if len(sample.peers) > _KEPT else None)
        )

    def _everyone(self) -> Section | None:
        if self.remark:
            return None
        order = np.lexsort((-self.counts, -self.accuracies))
        costs = self.stream.mean_costs()
        shown: dict[str, Callable[[int], str]] = {
            "accuracy": lambda p: f"{self.accuracies[p]:.1%}" if self.counts[p] else "",
            "labels": lambda p: f"{self.counts[p]:,.0f}",
        }
        if (costs >= 0).any():
            shown["cost a task"] = lambda p: money(costs[p]) if costs[p] >= 0 else ""
        shares = self.shares
        if shares is not None:
            shown["share of the routes"] = lambda p: f"{shares[p]:.1%}"
        rows = [
            (shortened(self.stream.peers[p], 200), [Cell(cell(p)) for cell in shown.values()])
            for p in order[:_LISTED]
        ]
        many = len(order) > _BEST + _WORST
        folded = f"List {'all' if len(rows) == len(order) else 'the best'} {len(rows):,}" * many
        return Section(
            "Every peer",
            "Accuracy on the tasks on which each was graded.",
            [charts.spread(self.accuracies[self.counts > 0])] if many else [],
            [Grid(["peer", *shown], rows, folded=folded)],
        )


def _colour(level: float) -> str:
    """From −1, orange, to 1, blue."""
    return to_hex(_COLOURS(float(np.clip(level, -1, 1) + 1) / 2))
