"""The sections about the peers themselves. A large pool is shown by its best and its worst."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int
from matplotlib.colors import LinearSegmentedColormap, to_hex

from sigmamem_jax._base import statistics
from sigmamem_jax._base.texts import shortened
from sigmamem_jax.events import Stream
from sigmamem_jax.report import charts
from sigmamem_jax.report.page import Card, Cell, Grid, Kind, Section
from sigmamem_jax.runtime import profiles
from sigmamem_jax.runtime.blocks import Vectors

_BEST = 25
_WORST = 5
_DOMAINS = 24
_SPANS = 16
_LISTED = 10_000
_FEW_LABELS = 10
_SPECTRUM_EVENTS = 8192
_SPECTRUM_RUN = 256
_CORRELATED_EVENTS = 50_000
_COLOURS = LinearSegmentedColormap.from_list("gaps", ["#ee9f6b", "#f6f7f9", "#6faee0"])


@dataclass(frozen=True)
class Pool:
    stream: Stream
    vectors: Vectors | None
    clocks: Int[np.ndarray, " events"]
    remark: str = ""  # on which peers these are

    def sections(self) -> list[Section]:
        made = self._domains(), self._times(), self._errors(), self._spectra(), self._everyone()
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

    def _spectra(self) -> Section | None:
        if self.vectors is None:
            return None
        starts = range(0, len(self.stream), _SPECTRUM_RUN)
        starts = starts[:: -(-len(self.stream) // _SPECTRUM_EVENTS)]
        runs = [(start, min(start + _SPECTRUM_RUN, len(self.stream))) for start in starts]
        vectors = np.concatenate([self.vectors(*run) for run in runs])
        if not vectors.any():
            return None
        events = np.concatenate([np.arange(*run) for run in runs])
        texts = [self.stream.tasks[t] or f"event {self.stream.ids[t]}" for t in events]
        found = profiles.in_hindsight(self._labels[events], vectors, texts)
        top = max(max(abs(one.spectrum[0]) for one in found), 1e-9)
        cards = [
            Card(
                shortened(name, 60),
                f"{self.accuracies[peer]:.1%} right",
                (one.spectrum[:12] / top).tolist(),
                [_kind(trait) for trait in (*one.strengths[:2], *one.weaknesses[:2])],
            )
            for peer, name, one in zip(self._shown, self._names, found, strict=True)
        ]
        text = (
            "The bars are the largest eigenvalues of each peer's competence, less its own average. "
            "Each stands for a kind of task, found from the tasks alone."
        )
        return Section("Strengths and weaknesses", text + self._which, cards=cards)

    def _everyone(self) -> Section | None:
        if self.remark:
            return None
        order = np.lexsort((-self.counts, -self.accuracies))
        rows = [
            (
                shortened(self.stream.peers[p], 200),
                [
                    Cell(f"{self.accuracies[p]:.1%}" if self.counts[p] else ""),
                    Cell(f"{self.counts[p]:,.0f}"),
                ],
            )
            for p in order[:_LISTED]
        ]
        many = len(order) > _BEST + _WORST
        folded = f"List {'all' if len(rows) == len(order) else 'the best'} {len(rows):,}" * many
        return Section(
            "Every peer",
            "Accuracy on the tasks on which each was graded.",
            [charts.spread(self.accuracies[self.counts > 0])] if many else [],
            [Grid(["peer", "accuracy", "labels"], rows, folded=folded)],
        )


def _kind(trait: profiles.Trait) -> Kind:
    examples = [shortened(example, 150) for example in trait.examples[:2]]
    return Kind(trait.eigenvalue > 0, f"{trait.accuracy:.0%} right on tasks like these", examples)


def _colour(level: float) -> str:
    """From −1, orange, to 1, blue."""
    return to_hex(_COLOURS(float(np.clip(level, -1, 1) + 1) / 2))
