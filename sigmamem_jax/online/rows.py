"""Filling an event's row: what the task is and who is there, and later what became of it."""

import numpy as np
from jaxtyping import Float

from sigmamem_jax.online import wire
from sigmamem_jax.online.roster import Roster
from sigmamem_jax.online.window import Event, Marks
from sigmamem_jax.online.wire import Layout, Row
from sigmamem_jax.policies.vote import KINDS


def describe(
    at: Layout,
    roster: Roster,
    event: Event,
    coordinates: Float[np.ndarray, " rank"],
    variances: Float[np.ndarray, " rank"],
) -> Row:
    row = at.blank.copy()
    row[wire.CLOCK] = event.clock % wire.EXACT
    row[at.coordinates], row[at.variances] = coordinates, variances
    present = row[at.present]
    if event.present is roster.everyone:
        present[: len(event.present)] = 1
    else:
        present[roster.slot_of[event.present]], present[roster.spare] = 1, 0
    if event.answers is not None:
        peers, speakers = roster.slot_of[event.answers[:2]]
        here = (peers != roster.spare) & (speakers != roster.spare)
        row[at.groups][peers[here]] = speakers[here]
        row[at.kinds][peers] = event.answers[2] % KINDS
    return row


def close(row: Row, at: Layout, roster: Roster, event: Event, every_cost: bool) -> None:
    """The event's own tick, with whom it asked. Listed costs stand in for any not reported."""
    row[wire.LATE] = 0
    for serial in (*event.asked, *event.charged):
        row[at.asked.start + roster.slot_of.item(serial)] = 1
    if roster.lists_costs:
        seen = row[at.present if every_cost else at.asked] > 0
        row[at.costs][seen] = roster.listed_costs[seen]


def mark(row: Row, at: Layout, roster: Roster, labels: Marks, costs: Marks) -> None:
    if costs:
        _spread(row[at.costs], roster, costs)
    if len(labels) > wire.FEW:
        _spread(row[at.labels], roster, labels)
        return
    for place, (serial, label) in enumerate(labels.items(), at.graded.start):
        row[place] = slot = roster.slot_of.item(serial)
        if slot != roster.spare:
            row[at.labels.start + slot] = label


def late_costs(
    roster: Roster, event: Event, costs: Marks, released: tuple[int, ...], every_cost: bool
) -> Float[np.ndarray, "2 slots"]:
    """These costs, and the stand-ins that `close` entered. A price set since then stands."""
    found = np.full((2, roster.capacity), np.nan, np.float32)
    for serial in (*costs, *(() if every_cost else released)):
        slot = roster.slot_of.item(serial)
        if slot != roster.spare and roster.peers[slot].priced <= event.clock:
            found[0, slot] = costs.get(serial, np.nan)
            if serial in (event.present if every_cost else (*event.asked, *released)):
                found[1, slot] = roster.listed_costs[slot]
    return found


def _spread(column: Float[np.ndarray, " slots"], roster: Roster, marks: Marks) -> None:
    column[roster.slot_of[list(marks)]], column[roster.spare] = list(marks.values()), np.nan
