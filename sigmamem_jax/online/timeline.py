"""When each event is read and written.

The newest event stays open: its labels gather on the host, and it is written when the next one
opens, in the same compiled call that reads the next. Feedback given at once therefore meets exactly
the step of a replay. Late labels wait for that moment too, and enter at their decayed weight.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float

from sigmamem_jax.evaluation import inputs
from sigmamem_jax.evaluation.projector import Projector
from sigmamem_jax.online import wire
from sigmamem_jax.online.engine import Engine
from sigmamem_jax.online.roster import Roster
from sigmamem_jax.online.window import Event, Marks, Window
from sigmamem_jax.policies.rule import PERIOD


class Write(NamedTuple):
    """Labels and costs that the state does not hold yet."""

    event: Event
    labels: Marks
    costs: Marks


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

    def __post_init__(self) -> None:
        self._coordinates: Float[np.ndarray, " rank"] | None = None  # of the open event
        self.rewind_chance()

    @property
    def clock(self) -> int:
        """How many events there have been."""
        return self.projector.count

    def rewind_chance(self) -> None:
        self._generator = inputs.generator(self.seed, self.clock)

    def begin(self, event: Event) -> wire.Reading:
        """Close the open event, and open this one."""
        reading = self._begin(event)
        self.window.keep(event)
        self.window.trim()
        return reading

    def preview(self, event: Event) -> wire.Reading:
        """What `begin` would give."""
        return self.settled()._begin(event)

    def reread(self, event: Event) -> wire.Reading:
        """An earlier task, from the state as the open event found it."""
        self.window.keep(event)
        return wire.unpack(self._advance(None, event, self.coordinates(event)))

    def grade(self, event: Event, labels: Marks, costs: Marks) -> None:
        event.labels.update(labels)
        event.costs.update(costs)
        self.window.keep(event)
        if event is not self.open and (labels or costs):
            waiting = self.late.setdefault(event.id, Write(event, {}, {}))
            waiting.labels.update(labels)
            waiting.costs.update(costs)

    def settle(self) -> None:
        """Write everything that waits, and bring the state to where the next event finds it."""
        if self.open is not None:
            self._advance(self._closing())
            self.open = None
            if self.clock % PERIOD == 0:
                self.engine.refresh()
        if (change := self.projector.refit()) is not None:
            self.engine.rebase(change)
        for id in list(self.late):
            self._advance(self.late[id])
            del self.late[id]

    def settled(self) -> "Timeline":
        """A copy that has settled, to look at. It shares the window, and must not change that."""
        projector = replace(self.projector, waiting=list(self.projector.waiting))
        twin = replace(self, engine=self.engine.copy(), projector=projector, late=dict(self.late))
        twin.settle()
        return twin

    def coordinates(self, event: Event) -> Float[np.ndarray, " rank"]:
        if event is self.open and self._coordinates is not None:
            return self._coordinates
        return self.projector.project(event.vector[None]).squeeze(0)

    def _begin(self, event: Event) -> wire.Reading:
        if self.late or self.clock % PERIOD == 0:
            self.settle()
        coordinates, chance = self.coordinates(event), self._generator.random(inputs.DRAWS)[-1]
        packed = self._advance(self._closing(), event, coordinates, chance)
        self.open, self._coordinates = event, coordinates
        self.projector.observe(event.vector[None])
        return wire.unpack(packed)

    def _closing(self) -> Write | None:
        return Write(self.open, self.open.labels, self.open.costs) if self.open else None

    def _advance(
        self,
        write: Write | None,
        read: Event | None = None,
        coordinates: Float[np.ndarray, " rank"] | None = None,
        chance: float = 0.0,
    ) -> Array:
        rows, voting = self.engine.shape.blank(), False
        if write is not None:
            self._describe(rows[0], write.event, self.coordinates(write.event))
            self._mark(rows[0], write)
            voting = write.event.answers is not None
        if read is not None and coordinates is not None:
            self._describe(rows[1], read, coordinates)
            rows[1]["chance"] = chance
            voting |= read.answers is not None
        ticks = write is not None and write.event is self.open
        return self.engine.advance(rows, voting, len(write.labels) if write else 0, ticks)

    def _describe(
        self, row: np.void, event: Event, coordinates: Float[np.ndarray, " rank"]
    ) -> None:
        slot_of, spare = self.roster.slot_of, self.roster.spare
        row["clock"] = event.clock % 2**31
        row["coordinates"], row["variances"] = coordinates, self.projector.variances
        present = row["present"]
        present[slot_of[event.present]], present[spare] = 1, 0
        if event.answers is not None:
            peers, speakers = slot_of[event.answers[:2]]
            here = (peers != spare) & (speakers != spare)
            row["groups"][peers[here]] = speakers[here]
            row["kinds"][peers] = event.answers[2]

    def _mark(self, row: np.void, write: Write) -> None:
        roster, event = self.roster, write.event
        if event is self.open:
            row["late"] = 0
            asked = roster.slot_of[list(event.asked)]
            row["asked"][asked] = 1
            seen = roster.slot_of[event.present] if self.sees_every_cost else asked
            row["costs"][seen] = roster.listed_costs[seen]
        else:
            row["age"] = self.clock - 1 - event.clock
        for name, marks in (("costs", write.costs), ("labels", write.labels)):
            if marks:
                slots, column = roster.slot_of[list(marks)], row[name]
                column[slots], column[roster.spare] = list(marks.values()), np.nan
        if 0 < len(write.labels) <= wire.FEW:
            row["graded"][: len(slots)] = slots
