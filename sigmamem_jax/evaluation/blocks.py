"""A stream as blocks of arrays, with directions from a head or fitted on earlier tasks alone."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from sigmamem_jax.evaluation.projector import Projector
from sigmamem_jax.events import Stream, answers
from sigmamem_jax.events.stream import Table
from sigmamem_jax.nn import Encoder, basis
from sigmamem_jax.nn.encoder import encode_tasks
from sigmamem_jax.policies import sparse
from sigmamem_jax.policies.directions import Change, Tasks
from sigmamem_jax.policies.rule import PERIOD, Batch, Rule

_BLOCK_CELLS = 1 << 20
_ENCODED_TOGETHER = 2048  # enough for an encoder to find texts of like length

Vectors = Callable[[int, int], Float[np.ndarray, "events width"]]  # of the events in a range


class Block(NamedTuple):
    start: int
    table: Table  # the real events, with every label
    batch: Batch  # padded to the common size, with the labels that rules may see
    change: Change | None  # of the basis, since the block before


class Span(NamedTuple):
    """Consecutive tasks, in one basis."""

    start: int
    coordinates: Float[np.ndarray, "events rank"]
    variances: Float[np.ndarray, " rank"]
    change: Change | None


@dataclass(frozen=True)
class Blocks:
    stream: Stream
    vectors: Vectors
    projector: Callable[[], Projector]  # for one pass
    graded: Bool[np.ndarray, " events"]  # whether the event's labels are fed back
    chance: Float[np.ndarray, " events"]
    lots: Float[np.ndarray, " events"] | None = None  # for a rule that buys labels
    sparse: bool = False  # with a column a slot, and not a peer
    encoder: Encoder | None = None  # of the vectors

    def for_rules(self, rules: Sequence[Rule]) -> "Blocks":
        """Sparse, if these rules allow that and it is the cheaper way."""
        starts = np.arange(0, len(self.stream), basis.LONGEST_WAIT)
        crowds = np.maximum.reduceat(np.diff(self.stream.offsets), starts)
        pays = sparse.pays(len(self.stream.peers), float(crowds.mean()))
        return replace(self, sparse=pays and all(rule.may_be_sparse for rule in rules))

    def __iter__(self) -> Iterator[Block]:
        for span in self._projected():
            size, slots = basis.LONGEST_WAIT, self._slots(span.start) if self.sparse else None
            width = min(PERIOD * slots, len(self.stream.peers)) if slots else len(self.stream.peers)
            while size > PERIOD and size * width > _BLOCK_CELLS:
                size //= 2
            for offset in range(0, len(span.coordinates), size):
                start = span.start + offset
                part = span._replace(start=start, coordinates=span.coordinates[offset:][:size])
                table = self.stream.table(start, start + len(part.coordinates), slots)
                events = start + np.arange(len(part.coordinates))
                batch = self._batch(events, part, table, size)
                yield Block(start, table, batch, None if offset else span.change)

    def of_events(
        self, events: Int[np.ndarray, " events"], projector: Projector, size: int
    ) -> Batch:
        """Any events, in the projector's present basis."""
        span = Span(0, projector.project(self.vectors_of(events)), projector.variances, None)
        return self._batch(events, span, self.stream.take(events).table(), size)

    def vectors_of(self, events: Int[np.ndarray, " events"]) -> Float[np.ndarray, "events width"]:
        if self.encoder:
            return encode_tasks(self.encoder, [self.stream.tasks[t] for t in events])
        return np.concatenate([self.vectors(t, t + 1) for t in events])

    @cached_property
    def _kinds(self) -> Int[np.ndarray, " answers"]:
        return np.array([*map(answers.kind, self.stream.answers), 0], np.int32)

    def _slots(self, start: int) -> int:
        """Enough for any span from here. Each number compiles, so there are two to a doubling."""
        most = int(np.diff(self.stream.offsets[start:][: basis.LONGEST_WAIT + 1]).max())
        step = max(4, 1 << most.bit_length() >> 2)
        return most + -most % step

    def _projected(self) -> Iterator[Span]:
        projector = self.projector()
        for first in range(0, len(self.stream), _ENCODED_TOGETHER):
            start = first
            vectors = self.vectors(first, min(first + _ENCODED_TOGETHER, len(self.stream)))
            while len(vectors):
                change = projector.refit()
                part, vectors = np.split(vectors, [projector.room])
                coordinates = projector.project(part)
                projector.observe(part)
                yield Span(start, coordinates, projector.variances, change)
                start += len(part)

    def _batch(
        self, events: Int[np.ndarray, " events"], span: Span, table: Table, size: int
    ) -> Batch:
        def padded(
            values: Shaped[np.ndarray, "events ..."], dtype: type, padding: float = 0
        ) -> Any:
            array: Any = np.full((size, *values.shape[1:]), padding, dtype)
            array[: len(values)] = values
            return array

        labels = np.where(self.graded[events, None], table.labels, np.nan)
        return Batch(
            clock=padded(events, np.int32),
            tasks=Tasks(
                padded(span.coordinates, np.float32),
                padded(np.tile(span.variances, (size, 1)), np.float32),
            ),
            present=padded(table.present, bool),
            labels=padded(labels, np.float32, np.nan),
            costs=padded(table.costs, np.float32, np.nan),
            groups=padded(table.groups, np.int32, -1),
            kinds=padded(self._kinds[table.answers], np.int32),
            chance=padded(self.chance[events], np.float32),
            members=None if table.members is None else padded(table.members, np.int32, -1),
            lot=None if self.lots is None else padded(self.lots[events], np.float32),
        )
