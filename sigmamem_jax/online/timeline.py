"""When each event is read and written.

The newest event stays open: its labels gather on the host, and it is written when the next one
opens, in the same compiled call that reads the next. Feedback given at once therefore meets exactly
the step of a replay. Late labels wait for that moment too, and enter at their decayed weight.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float

from sigmamem_jax.online import event_rows
from sigmamem_jax.online.engine import Engine
from sigmamem_jax.online.event import Event, PeerValues
from sigmamem_jax.online.event_rows import Row
from sigmamem_jax.online.roster import Roster
from sigmamem_jax.online.window import Window
from sigmamem_jax.policies import schedule
from sigmamem_jax.policies.default.cascade import MAX_ASKED
from sigmamem_jax.runtime.blocks import DRAWS, event_draws
from sigmamem_jax.runtime.projector import Projector


class Write(NamedTuple):
    """Labels and costs that the state does not hold yet."""

    event: Event
    labels: PeerValues
    costs: PeerValues
    released: tuple[int, ...] = ()  # peers that were routed to, and never called
    owed: float = 0.0  # to the budget


@dataclass
class Timeline:
    engine: Engine
    projector: Projector
    roster: Roster
    window: Window
    seed: int
    sees_every_cost: bool  # or only those of the peers asked
    open: Event | None = None
    late: dict[str, Write] = field(default_factory=dict)
    recorded: Sequence[str] = ()  # while a journal is replayed: the peers that this route named
    recorded_trials: Sequence[str] = ()  # and its trials
    replays_unrecorded: bool = False  # or the journal is of version 1, which names none

    def __post_init__(self) -> None:
        self._open_row: Row | None = None  # kept only to save filling it again
        self.rewind_chance()

    @property
    def clock(self) -> int:
        """How many events there have been."""
        return self.projector.count

    def rewind_chance(self) -> None:
        self._generator = event_draws(self.seed, self.clock)

    def begin(self, event: Event) -> event_rows.Reading:
        """Close the open event, and open this one."""
        packed, row = self._begin(event)
        self.window.keep(event)
        self.window.trim()
        return self.engine.reading(packed, row)

    def preview(self, event: Event) -> event_rows.Reading:
        """Return what `begin` would, and change nothing."""
        twin = self.settled()
        return twin.engine.reading(*twin._begin(event))

    def reread(self, event: Event) -> event_rows.Reading:
        """Read an earlier task again, from the state as the open event found it."""
        self.window.keep(event)
        row = self._row(event)
        if event is self.open:
            self._open_row = row
        return self.engine.reading(self._advance(None, row, event.answers is not None), row)

    def advise(
        self,
        event: Event,
        reading: event_rows.Reading,
        members: Sequence[int],
        rejected: Sequence[bool],
        target: float,
    ) -> tuple[int, int, float]:
        """Return the slots of the next peer and the leader, or −1, and the leader's confidence."""
        padding = MAX_ASKED - len(members)
        slots = np.array([*self.roster.slot_of[list(members)], *[-1] * padding], np.int32)
        marks = np.array([*rejected, *[False] * padding])
        return self.engine.advise(self._row(event), reading, slots, marks, target)

    def revise(self, event: Event, labels: Mapping[int, float]) -> None:
        """Replace labels that the event has. NaN takes one back. A vote's weights stay."""
        old = {peer: event.labels[peer] for peer in labels}
        new = {peer: label for peer, label in labels.items() if not math.isnan(label)}
        if event is not self.open:
            self.settle()
            for given, sign in ((old, -1), (new, 1)):
                stand_in = replace(event, answers=None, weight=sign * event.weight)
                self._advance(Write(stand_in, given, {}))
        event.labels = {p: y for p, y in event.labels.items() if p not in old} | new

    def enter(self, write: Write) -> None:
        """Note what an event has gained. The open one is written whole when it closes."""
        event, labels, costs, released, owed = write
        self.window.keep(event)
        if event is not self.open and (labels or costs or released or owed):
            old = self.late.get(event.id, Write(event, {}, {}))
            marks = old.labels | labels, old.costs | costs
            self.late[event.id] = Write(event, *marks, old.released + released, old.owed + owed)

    def settle(self) -> None:
        """Write everything that waits, and bring the state to where the next event finds it."""
        if self.open is not None:
            self._advance(self._closing())
            self.open = None
            if schedule.is_due(self.clock):
                self.engine.refresh()
        change = self.projector.refit()
        if change is not None:
            self.engine.rebase(change)
        for id in list(self.late):
            event, labels, costs, released, owed = self.late[id]
            if labels:
                self._advance(Write(event, labels, {}))
            if costs or released or owed:
                late = event_rows.late_costs(
                    self.roster, event, costs, released, owed, self.sees_every_cost
                )
                self.engine.apply_late_costs(late)
            del self.late[id]

    def settled(self) -> "Timeline":
        """Return a copy that has settled, to look at. It must not change the shared window."""
        projector = replace(self.projector, waiting=list(self.projector.waiting))
        twin = replace(self, engine=self.engine.copy(), projector=projector, late=dict(self.late))
        twin.settle()
        return twin

    def regroup(self, roster: Roster, engine: Engine) -> None:
        self.roster = roster
        self.engine = engine
        self._open_row = None

    def coordinates(self, event: Event) -> Float[np.ndarray, " rank"]:
        return self.projector.project(event.vector[None]).squeeze(0)

    def _begin(self, event: Event) -> tuple[Array, Row]:
        if self.late or schedule.is_due(self.clock):
            self.settle()
        row = self._row(event)
        row[event_rows.CHANCE] = self._generator.random(DRAWS).item(-1)
        packed = self._advance(self._closing(), row, event.answers is not None)
        self.open = event
        self._open_row = row
        self.projector.observe(event.vector[None])
        return packed, row

    def _closing(self) -> Write | None:
        return Write(self.open, self.open.labels, self.open.costs) if self.open else None

    def _advance(self, write: Write | None, read: Row | None = None, voting: bool = False) -> Array:
        at = self.engine.layout
        read = at.blank if read is None else read
        if write is None:
            return self.engine.advance(np.concatenate((at.blank, read)), voting, 0, ticks=False)
        event, labels, costs, *_ = write
        ticks = event is self.open
        described = self._open_row if ticks and self._open_row is not None else self._row(event)
        both = np.concatenate((described, read))
        if ticks:
            event_rows.close(both, at, self.roster, event, self.sees_every_cost)
        else:
            both[event_rows.AGE] = self.clock - 1 - event.clock
        event_rows.mark(both, at, self.roster, event, labels, costs)
        return self.engine.advance(both, voting or event.answers is not None, len(labels), ticks)

    def _row(self, event: Event) -> Row:
        vectors = event.vector[None]
        coordinates = self.projector.project(vectors)
        familiarity = self.projector.familiarity(vectors, coordinates).item()
        tasks = coordinates[0], self.projector.variances, familiarity
        row = event_rows.describe(self.engine.layout, self.roster, event, *tasks)
        if self.engine.own:  # A user's rule may also draw numbers as it learns.
            row[event_rows.CHANCE] = event_draws(self.seed, event.clock).random(DRAWS).item(-1)
        return row
