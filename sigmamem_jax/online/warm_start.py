"""Learning from a log: whole periods by the chunked replay, and the ends event by event."""

import math
from dataclasses import dataclass, replace

import jax
import numpy as np
from jaxtyping import Float

from sigmamem_jax._base.progress import Advance
from sigmamem_jax.events import Stream
from sigmamem_jax.online.event import TEXT_CHARACTERS, Compact, Event
from sigmamem_jax.online.event_rows import EXACT
from sigmamem_jax.online.profile import RECENT_EVENTS
from sigmamem_jax.online.state import MemoryState
from sigmamem_jax.online.timeline import Timeline
from sigmamem_jax.online.validation import GroupedAnswers
from sigmamem_jax.policies.rule import PERIOD
from sigmamem_jax.runtime import logs
from sigmamem_jax.runtime.blocks import DRAWS, Blocks, Vectors, event_draws

MIN_REPLAYED = 1024  # fewer events are learned one by one sooner than the replay compiles


def learn(memory: MemoryState, stream: Stream, vectors: Vectors, advance: Advance) -> None:
    timeline = memory.timeline
    new = [(name, None, None) for name in stream.peers if name not in timeline.roster.by_name]
    if new:
        memory.regroup(timeline.roster.adding(new, timeline.clock))
    chosen = memory.settings.feedback == "chosen" or logs.is_logged(stream)
    weights = logs.weights(stream) if logs.is_logged(stream) else None
    WarmStart(timeline, stream, vectors, memory.settings.keep_text, chosen, weights, advance).run()


@dataclass(frozen=True)
class WarmStart:
    timeline: Timeline
    stream: Stream
    vectors: Vectors
    keep_text: bool
    chosen: bool  # then an event that names one peer could have gone to any
    weights: Float[np.ndarray, " events"] | None
    advance: Advance

    def run(self) -> None:
        total = len(self.stream)
        first = min(-self.timeline.clock % PERIOD, total)
        last = total - (total - first) % PERIOD
        if last - first < MIN_REPLAYED:
            self._one_by_one(0, total)
            return
        self._one_by_one(0, first)
        self._replay(first, last)
        self._one_by_one(last, total)

    def _one_by_one(self, start: int, stop: int) -> None:
        for event in self._events(start, stop, self.timeline.clock):
            self.timeline.begin(event)
            self.advance(1)

    def _replay(self, start: int, stop: int) -> None:
        timeline = self.timeline
        count = stop - start
        timeline.settle()
        chance = event_draws(timeline.seed, timeline.clock).random((count, DRAWS))
        blocks = Blocks(
            self._in_slots().take(np.arange(start, stop)),
            lambda first, last: self.vectors(start + first, start + last),
            lambda: timeline.projector,
            np.ones(count, bool),
            chance[:, -1],
            None if self.weights is None else self.weights[start:stop],
            len(timeline.roster.peers) * self.chosen,
        )
        offset = np.int32(timeline.clock % EXACT)
        for block in blocks:
            if block.change is not None:
                timeline.engine.rebase(block.change)
            timeline.engine.replay(
                jax.device_put(block.batch._replace(clock=block.batch.clock + offset))
            )
            self.advance(len(block.table.present))
        timeline.rewind_chance()
        # Profiles and the relations G are read from the latest events.
        kept = min(RECENT_EVENTS, count)
        for event in self._events(stop - kept, stop, timeline.clock - kept):
            timeline.window.keep(event)
        timeline.window.trim()

    def _in_slots(self) -> Stream:
        """Give the batch a column for each slot. Both are in the order of the names."""
        roster = self.timeline.roster
        slots = roster.slot_of[[roster[name].serial for name in self.stream.peers]]
        entries = self.stream.entries._replace(peer=slots[self.stream.entries.peer])
        return replace(self.stream, peers=("",) * roster.capacity, entries=entries)

    def _events(self, start: int, stop: int, clock: int) -> list[Event]:
        roster = self.timeline.roster
        events = []
        serials = np.array([roster[name].serial for name in self.stream.peers], np.int32)
        for t, vector in enumerate(self.vectors(start, stop) if stop > start else (), start):
            one = self.stream.take(np.array([t]))
            present = serials[one.entries.peer]
            text = one.tasks[0][:TEXT_CHARACTERS] if self.keep_text else None
            event = Event(clock + t - start, Compact.of(vector.copy()), text, present, False)
            if self.chosen and len(present) == 1:
                event.present = roster.everyone
                event.shares_present = True
            event.length = len(one.tasks[0])
            event.weight = 1.0 if self.weights is None else self.weights.item(t)
            event.labels, event.costs = (
                {
                    p: v
                    for p, v in zip(present.tolist(), c.tolist(), strict=True)
                    if not math.isnan(v)
                }
                for c in (one.entries.label, one.entries.cost)
            )
            if (one.entries.answer >= 0).any():
                event.answers = GroupedAnswers.in_stream(one, roster).coded
            events.append(event)
        return events
