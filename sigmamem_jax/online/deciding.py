"""Each kind of event, from checked input to its result. The caller holds the memory's lock."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.online import selection, spending, validation
from sigmamem_jax.online.event_rows import Reading
from sigmamem_jax.online.results import Appraisal, Decision, Estimates, Selection, Vote
from sigmamem_jax.online.roster import Serials, listed
from sigmamem_jax.online.state import MemoryState
from sigmamem_jax.online.tasks import Embedded
from sigmamem_jax.online.timeline import Write
from sigmamem_jax.online.validation import Costs, GroupedAnswers, Labels
from sigmamem_jax.online.window import TEXT_CHARACTERS, Answers, Event
from sigmamem_jax.policies import registry
from sigmamem_jax.policies.default import priced


def new_event(memory: MemoryState, task: Embedded, present: Serials) -> Event:
    text = task.text[:TEXT_CHARACTERS] if task.text and memory.settings.keep_text else None
    timeline = memory.timeline
    return Event(timeline.clock, task.vector, text, present, present is timeline.roster.everyone)


def route(memory: MemoryState, task: Embedded, present: Serials, top: int) -> Decision:
    roster, event = memory.timeline.roster, new_event(memory, task, present)
    reading = memory.timeline.begin(event)
    first, estimates = roster.peers[reading.route], Estimates(roster, present, reading.terms)
    peers: tuple[str, ...] = (first.name,)
    event.asked = (first.serial,)
    if top > 1:
        peers += (*islice((name for name in estimates if name != first.name), top - 1),)
        event.asked = tuple(roster[name].serial for name in peers)
    if (budget := memory.settings.budget) is not None:
        event.charged = spending.first_charges(roster, peers, estimates, budget)
    if first.cost is None and memory.settings.weighs_costs:
        graded_but_unpriced = (found := estimates[first.name]).cost is None and found.evidence > 0
        spending.warn_of_unpriced([first.name] * graded_but_unpriced)
    return Decision(event.id, first.name, peers, estimates)


def vote(
    memory: MemoryState,
    task: Embedded,
    peers: Sequence[str],
    grouped: GroupedAnswers,
    id: str | None,
) -> Vote:
    roster = memory.timeline.roster
    event, reading = _enter(memory, task, peers, grouped.coded, id)
    estimates = Estimates(roster, event.present, reading.terms)
    if reading.vote < 0:
        return Vote(event.id, None, 0.0, (), (), estimates)
    speaker = roster.peers[reading.vote].serial
    slots = roster.slot_of[grouped.coded[0, grouped.coded[1] == speaker]]
    supporters = tuple(roster.names[slot] for slot in slots)
    lineages = tuple(dict.fromkeys(roster[name].lineage or name for name in supporters))
    answer, confidence = grouped.written[speaker], reading.vote_confidence
    return Vote(event.id, answer, confidence, supporters, lineages, estimates)


def start_selection(
    memory: MemoryState, task: Embedded, request: selection.Request, id: str | None
) -> Callable[[], Selection]:
    """Read all that a selection needs. What is returned makes it, and needs no lock."""
    timeline, roster = memory.timeline, memory.timeline.roster
    slots = roster.slot_of[roster.serials(request.peers)]
    selection.require_room(roster)
    event, reading = _enter(memory, task, request.peers, None, id)
    earlier = selection.earlier_labels(timeline)
    shifts = request.lazy_judge.shifts(timeline, event, slots) if request.lazy_judge else None
    estimates = Estimates(roster, event.present, reading.terms)
    return lambda: request.decide(event.id, earlier, slots, shifts, estimates)


def record(
    memory: MemoryState,
    task: Embedded,
    labels: Labels,
    answers: Mapping[str, Any] | None,
    costs: Costs | None,
) -> str:
    roster = memory.timeline.roster
    given = validation.labels(labels, roster), validation.costs(costs, roster)
    coded = GroupedAnswers.of(answers, roster).coded if answers else None
    event, _ = _enter(memory, task, [*labels, *(answers or ())], coded, None)
    grade(memory, Write(event, *given))
    return event.id


def checked_feedback(
    memory: MemoryState,
    id: str,
    labels: Labels,
    costs: Costs | None,
    release: Iterable[str] | None = None,
) -> Write:
    """What is new in it."""
    event, roster = memory.timeline.window[id], memory.timeline.roster
    write = Write(
        event, validation.labels(labels, roster, event), validation.costs(costs, roster, event)
    )
    if release is None:
        return write
    named = {roster[name].serial: name for name in listed(release)}
    if called := named.keys() & {*event.labels, *event.costs, *write.labels, *write.costs}:
        raise InputError(
            f"peer {excerpt(named[min(called)])} has a label or a cost on decision {id}, so it was "
            "called and cannot be released. Leave it out."
        )
    return write._replace(released=tuple(named.keys() & event.asked))


def grade(memory: MemoryState, write: Write) -> None:
    """Enter checked labels, costs and releases, and charge the budget for them."""
    (event, labels, costs, released, _), budget = write, memory.settings.budget
    event.labels.update(labels)
    if costs or released:
        event.costs.update(costs)
        released, owed = (*released, *spending.replaced(event, costs)), 0.0
        event.asked = tuple(serial for serial in event.asked if serial not in released)
        if budget is not None and event.clock >= memory.budget_since:
            owed = spending.recharge(event, costs, released, budget)
        write = write._replace(released=released, owed=owed)
    memory.timeline.enter(write)
    if costs and budget is not None:
        spending.warn_of_absurd(memory.timeline.roster, costs, budget)


def appraise(memory: MemoryState, id: str) -> Appraisal:
    timeline, settings = memory.timeline, memory.settings
    if not (budget := registry.label_budget(settings.label_budget, settings.label_horizon)):
        raise InputError("this memory has no label budget. Make it with label_budget=0.1, say.")
    event = timeline.window[id]
    if event.appraisal is None:
        if event.labels:
            raise InputError(f"decision {id} is already graded. Ask before you grade.")
        probabilities, evidence = timeline.reread(event).terms[:2]
        batch = timeline.as_batch(event)
        memory.label_state, found = priced.appraise(
            memory.label_state, budget, batch, probabilities, evidence
        )
        event.appraisal = Appraisal(*(value.item() for value in found))
    return event.appraisal


def _enter(
    memory: MemoryState,
    task: Embedded,
    peers: Sequence[str],
    answers: Answers | None,
    id: str | None,
) -> tuple[Event, Reading]:
    """Open an event with these peers, or join the one of this id."""
    timeline = memory.timeline
    present = timeline.roster.serials(peers)
    if id is None:
        event = new_event(memory, task, present)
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
        validation.require_member(timeline.roster, name, event)
    if not np.isin(present, event.present).all():
        event.present, event.shares_present = np.union1d(event.present, present), False
    event.answers = event.answers if answers is None else answers
    return event, timeline.reread(event)
