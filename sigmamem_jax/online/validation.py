"""Checking what users report of an event: its labels, its costs and its answers."""

import math
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.events import Stream, answers, likeness, records
from sigmamem_jax.online.event import Answers, Event, PeerValues
from sigmamem_jax.online.roster import Roster

Label = bool | float | None
Labels = Mapping[str, Label]
Costs = Mapping[str, float | None]


def labels(given: Labels, roster: Roster, event: Event | None = None) -> PeerValues:
    """Return the labels that the event does not have yet. A null or NaN is left out."""
    return _marks("label", given, records.label_of, roster, event, event.labels if event else {})


def costs(given: Costs | None, roster: Roster, event: Event | None = None) -> PeerValues:
    if given is None:
        return {}
    return _marks("cost", given, records.cost_of, roster, event, event.costs if event else {})


def listed_cost(name: object, value: object) -> float | None:
    try:
        cost = records.cost_of(value)
    except InputError as error:
        raise InputError(f"peer {excerpt(name)}: {error}") from None
    return None if math.isnan(cost) else cost


def first_roster(names: list[str], costs: Costs, lineages: Mapping[str, str]) -> Roster:
    costs = by_peer("cost", costs)
    lineages = by_peer("lineage", lineages)
    plain = Roster().adding([(name, None, None) for name in names], 0)
    for name in (*costs, *lineages):
        plain[name]  # which refuses a name that is no peer's
    listing = [(n, listed_cost(n, costs.get(n)), lineages.get(n)) for n in plain.names]
    return Roster().adding(listing, 0)


def by_decision(labels: object, costs: object) -> dict[str, tuple[Labels, Costs | None]]:
    costs = {} if costs is None else costs
    if not (isinstance(labels, Mapping) and isinstance(costs, Mapping)):
        raise InputError(
            f"the labels are {excerpt(labels)}, and the costs {excerpt(costs)}. Give dictionaries "
            "from a decision's id to its labels, and to its costs."
        )
    return {id: (labels.get(id, {}), costs.get(id)) for id in (*labels, *costs)}


def by_peer(what: str, given: object) -> Mapping[str, Any]:
    if type(given) is dict or isinstance(given, Mapping):
        return given
    raise InputError(f"the {what}s are {excerpt(given)}. Give a dictionary from peer to {what}.")


def of_routed(what: str, given: Any, roster: Roster, event: Event) -> Mapping[str, Any]:
    """Give a bare value the name of the peer that was routed to.

    A bare label on a vote or a cascade goes to all who gave the answer that it chose.
    """
    if type(given) is dict or not isinstance(given, Real | np.bool_ | None):
        return by_peer(what, given)
    if what == "label" and event.notes.supporters:
        slots = roster.slot_of[event.notes.supporters]
        return {roster.names[slot]: given for slot in slots if slot != roster.spare}
    if event.choice is None or event.answers is not None:
        raise InputError(
            f"decision {event.id} was not a plain route, so it is not clear whose {what} "
            f"{excerpt(given)} is. Give a dictionary from peer to {what}."
        )
    slot = roster.slot_of[event.choice.peer]
    return {} if slot == roster.spare else {roster.names[slot]: given}


def require_member(roster: Roster, name: str, event: Event) -> None:
    if roster[name].joined > event.clock:
        raise InputError(
            f"peer {excerpt(name)} joined after decision {event.id}, and cannot be part of it. "
            "Record the task as a new event."
        )


class GroupedAnswers(NamedTuple):
    """An event's answers, grouped as in a replay."""

    coded: Answers
    written: dict[int, str]  # by serial

    @classmethod
    def of(cls, given: Mapping[str, Any], roster: Roster, task: str | None) -> "GroupedAnswers":
        if isinstance(given, Pregrouped):
            return given.grouped
        roster.serials(by_peer("answer", given))
        compared = given.compared if isinstance(given, Precompared) else _compared(given, task)
        return compared.grouped(roster)

    @classmethod
    def in_stream(cls, event: Stream, roster: Roster) -> "GroupedAnswers":
        """Read the answers of a stream of one event."""
        return _Compared.of(event).grouped(roster)


class _Compared(NamedTuple):
    """The slow part of grouping, which needs no roster. Each list has those that gave an answer."""

    peers: list[str]
    speakers: list[str]
    written: list[str]
    kinds: list[int]
    likeness: list[int]

    @classmethod
    def of(cls, event: Stream) -> "_Compared":
        table = event.table()
        answered = np.flatnonzero(table.answers[0] >= 0)
        written = [event.answers[a] for a in table.answers[0, answered]]
        return cls(
            peers=[event.peers[p] for p in answered],
            speakers=[event.peers[p] for p in table.groups[0, answered]],
            written=written,
            kinds=[*map(answers.kind, written)],
            likeness=likeness.codes(event.spoken(table, 0), event.tasks[0])[answered].tolist(),
        )

    def grouped(self, roster: Roster) -> GroupedAnswers:
        peers = [roster[name].serial for name in self.peers]
        speakers = [roster[name].serial for name in self.speakers]
        coded = np.array([peers, speakers, self.kinds, self.likeness], np.int32)
        return GroupedAnswers(coded, dict(zip(peers, self.written, strict=True)))


def _compared(given: Mapping[str, Any], task: str | None) -> _Compared:
    record = {"task": task, "peers": {name: {"answer": answer} for name, answer in given.items()}}
    return _Compared.of(records.from_placed_records([("answers", record)]))


class Precompared(dict[str, Any]):
    """Answers that another thread has compared, so that a server need not wait for that."""

    def __init__(self, given: Mapping[str, Any], task: str | None) -> None:
        super().__init__(given)
        self.compared = _compared(given, task)


class Pregrouped(dict[str, Any]):
    """Answers as a journal keeps them: who answered, and how they group, but not their text."""

    def __init__(self, peers: Iterable[str], grouped: GroupedAnswers) -> None:
        super().__init__(dict.fromkeys(peers))
        self.grouped = grouped


def _marks(
    what: str,
    given: object,
    read: Callable[[Any], float],
    roster: Roster,
    event: Event | None,
    known: PeerValues,
) -> PeerValues:
    marks: PeerValues = {}
    for name, raw in by_peer(what, given).items():
        if event and event.clock < roster.left.get(name, 0):
            continue
        peer = roster.by_name.get(name) or roster[name]
        try:
            value = read(raw)
        except InputError as error:
            raise InputError(f"peer {excerpt(name)}: {error}") from None
        if math.isnan(value):
            continue
        if event and peer.joined > event.clock:
            require_member(roster, name, event)
        if peer.serial not in known:
            marks[peer.serial] = value
        elif event and known[peer.serial] != value:
            raise InputError(
                f"decision {event.id} already has the {what} {known[peer.serial]:g} for peer "
                f"{excerpt(name)}, and not {value:g}. Leave that peer out"
                + (
                    ", or revise it on purpose (revise=True, or --revise)."
                    if what == "label"
                    else "."
                )
            )
    return marks
