"""A stream as blocks of arrays, with directions from a head or fitted on earlier tasks alone."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int, Shaped

from sigmamem_jax._base import checks
from sigmamem_jax._base.progress import Advance, Listener, counter
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.events import Stream, answers, likeness
from sigmamem_jax.events.stream import Table
from sigmamem_jax.nn import Encoder, basis
from sigmamem_jax.nn.encoders import loading as encoders
from sigmamem_jax.nn.encoders.loading import encode_tasks
from sigmamem_jax.policies.directions import Change, Tasks
from sigmamem_jax.policies.rule import PERIOD, Batch, Rule
from sigmamem_jax.runtime import label_budget, sparse
from sigmamem_jax.runtime.label_budget import LabelBudget
from sigmamem_jax.runtime.projector import Projector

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
    familiarity: Float[np.ndarray, " events"]
    change: Change | None


@dataclass(frozen=True)
class Blocks:
    stream: Stream
    vectors: Vectors
    projector: Callable[[], Projector]  # for one pass
    graded: Bool[np.ndarray, " events"]  # whether the event's labels are fed back
    chance: Float[np.ndarray, " events"]
    weights: Float[np.ndarray, " events"] | None = None  # of the labels
    offered: int = 0  # an event that names one peer could have gone to any of the first so many
    sparse: bool = False  # with a column a slot, and not a peer
    encoder: Encoder | None = None  # of the vectors

    def for_rules(self, rules: Sequence[Rule]) -> "Blocks":
        """Sparse, if these rules allow that and it is the cheaper way."""
        starts = np.arange(0, len(self.stream), basis.LONGEST_WAIT)
        crowds = np.maximum.reduceat(np.diff(self.stream.offsets), starts)
        pays = sparse.pays(len(self.stream.peers), float(crowds.mean()))
        return replace(
            self, sparse=pays and not self.offered and all(rule.may_be_sparse for rule in rules)
        )

    def __iter__(self) -> Iterator[Block]:
        for span in self._projected():
            size = basis.LONGEST_WAIT
            slots = self._slots(span.start) if self.sparse else None
            width = min(PERIOD * slots, len(self.stream.peers)) if slots else len(self.stream.peers)
            while size > PERIOD and size * width > _BLOCK_CELLS:
                size //= 2
            for offset in range(0, len(span.coordinates), size):
                start = span.start + offset
                rows = slice(offset, offset + size)
                part = Span(
                    start, span.coordinates[rows], span.variances, span.familiarity[rows], None
                )
                table = self.stream.table(start, start + len(part.coordinates), slots)
                events = start + np.arange(len(part.coordinates))
                batch = self._batch(events, part, table, size)
                yield Block(start, table, batch, None if offset else span.change)

    def of_events(
        self, events: Int[np.ndarray, " events"], projector: Projector, size: int
    ) -> Batch:
        """Any events, in the projector's present basis."""
        span = _span(0, projector, self.vectors_of(events), None)
        return self._batch(events, span, self.stream.take(events).table(), size)

    def vectors_of(self, events: Int[np.ndarray, " events"]) -> Float[np.ndarray, "events width"]:
        if self.encoder:
            return encode_tasks(self.encoder, [self.stream.tasks[t] for t in events])
        return np.concatenate([self.vectors(t, t + 1) for t in events])

    @cached_property
    def _kinds(self) -> Int[np.ndarray, " answers"]:
        return np.array([*map(answers.kind, self.stream.answers), 0], np.int32)

    @cached_property
    def _prose(self) -> Bool[np.ndarray, " answers"]:
        return np.array([*map(likeness.is_prose, self.stream.answers), False])

    def _likeness(
        self, events: Int[np.ndarray, " events"], table: Table
    ) -> Int[np.ndarray, "events peers"]:
        codes = np.zeros(table.answers.shape, np.int32)
        for row in np.flatnonzero(self._prose[table.answers].any(axis=1)).tolist():
            texts = self.stream.spoken(table, row)
            codes[row] = likeness.codes(texts, self.stream.tasks[events[row]])
        return codes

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
                span = _span(start, projector, part, change)
                projector.observe(part)
                yield span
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
        alone = table.present.sum(axis=1, keepdims=True) == 1
        offered = alone & (np.arange(table.present.shape[1]) < self.offered)
        lengths = np.array([len(self.stream.tasks[t]) or np.nan for t in events])
        return Batch(
            clock=padded(events, np.int32),
            tasks=Tasks(
                padded(span.coordinates, np.float32),
                padded(np.tile(span.variances, (size, 1)), np.float32),
                padded(span.familiarity, np.float32),
            ),
            present=padded(table.present | offered, bool),
            labels=padded(labels, np.float32, np.nan),
            costs=padded(table.costs, np.float32, np.nan),
            groups=padded(table.groups, np.int32, -1),
            kinds=padded(self._kinds[table.answers], np.int32),
            chance=padded(self.chance[events], np.float32),
            members=None if table.members is None else padded(table.members, np.int32, -1),
            weights=None if self.weights is None else padded(self.weights[events], np.float32),
            length=padded(lengths, np.float32, np.nan),
            likeness=padded(self._likeness(events, table), np.int32) if self._prose.any() else None,
        )


def _span(
    start: int,
    projector: Projector,
    vectors: Float[np.ndarray, "events width"],
    change: Change | None,
) -> Span:
    coordinates = projector.project(vectors)
    familiarity = projector.familiarity(vectors, coordinates)
    return Span(start, coordinates, projector.variances, familiarity, change)


if TYPE_CHECKING:
    from sigmamem_jax.nn.head import Head

Feedback = Literal["full", "chosen"] | float


DRAWS = 2  # an event: whether it is graded, and its chance for exploring


def stream_blocks(
    stream: Stream,
    encoder: str | Encoder | None = None,
    vectors: Float[ArrayLike, "events width"] | None = None,
    feedback: Feedback = "full",
    seed: int = 0,
    rank: int | None = None,
    progress: Listener | None = None,
    head: "Head | None" = None,
    order: Int[np.ndarray, " events"] | slice | None = None,
    share: float | None = None,
    labels: LabelBudget | None = None,
) -> Blocks:
    """`order` puts the vectors in the stream's order. `share` or `labels` limits the grading."""
    checks.count("seed", seed, low=0)
    # A row an event, so that an event's draws do not depend on the stream's length.
    draws = event_draws(seed).random((len(stream), DRAWS))
    graded = draws[:, 0] < _share_graded(feedback) * (1 if share is None else share)
    graded = label_budget.picks(labels, draws[:, 0]) if labels else graded
    identity = head.encoder if head else None
    loaded = None
    if vectors is not None:
        own = encoders.own_vectors(vectors, len(stream), encoder, identity)
        source: Vectors = partial(_rows, own if order is None else own[order])
    else:
        loaded = identity.load(encoder, "the head") if identity else encoders.load_encoder(encoder)
        source = partial(_encoded, stream, loaded, counter(progress, "encode", len(stream)))
    projector = partial(Projector.for_rules, rank, head)
    return Blocks(stream, source, projector, graded, draws[:, 1], encoder=loaded)


def event_draws(seed: int, events: int = 0) -> np.random.Generator:
    """Return the generator of each event's `DRAWS` numbers, as it stands after so many events."""
    return np.random.Generator(np.random.PCG64(seed).advance(DRAWS * events))


def _share_graded(feedback: object) -> float:
    if feedback in ("full", "chosen"):
        return 1.0
    if isinstance(feedback, Real) and 0 <= float(feedback) <= 1:
        return float(feedback)
    raise InputError(
        f"feedback is {excerpt(feedback)}. Give full, chosen, or the fraction of events that are "
        "graded, such as 0.1."
    )


def _encoded(
    stream: Stream, encoder: Encoder, advance: Advance, start: int, stop: int
) -> Float[np.ndarray, "events width"]:
    return encoders.encode_tasks(encoder, stream.tasks[start:stop], advance)


def _rows(
    vectors: Float[np.ndarray, "all width"], start: int, stop: int
) -> Float[np.ndarray, "events width"]:
    return vectors[start:stop]
