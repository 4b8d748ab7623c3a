"""Each kind of event, from checked input to its result. The caller holds the memory's lock."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from sigmamem_jax._base import checks
from sigmamem_jax.errors import InputError
from sigmamem_jax.online import (
    event_rows,
    given_rule,
    grading,
    old_routes,
    selection,
    spending,
    validation,
)
from sigmamem_jax.online.event import (
    TEXT_CHARACTERS,
    Answers,
    Choice,
    Compact,
    Event,
    Notes,
)
from sigmamem_jax.online.event_rows import Reading
from sigmamem_jax.online.results import Appraisal, Decision, Estimates, Selection, Step, Vote
from sigmamem_jax.online.roster import Roster, Serials
from sigmamem_jax.online.state import MemoryState
from sigmamem_jax.online.tasks import Embedded
from sigmamem_jax.online.timeline import Write
from sigmamem_jax.online.validation import Costs, GroupedAnswers, Labels
from sigmamem_jax.policies import registry
from sigmamem_jax.policies.default.cascade import MAX_ASKED
from sigmamem_jax.runtime import label_budget
from sigmamem_jax.runtime.blocks import event_draws


def new_event(memory: MemoryState, task: Embedded, present: Serials) -> Event:
    text = task.text[:TEXT_CHARACTERS] if task.text and memory.settings.keep_text else None
    return Event(
        memory.timeline.clock,
        Compact.of(task.vector),
        text,
        present,
        shares_present=present is memory.timeline.roster.everyone,
        length=task.length,
        salt=memory.salt,
        notes=Notes(made=memory.timeline.window.frozen or 0.0),
    )


def request(
    memory: MemoryState,
    task: Embedded,
    available: Iterable[str] | None,
    costs: Costs | None = None,
    max_cost: float | None = None,
) -> Event:
    """Make an event that has not begun, with the peers that it may go to."""
    roster = memory.timeline.roster
    event = new_event(memory, task, roster.serials(available))
    if costs is not None:
        event.quotes = validation.costs(costs, roster)
    if max_cost is not None:
        checks.number("max_cost", max_cost, 0, 1e30)
        event.present = spending.affordable(memory.timeline, event, max_cost)
        event.shares_present = event.present is roster.everyone
    return event


def route(memory: MemoryState, event: Event, top: int, with_trials: bool = True) -> Decision:
    timeline = memory.timeline
    roster = timeline.roster
    settings = memory.settings
    given_rule.require_kind(timeline.engine.own, "route")
    reading = timeline.begin(event)
    estimates = Estimates(roster, event.present, reading.terms, reading.ranking)
    peers = (roster.names[reading.route],)
    if timeline.replays_unrecorded:
        peers = (
            old_routes.as_decided(estimates, settings, timeline.seed, event.clock) or peers[0],
        )
    if top > 1:
        others = (name for name in estimates if name != peers[0])
        peers = (*peers, *islice(others, min(top, len(event.present)) - 1))  # type: ignore[assignment]
    # What was acknowledged stands, even if the rule has changed since.
    named = tuple(timeline.recorded) or peers
    first = roster[named[0]]
    propensity = reading.terms.item(event_rows.PROPENSITY, roster.slot_of.item(first.serial))
    trials = tuple(roster.names[slot] for slot in reading.trials if with_trials)
    trials = tuple(timeline.recorded_trials) if timeline.recorded else trials
    asked = tuple(dict.fromkeys((*named, *trials)))
    event.asked = tuple(roster[name].serial for name in asked)
    event.choice = Choice(first.serial, propensity if named[0] == peers[0] else math.nan)
    if settings.baseline and settings.baseline in estimates:
        theirs = estimates[settings.baseline]
        event.choice = event.choice._replace(
            baseline=roster[settings.baseline].serial,
            baseline_propensity=theirs.propensity or 0.0,
            baseline_probability=theirs.probability,
            baseline_cost=theirs.cost,
            expected=_expected(roster, estimates, (first.name, *trials)),
        )
    if settings.budget is not None:
        event.charged = spending.first_charges(roster, event, asked, estimates, settings.budget)
    if first.cost is None and settings.weighs_costs:
        estimate = estimates[first.name]
        graded_but_unpriced = estimate.cost is None and estimate.evidence > 0
        spending.warn_of_unpriced([first.name] * graded_but_unpriced)
    return Decision(event.id, first.name, named, estimates, trials)


def _expected(
    roster: Roster, estimates: Estimates, names: Iterable[str]
) -> list[tuple[int, float | None]]:
    return [(roster[name].serial, estimates[name].cost) for name in names]


def shadow(memory: MemoryState, event: Event) -> tuple[Decision, str]:
    """Route to the baseline, and also return the peer that it would otherwise have gone to."""
    timeline = memory.timeline
    baseline = memory.settings.baseline
    if baseline is None:
        raise InputError("shadow mode serves the baseline. Set one, with sigmamem baseline.")
    favourite = next(iter(Estimates(timeline.roster, event.present, timeline.preview(event).terms)))
    event.present = timeline.roster.serials([baseline])
    event.shares_present = False
    event.shadow = timeline.roster[favourite].serial
    return route(memory, event, 1), favourite


def cascade(
    memory: MemoryState,
    event: Event,
    text: str | None,
    answers: Mapping[str, Any],
    wrong: Sequence[str],
    target: float,
    id: str | None,
) -> Step:
    """`event` is the new one, which is passed over if there is an id to join."""
    timeline = memory.timeline
    roster = memory.timeline.roster
    budget = memory.settings.budget
    given_rule.require_kind(timeline.engine.own, "cascade")
    names = [*dict.fromkeys([*validation.by_peer("answer", answers), *wrong])]
    if not names:
        if id is not None:
            raise InputError(f"there are no answers to go on from in decision {id}. Give them.")
        made = route(memory, event, 1, with_trials=False)
        return Step(made.id, made.peer, None, 0.0, (), made.estimates)
    if len(names) > MAX_ASKED:
        raise InputError(f"a cascade asks up to {MAX_ASKED} peers, not {len(names):,}. Use vote.")
    settings = memory.settings
    if settings.feedback == "chosen" and None not in (settings.baseline, settings.give_up):
        registry.warn_of_unkept_limit()
    members = [roster[name].serial for name in names]
    grouped = GroupedAnswers.of(answers or dict.fromkeys(names), roster, text)
    if id is None:
        event.present = np.union1d(event.present, members)
        event.shares_present = False
        event.answers = grouped.coded
        reading = timeline.begin(event)
    else:
        event, reading = _enter(memory, Embedded(event.vector, None), names, grouped.coded, id)
    rejected = [name in wrong for name in names]
    following, leader, confidence = timeline.advise(event, reading, members, rejected, target)
    ask = roster.names[following] if following >= 0 else None
    estimates = Estimates(roster, event.present, reading.terms, reading.ranking)

    new = [n for n in (*names, *filter(None, [ask])) if roster[n].serial not in event.asked]
    event.asked += tuple(roster[name].serial for name in new)
    if event.choice and event.choice.baseline is not None:
        expected = [*event.choice.expected, *_expected(roster, estimates, new)]
        event.choice = event.choice._replace(expected=expected)
        if memory.settings.give_up is not None and leader >= 0:
            event.choice = event.choice._replace(served=roster.peers[leader].serial)
    if budget is not None and event.clock >= memory.budget_since:
        unpaid = [name for name in new if roster[name].serial not in event.charged]
        stand_ins = spending.first_charges(roster, event, unpaid, estimates, budget)
        timeline.enter(Write(event, {}, {}, (), spending.recharge(event, stand_ins, (), budget)))
    if leader < 0:
        event.notes.supporters = []
        return Step(event.id, ask, None, 0.0, (), estimates)
    [speaker] = grouped.coded[1, grouped.coded[0] == roster.peers[leader].serial]
    supporters = _supporters(roster, event, grouped, speaker)
    return Step(event.id, ask, grouped.written[speaker], confidence, supporters, estimates)


def _supporters(
    roster: Roster, event: Event, grouped: GroupedAnswers, speaker: int
) -> tuple[str, ...]:
    """Note who gave the chosen answer, since a bare label grades them all, and name them."""
    event.notes.supporters = grouped.coded[0, grouped.coded[1] == speaker].tolist()
    return tuple(roster.names[slot] for slot in roster.slot_of[event.notes.supporters])


def vote(
    memory: MemoryState,
    task: Embedded,
    peers: Sequence[str],
    grouped: GroupedAnswers,
    id: str | None,
) -> Vote:
    roster = memory.timeline.roster
    given_rule.require_kind(memory.timeline.engine.own, "vote")
    event, reading = _enter(memory, task, peers, grouped.coded, id)
    estimates = Estimates(roster, event.present, reading.terms, reading.ranking)
    if reading.vote < 0:
        return Vote(event.id, None, 0.0, (), (), estimates)
    speaker = roster.peers[reading.vote].serial
    supporters = _supporters(roster, event, grouped, speaker)
    lineages = tuple(dict.fromkeys(roster[name].lineage or name for name in supporters))
    confidence = None if math.isnan(reading.vote_confidence) else reading.vote_confidence
    return Vote(event.id, grouped.written[speaker], confidence, supporters, lineages, estimates)


def start_selection(
    memory: MemoryState, task: Embedded, request: selection.Request, id: str | None
) -> Callable[[], Selection]:
    """Read all that a selection needs. What is returned makes it, and needs no lock."""
    timeline = memory.timeline
    roster = memory.timeline.roster
    slots = roster.slot_of[roster.serials(request.peers)]
    selection.require_room(roster)
    event, reading = _enter(memory, task, request.peers, None, id)
    earlier = selection.earlier_labels(timeline)
    shifts = request.lazy_judge.shifts(timeline, event, slots) if request.lazy_judge else None
    estimates = Estimates(roster, event.present, reading.terms, reading.ranking)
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
    coded = GroupedAnswers.of(answers, roster, task.text).coded if answers else None
    named = [*dict.fromkeys([*labels, *(answers or ())])]
    # One label is a choice among all. How fast an explorer forgets depends on how many those are.
    alone = len(named) == 1 and memory.settings.feedback == "chosen"
    event, _ = _enter(memory, task, roster.names if alone else named, coded, None)
    grading.grade(memory, Write(event, *given))
    return event.id


def appraise(memory: MemoryState, id: str) -> Appraisal:
    timeline = memory.timeline
    settings = memory.settings
    budget = label_budget.checked(settings.label_budget, settings.label_horizon)
    if not budget:
        raise InputError("this memory has no label budget. Make it with label_budget=0.1, say.")
    event = timeline.window[id]
    if event.appraisal is None:
        if event.labels:
            raise InputError(f"decision {id} is already graded. Ask before you grade.")
        slots = timeline.roster.slot_of
        groups = np.full(timeline.roster.capacity, -1)
        if event.answers is not None:
            groups[slots[event.answers[0]]] = event.answers[1]
        terms = (*timeline.reread(event).terms[:2], groups)
        doubt = label_budget.doubt(*(term[slots[event.present]] for term in terms))
        draw = event_draws(settings.seed, event.clock).random()
        memory.label_state, worth, chance = label_budget.step(budget, memory.label_state, draw)
        event.appraisal = Appraisal(worth, doubt, chance, 1.0)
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
        event.present = np.union1d(event.present, present)
        event.shares_present = False
    event.answers = event.answers if answers is None else answers
    return event, timeline.reread(event)
