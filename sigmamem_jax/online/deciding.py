"""Each kind of event, from checked input to its result. The caller holds the memory's lock."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.evaluation import lineup
from sigmamem_jax.online import marks, selection, spending
from sigmamem_jax.online.marks import Ballots, Costs, Labels
from sigmamem_jax.online.parts import Parts
from sigmamem_jax.online.results import Appraisal, Decision, Estimates, Selection, Vote
from sigmamem_jax.online.roster import Serials, listed
from sigmamem_jax.online.tasks import Embedded
from sigmamem_jax.online.timeline import Write
from sigmamem_jax.online.window import TEXT_CHARACTERS, Answers, Event
from sigmamem_jax.online.wire import Reading
from sigmamem_jax.policies import priced


def new_event(parts: Parts, task: Embedded, present: Serials) -> Event:
    text = task.text[:TEXT_CHARACTERS] if task.text and parts.settings.keep_text else None
    timeline = parts.timeline
    return Event(timeline.clock, task.vector, text, present, present is timeline.roster.everyone)


def route(parts: Parts, task: Embedded, present: Serials, top: int) -> Decision:
    roster, event = parts.timeline.roster, new_event(parts, task, present)
    reading = parts.timeline.begin(event)
    first, estimates = roster.peers[reading.route], Estimates(roster, present, reading.terms)
    peers: tuple[str, ...] = (first.name,)
    event.asked = (first.serial,)
    if top > 1:
        peers += (*islice((name for name in estimates if name != first.name), top - 1),)
        event.asked = tuple(roster[name].serial for name in peers)
    if (budget := parts.settings.budget) is not None:
        event.charged = spending.first_charges(roster, peers, estimates, budget)
    if first.cost is None and parts.settings.weighs_costs:
        graded_but_unpriced = (found := estimates[first.name]).cost is None and found.evidence > 0
        spending.warn_of_unpriced([first.name] * graded_but_unpriced)
    return Decision(event.id, first.name, peers, estimates)


def vote(
    parts: Parts, task: Embedded, peers: Sequence[str], ballots: Ballots, id: str | None
) -> Vote:
    roster = parts.timeline.roster
    event, reading = _enter(parts, task, peers, ballots.coded, id)
    estimates = Estimates(roster, event.present, reading.terms)
    if reading.vote < 0:
        return Vote(event.id, None, 0.0, (), (), estimates)
    speaker = roster.peers[reading.vote].serial
    slots = roster.slot_of[ballots.coded[0, ballots.coded[1] == speaker]]
    supporters = tuple(roster.names[slot] for slot in slots)
    lineages = tuple(dict.fromkeys(roster[name].lineage or name for name in supporters))
    answer, confidence = ballots.written[speaker], reading.vote_confidence
    return Vote(event.id, answer, confidence, supporters, lineages, estimates)


def start_selection(
    parts: Parts, task: Embedded, request: selection.Request, id: str | None
) -> Callable[[], Selection]:
    """Read all that a selection needs. What is returned makes it, and needs no lock."""
    timeline, roster = parts.timeline, parts.timeline.roster
    slots = roster.slot_of[roster.serials(request.peers)]
    selection.require_room(roster)
    event, reading = _enter(parts, task, request.peers, None, id)
    state = selection.recent_relations(timeline, slots)
    shifts = request.bench.shifts(timeline, event, slots) if request.bench else None
    estimates = Estimates(roster, event.present, reading.terms)
    return lambda: request.decide(event.id, state, shifts, estimates)


def record(
    parts: Parts,
    task: Embedded,
    labels: Labels,
    answers: Mapping[str, Any] | None,
    costs: Costs | None,
) -> str:
    roster = parts.timeline.roster
    given = marks.labels(labels, roster), marks.costs(costs, roster)
    coded = Ballots.of(answers, roster).coded if answers else None
    event, _ = _enter(parts, task, [*labels, *(answers or ())], coded, None)
    grade(parts, Write(event, *given))
    return event.id


def checked_feedback(
    parts: Parts, id: str, labels: Labels, costs: Costs | None, release: Iterable[str] | None = None
) -> Write:
    """What is new in it."""
    event, roster = parts.timeline.window[id], parts.timeline.roster
    write = Write(event, marks.labels(labels, roster, event), marks.costs(costs, roster, event))
    if release is None:
        return write
    named = {roster[name].serial: name for name in listed(release)}
    if called := named.keys() & {*event.labels, *event.costs, *write.labels, *write.costs}:
        raise InputError(
            f"peer {excerpt(named[min(called)])} has a label or a cost on decision {id}, so it was "
            "called and cannot be released. Leave it out."
        )
    return write._replace(released=tuple(named.keys() & event.asked))


def grade(parts: Parts, write: Write) -> None:
    """Enter checked labels, costs and releases, and charge the budget for them."""
    (event, labels, costs, released, _), budget = write, parts.settings.budget
    event.labels.update(labels)
    if costs or released:
        event.costs.update(costs)
        released, owed = (*released, *spending.replaced(event, costs)), 0.0
        event.asked = tuple(serial for serial in event.asked if serial not in released)
        if budget is not None and event.clock >= parts.budget_since:
            owed = spending.recharge(event, costs, released, budget)
        write = write._replace(released=released, owed=owed)
    parts.timeline.enter(write)
    if costs and budget is not None:
        spending.warn_of_absurd(parts.timeline.roster, costs, budget)


def appraise(parts: Parts, id: str) -> Appraisal:
    timeline, settings = parts.timeline, parts.settings
    if not (budget := lineup.label_budget(settings.label_budget, settings.label_horizon)):
        raise InputError("this memory has no label budget. Make it with label_budget=0.1, say.")
    event = timeline.window[id]
    if event.appraisal is None:
        if event.labels:
            raise InputError(f"decision {id} is already graded. Ask before you grade.")
        probabilities, evidence = timeline.reread(event).terms[:2]
        batch = timeline.as_batch(event)
        parts.purse, found = priced.appraise(parts.purse, budget, batch, probabilities, evidence)
        event.appraisal = Appraisal(*(value.item() for value in found))
    return event.appraisal


def _enter(
    parts: Parts, task: Embedded, peers: Sequence[str], answers: Answers | None, id: str | None
) -> tuple[Event, Reading]:
    """Open an event with these peers, or join the one of this id."""
    timeline = parts.timeline
    present = timeline.roster.serials(peers)
    if id is None:
        event = new_event(parts, task, present)
        event.answers = answers
        return event, timeline.begin(event)
    event = timeline.window[id]
    if event.labels:
        raise InputError(
            f"decision {id} is already graded, and a choice made now would see its labels. Leave "
            "join out to open a new event."
        )
    if np.abs(task.vector - event.vector).max() > 1e-3 * np.abs(event.vector).max():
        raise InputError(f"decision {id} was about another task. Check the id.")
    for name in peers:
        marks.require_member(timeline.roster, name, event)
    if not np.isin(present, event.present).all():
        event.present, event.shares_present = np.union1d(event.present, present), False
    event.answers = event.answers if answers is None else answers
    return event, timeline.reread(event)
