"""One event as a row of float32, since each array passed to a compiled call costs microseconds.

Every whole number in a row is below 2²⁴, and so exact.
"""

import functools
import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from sigmamem_jax.online.event import Event, PeerValues
from sigmamem_jax.online.roster import Roster
from sigmamem_jax.policies.default.costs import LateCosts
from sigmamem_jax.policies.default.softmax import KINDS
from sigmamem_jax.policies.default.trials import MAX_TRIALS
from sigmamem_jax.policies.directions import Tasks
from sigmamem_jax.policies.feedback import Calls, Feedback, Request
from sigmamem_jax.policies.rule import Batch, Decisions

FEW = 16  # Up to so many labels are written to their own columns alone.
EXACT = 1 << 24

Row = Float[np.ndarray, " row"]

# A row begins with these single numbers.
CLOCK, CHANCE, TICKS, AGE, WEIGHT, FAMILIARITY, LENGTH, ROUTED = range(8)
# A reading has these terms for each peer, in the order of an `Estimate`.
PROBABILITY, EVIDENCE, COST, CHARGE, BONUS, PROPENSITY = range(6)


class Written(NamedTuple):
    """A row that is to be written: the end of an event, or labels that came later."""

    ticks: Bool[Array, ""]  # whether it is the end
    calls: Calls
    feedback: Feedback


class Layout:
    """Where each part of an event lies in its row."""

    def __init__(self, slots: int, rank: int) -> None:
        self.slots = slots
        self.rank = rank
        values = [0.0, 0.0, 0.0, 0.0, 1.0, 1.0, math.nan, -1.0]

        def part(size: int, value: float) -> slice:
            values.extend([value] * size)
            return slice(len(values) - size, len(values))

        self.coordinates = part(rank, 0)
        self.variances = part(rank, 0)
        self.graded = part(FEW, -1)  # the slots that have labels, if they are few
        self.present = part(slots, 0)
        self.asked = part(slots, 0)
        self.labels = part(slots, math.nan)
        self.costs = part(slots, math.nan)
        self.stated = part(slots, math.nan)  # quotes in a row to read, list prices in one to write
        self.groups = part(slots, -1)
        self.kinds = part(slots, 0)
        self.likeness = part(slots, 0)
        self.blank: Row = np.array(values, np.float32)  # Writing it changes nothing.

    def batch(self, row: Float[Array, " row"]) -> Batch:
        floats = row[None]
        integers = floats.astype(jnp.int32)
        return Batch(
            clock=integers[:, CLOCK],
            tasks=Tasks(
                floats[:, self.coordinates], floats[:, self.variances], floats[:, FAMILIARITY]
            ),
            present=floats[:, self.present] > 0,
            labels=floats[:, self.labels],
            costs=floats[:, self.costs],
            groups=integers[:, self.groups],
            kinds=integers[:, self.kinds],
            chance=floats[:, CHANCE],
            weights=floats[:, WEIGHT],
            length=floats[:, LENGTH],
            likeness=integers[:, self.likeness],
        )

    def request(self, row: Float[Array, " row"]) -> Request:
        return Request.of(self.batch(row))._replace(quotes=row[None, self.stated])

    def written(self, row: Float[Array, " row"], few_labels: bool) -> Written:
        event = self.batch(row)
        asked = row[None, self.asked]
        routed = row[None, ROUTED].astype(jnp.int32)
        calls = Calls(routed, asked > 0, asked, event.costs, listed=row[None, self.stated])
        peers = row[None, self.graded].astype(jnp.int32) if few_labels else None
        return Written(row[TICKS] > 0, calls, Feedback.of(event, routed, row[None, AGE], peers))


layout = functools.cache(Layout)  # one object for a size, so that compiled calls are shared


class Reading(NamedTuple):
    """What the rules make of one task."""

    route: int
    vote: int
    vote_confidence: float
    terms: Float[np.ndarray, "terms slots"]
    ranking: Float[np.ndarray, " slots"] | None = None  # if a user's rule ranks the peers
    trials: tuple[int, ...] = ()


def pack(
    decided: dict[str, Decisions], costs: Float[Array, " slots"]
) -> Float[Array, "rows slots"]:
    routed = decided["route"]
    voted = decided.get("vote", routed)
    assert routed.terms is not None
    terms: Any = (routed.probabilities, routed.evidence, costs[None], routed.terms.charges)
    choices: Any = (routed.peer, voted.peer, voted.confidence)
    header = jnp.concatenate([choice.astype(costs.dtype) for choice in choices])
    rows = [_filled(header, len(costs)), *terms, routed.terms.bonus, routed.terms.propensities]
    if routed.asked is not None:
        rows.append(_filled(routed.asked[0, 1:].astype(costs.dtype), len(costs)))
    return jnp.concatenate(rows)


def _filled(values: Float[Array, " few"], slots: int) -> Float[Array, "1 slots"]:
    return jnp.pad(values, (0, slots - len(values)), constant_values=-1)[None]


def unpack(packed: Float[Array, "rows slots"]) -> Reading:
    rows = np.asarray(packed)
    reading = Reading(int(rows.item(0)), int(rows.item(1)), rows.item(2), rows[1 : PROPENSITY + 2])
    if len(rows) == PROPENSITY + 2:
        return reading
    return reading._replace(trials=tuple(int(slot) for slot in rows[-1, :MAX_TRIALS] if slot >= 0))


def describe(
    at: Layout,
    roster: Roster,
    event: Event,
    coordinates: Float[np.ndarray, " rank"],
    variances: Float[np.ndarray, " rank"],
    familiarity: float,
) -> Row:
    row = at.blank.copy()
    row[CLOCK] = event.clock % EXACT
    row[FAMILIARITY] = familiarity
    row[LENGTH] = event.length or math.nan
    if event.quotes:
        _spread(row[at.stated], roster, event.quotes)
    row[at.coordinates] = coordinates
    row[at.variances] = variances
    present = row[at.present]
    if event.present is roster.everyone:
        present[: len(event.present)] = 1
    else:
        present[roster.slot_of[event.present]] = 1
        present[roster.spare] = 0
    if event.answers is not None:
        peers, speakers = roster.slot_of[event.answers[:2]]
        here = (peers != roster.spare) & (speakers != roster.spare)
        row[at.groups][peers[here]] = speakers[here]
        row[at.kinds][peers] = event.answers[2] % KINDS
        row[at.likeness][peers] = event.answers[3]
    return row


def close(row: Row, at: Layout, roster: Roster, event: Event, every_cost: bool) -> None:
    """Mark the row as its event's end, with whom it asked. List prices stand in for costs."""
    row[TICKS] = 1
    if event.quotes:
        row[at.stated] = math.nan
    for serial in (*event.asked, *event.charged):
        row[at.asked.start + roster.slot_of.item(serial)] = 1
    if roster.lists_costs:
        seen = row[at.present if every_cost else at.asked] > 0
        row[at.stated] = np.where(seen, roster.listed_costs, np.nan)
    if event.quotes:
        paid = {peer: event.quotes[peer] for peer in event.asked if peer in event.quotes}
        _spread(row[at.costs], roster, paid)


def mark(
    row: Row, at: Layout, roster: Roster, event: Event, labels: PeerValues, costs: PeerValues
) -> None:
    row[WEIGHT] = event.weight
    routed = roster.slot_of.item(event.choice.answering) if event.choice else roster.spare
    if routed != roster.spare and not event.is_void:
        row[ROUTED] = routed
    if costs:
        _spread(row[at.costs], roster, costs)
    if len(labels) > FEW:
        _spread(row[at.labels], roster, labels)
        return
    for place, (serial, label) in enumerate(labels.items(), at.graded.start):
        row[place] = slot = roster.slot_of.item(serial)
        if slot != roster.spare:
            row[at.labels.start + slot] = label


def late_costs(
    roster: Roster,
    event: Event,
    costs: PeerValues,
    released: tuple[int, ...],
    owed: float,
    every_cost: bool,
) -> LateCosts:
    """Pair these costs with the stand-ins that `close` entered. A price set since then stands."""
    reported = np.full(roster.capacity, np.nan, np.float32)
    stand_ins = reported.copy()
    stood_in = event.present if every_cost else (*event.asked, *released)
    for serial in (*costs, *(() if every_cost else released)):
        slot = roster.slot_of.item(serial)
        if slot != roster.spare and roster.peers[slot].priced <= event.clock:
            reported[slot] = costs.get(serial, np.nan)
            if serial in stood_in and serial not in event.quotes:
                stand_ins[slot] = roster.listed_costs[slot]
    amounts: Any = reported, stand_ins, np.float32(owed), np.float32(event.length or np.nan)
    return LateCosts(*amounts)


def _spread(column: Float[np.ndarray, " slots"], roster: Roster, marks: PeerValues) -> None:
    column[roster.slot_of[list(marks)]] = list(marks.values())
    column[roster.spare] = np.nan
