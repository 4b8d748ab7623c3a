"""A stream of events in columns. Its size follows the entries present, not events × peers."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from sigmamem_jax.errors import InputError
from sigmamem_jax.events.origin import Origin


class Entries(NamedTuple):
    """One row for each peer that took part in an event; by event, then by peer."""

    peer: Int[np.ndarray, " entries"]
    label: Float[np.ndarray, " entries"]  # credit from 0 to 1; NaN if not graded
    answer: Int[np.ndarray, " entries"]  # an index into `Stream.answers`; -1 if none
    cost: Float[np.ndarray, " entries"]  # NaN if not given
    response: Shaped[np.ndarray, " entries"]  # text or None
    propensity: Float[np.ndarray, " entries"]  # the chance that it was asked; NaN if not given
    seconds: Float[np.ndarray, " entries"]  # NaN if not given
    judge_score: Float[np.ndarray, " entries"]  # likewise

    def take(self, rows: Int[np.ndarray, " taken"]) -> "Entries":
        """A column that no entry has is one value, broadcast, and stays so."""
        return Entries(
            *(c[rows] if c.strides[0] else np.broadcast_to(c[:1], len(rows)) for c in self)
        )


class Table(NamedTuple):
    """Consecutive events with a column for every peer, or with `members` for every slot."""

    present: Bool[np.ndarray, "events peers"]
    labels: Float[np.ndarray, "events peers"]  # NaN if absent or not graded
    answers: Int[np.ndarray, "events peers"]  # an index into `Stream.answers`; -1 if none
    groups: Int[np.ndarray, "events peers"]  # the peer that speaks for this answer; -1 if none
    costs: Float[np.ndarray, "events peers"]
    members: Int[np.ndarray, "events peers"] | None = None  # who is in each slot; -1 if nobody

    def peer_in(self, columns: Int[np.ndarray, " events"]) -> Int[np.ndarray, " events"]:
        return columns if self.members is None else self.members[np.arange(len(columns)), columns]


@dataclass(frozen=True, repr=False, eq=False)
class Stream:
    """Events in order. Peers are sorted by name, so their order in a file changes nothing.

    Attributes:
        peers: their names.
        ids: each event's.
        tasks: each event's text.
        domains: each event's, or None. Only reports and training read them.
        golds: each event's right answer, or None.
        origin: what was understood of the logs.
    """

    peers: tuple[str, ...]
    ids: list[str]
    tasks: list[str]
    domains: list[str | None]
    golds: list[str | None]
    answers: list[str]  # each distinct answer, as it was written
    meanings: Int[np.ndarray, " answers"]  # equal for answers with the same canonical form
    offsets: Int[np.ndarray, " bounds"]  # event t has the entries offsets[t]:offsets[t + 1]
    entries: Entries
    origin: Origin = field(default_factory=Origin)
    times: list[str | float | None] = field(default_factory=list)  # as written, if any has one

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"Stream({len(self):,} events, {len(self.peers):,} peers)"

    def event_of_entries(self) -> Int[np.ndarray, " entries"]:
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))

    def mean_costs(self) -> Float[np.ndarray, " peers"]:
        """NaN for a peer that never gave one."""
        peer = self.entries.peer
        cost = self.entries.cost
        given = np.bincount(peer, ~np.isnan(cost), len(self.peers))
        sums = np.bincount(peer, np.nan_to_num(cost), len(self.peers))
        return sums / np.where(given, given, np.nan)

    def shuffled(self, seed: int = 0) -> Self:
        """The same events in a random order.

        Args:
            seed: draws the order.
        """
        return self.take(self.random_order(seed))

    def random_order(self, seed: int = 0) -> Int[np.ndarray, " events"]:
        """For `take`."""
        if seed < 0:
            raise InputError(f"seed is {seed}. Give a whole number of at least 0.")
        return np.random.default_rng(seed).permutation(len(self))

    def replies(self, event: int) -> dict[int, tuple[str | None, str | None]]:
        """The response and the answer of each peer present, by its index."""
        peer, _, answer, _, response, *_ = (
            column[self.offsets[event] : self.offsets[event + 1]].tolist()
            for column in self.entries
        )
        answers = [self.answers[index] if index >= 0 else None for index in answer]
        return dict(zip(peer, zip(response, answers, strict=True), strict=True))

    def table(self, start: int = 0, stop: int | None = None, slots: int | None = None) -> Table:
        """The events from `start` up to `stop`, with a column a peer or in so many `slots`."""
        offsets = self.offsets[start : (len(self) if stop is None else stop) + 1]
        peer, label, answer, cost, *_ = (c[offsets[0] : offsets[-1]] for c in self.entries)
        event = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
        column = np.arange(len(peer)) + offsets[0] - offsets[event] if slots else peer
        width = slots or len(self.peers)
        cells = event * width + column

        def spread(
            values: Shaped[np.ndarray, " entries"], absent: Any
        ) -> Shaped[np.ndarray, "t p"]:
            dense = np.full((len(offsets) - 1, width), absent, values.dtype)
            dense.ravel()[cells] = values
            return dense

        return Table(
            present=spread(np.ones(len(peer), bool), False),
            labels=spread(label, np.nan),
            answers=spread(answer, -1),
            groups=spread(np.where(answer < 0, -1, column[self._speakers(event, answer)]), -1),
            costs=spread(cost, np.nan),
            members=spread(peer, -1) if slots else None,
        )

    def spoken(self, table: Table, row: int) -> list[str | None]:
        """Each column's answer on one event of a table, as the peer that speaks for it wrote it."""
        answers = table.answers[row].tolist()
        speakers = table.groups[row].tolist()
        return [self.answers[answers[speaker]] if speaker >= 0 else None for speaker in speakers]

    def _speakers(
        self, event: Int[np.ndarray, " entries"], answer: Int[np.ndarray, " entries"]
    ) -> Int[np.ndarray, " entries"]:
        """For each entry, the first one of its event to give its answer's commonest spelling."""
        base = event * (len(self.answers) + 1)
        _, first, spelling, counts = np.unique(
            base + answer, return_index=True, return_inverse=True, return_counts=True
        )
        meaning = base[first] + np.append(self.meanings, -1)[answer[first]]
        order = np.lexsort((first, -counts, meaning))
        leaders = first[order][np.searchsorted(meaning[order], meaning)]
        return np.take(leaders, spelling)

    def take(self, events: Int[np.ndarray, " taken"]) -> Self:
        """The stream of these events, in this order, with the same pool of peers.

        Events that are reordered lose their times, which would put them back in order.

        Args:
            events: their indices.
        """
        timed = self.times and np.all(np.diff(events) > 0)
        sizes = np.diff(self.offsets)[events]
        offsets = np.concatenate([[0], np.cumsum(sizes)])
        rows = np.arange(offsets[-1]) + np.repeat(self.offsets[events] - offsets[:-1], sizes)
        return replace(
            self,
            ids=[self.ids[t] for t in events],
            tasks=[self.tasks[t] for t in events],
            domains=[self.domains[t] for t in events],
            golds=[self.golds[t] for t in events],
            times=[self.times[t] for t in events] if timed else [],
            offsets=offsets,
            entries=self.entries.take(rows),
        )
