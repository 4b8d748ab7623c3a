"""The graded events that a pool is judged on, as a table of a bounded size."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int

from sigmamem_jax.events import Stream
from sigmamem_jax.nn import basis
from sigmamem_jax.policies.default.forecast import Forecaster
from sigmamem_jax.policies.directions import Tasks
from sigmamem_jax.runtime.blocks import Vectors
from sigmamem_jax.runtime.projector import COMPONENTS

MAX_PEERS = 4096
MAX_EVENTS = 16_384
MAX_CELLS = 1 << 24

_RUN = 256  # consecutive events, which an encoder takes at once
_DEGREE = 3


@dataclass(frozen=True, eq=False)
class Sample:
    peers: Sequence[str]
    labels: Float[np.ndarray, "events peers"]  # NaN where a peer was not graded
    vectors: Float[np.ndarray, "events width"]
    texts: Sequence[str]  # blank where none is kept
    groups: Int[np.ndarray, "events peers"] | None = None  # equal for equal answers; −1 for none
    costs: Float[np.ndarray, " peers"] | None = None

    @classmethod
    def of(cls, stream: Stream, vectors: Vectors) -> "Sample":
        """Keep the peers with the most labels, and runs of events spread over the stream."""
        counts = np.bincount(
            stream.entries.peer, ~np.isnan(stream.entries.label), len(stream.peers)
        )
        kept = np.sort(np.argsort(-counts, kind="stable")[:MAX_PEERS])
        most = min(MAX_EVENTS, MAX_CELLS // len(kept))
        starts = range(0, len(stream), _RUN)[:: -(-len(stream) // most)]
        runs = [(start, min(start + _RUN, len(stream))) for start in starts]
        events = np.concatenate([np.arange(*run) for run in runs])
        part = stream.take(events)

        column = np.full(len(stream.peers), len(kept))  # The last column takes those left out.
        column[kept] = np.arange(len(kept))
        cells = part.event_of_entries(), column[part.entries.peer]
        labels = np.full((len(events), len(kept) + 1), np.nan, np.float32)
        labels[cells] = part.entries.label
        groups = np.full(labels.shape, -1, np.int32)
        groups[cells] = np.append(part.meanings, -1)[part.entries.answer]
        return cls(
            peers=[stream.peers[peer] for peer in kept],
            labels=labels[:, :-1],
            vectors=np.concatenate([vectors(*run) for run in runs]),
            texts=part.tasks,
            groups=groups[:, :-1],
            costs=stream.mean_costs()[kept],
        )

    @cached_property
    def graded(self) -> Bool[np.ndarray, "events peers"]:
        return ~np.isnan(self.labels)  # type: ignore[no-any-return]

    @cached_property
    def accuracies(self) -> Float[np.ndarray, " peers"]:
        return np.nansum(self.labels, axis=0) / self.graded.sum(axis=0).clip(1)  # type: ignore[no-any-return]

    @cached_property
    def directions(self) -> Float[np.ndarray, "events rank"]:
        """Each task's φ, as the default rule makes it, in a basis fitted on all these tasks."""
        fit = basis.fit(self.vectors, COMPONENTS)
        coordinates = basis.project(fit, self.vectors, COMPONENTS)
        tasks = Tasks(coordinates, basis.variances(fit, COMPONENTS)[None])  # type: ignore[arg-type]
        return np.asarray(Forecaster().directions(tasks))

    @cached_property
    def residuals(self) -> Float[np.ndarray, "events peers"]:
        """Each label, less what the peer's level and the task's ease predict; 0 if not graded.

        The ease is the mean of all labels on the task, each less its peer's accuracy. Counting the
        peer's own label makes that a sufficient statistic of a Rasch model, so that easy and hard
        topics leave no trace. Each peer gets its own curve against it, since a hard task parts
        strong peers and leaves weak ones alike.
        """
        centred = np.nan_to_num(self.labels - self.accuracies.astype(np.float32))
        counts = self.graded.sum(axis=1)
        ease = centred.sum(axis=1) / counts.clip(1)
        shared = self.graded & (counts > 1)[:, None]
        powers = np.vander(ease / max(ease.std(), 1e-6), _DEGREE + 1).astype(np.float64)
        pairs = (powers[:, :, None] * powers[:, None, :]).reshape(len(powers), -1)
        grams = (shared.T @ pairs).reshape(-1, _DEGREE + 1, _DEGREE + 1)
        moments = (centred * shared).T @ powers
        curves = np.linalg.solve(grams + 1e-3 * np.eye(_DEGREE + 1), moments[..., None])[..., 0]
        expected = (powers @ curves.T).astype(np.float32)
        alone = counts == 1
        if alone.any():
            expected[alone] = self._expected_by_topic(centred)[alone]
        return np.where(self.graded, centred - expected, 0)

    def _expected_by_topic(
        self, centred: Float[np.ndarray, "events peers"]
    ) -> Float[np.ndarray, "events peers"]:
        """For a task with one label, the pool's record on like tasks has to tell its ease."""
        # In a logistic model, ease moves a peer's chance in proportion to its variance.
        spreads = self.accuracies * (1 - self.accuracies)
        slopes = spreads / max(spreads.mean(), 1e-6)
        directions = self.directions
        gram = (directions * (self.graded @ slopes**2)[:, None]).T @ directions
        moment = directions.T @ (centred @ slopes)
        ease = directions @ np.linalg.solve(gram + np.eye(len(gram)), moment)
        return np.outer(ease, slopes)
