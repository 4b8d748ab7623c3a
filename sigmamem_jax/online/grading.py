"""Labels, costs and failures that are reported of a decision. The caller holds the lock."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.online import event_rows, spending, validation
from sigmamem_jax.online.event import Event, PeerValues
from sigmamem_jax.online.roster import listed
from sigmamem_jax.online.state import MemoryState
from sigmamem_jax.online.timeline import Write
from sigmamem_jax.online.validation import Costs, Label, Labels
from sigmamem_jax.runtime.single_events import contains_default


def feedback(
    memory: MemoryState,
    id: str,
    labels: Labels | Label,
    costs: Costs | float | None,
    release: Iterable[str] | None,
    revise: bool,
    source: str,
) -> int:
    """A person's label replaces a judge's, and a judge's replaces nothing."""
    if source not in ("person", "judge"):
        raise InputError(f"source is {excerpt(source)}. Give person or judge.")
    event = memory.timeline.window[id]
    roster = memory.timeline.roster
    labels = validation.of_routed("label", labels, roster, event)
    graded = {
        name: label
        for name, label in labels.items()
        if name in roster.by_name and roster[name].serial in event.labels
    }
    given = validation.labels(graded, roster)
    notes = event.notes
    of_judge = given.keys() & notes.judged.keys() - set(notes.checked)
    if source == "judge":
        replacing = {}
        passed_over = graded
    else:
        replacing = {n: y for n, y in graded.items() if revise or roster[n].serial in of_judge}
        passed_over = replacing
    changed = _revisions(memory, event, replacing)
    others = {name: label for name, label in labels.items() if name not in passed_over}
    write = checked_feedback(memory, id, others, costs, release)

    if source == "judge":
        unjudged = {peer: label for peer, label in given.items() if peer not in notes.judged}
        notes.judged |= write.labels | unjudged
        _compare(memory, event, {peer: event.labels[peer] for peer in unjudged})
    else:
        _compare(memory, event, {peer: given[peer] for peer in of_judge})
    if changed:
        memory.timeline.revise(event, changed)
    grade(memory, write)
    return len(write.labels) + len(changed)


def _compare(memory: MemoryState, event: Event, of_person: PeerValues) -> None:
    """Count how often these labels and the judge's fall on the same side of one half."""
    for peer, label in sorted(of_person.items()):
        event.notes.checked.append(peer)
        memory.agreement[0] += 1
        memory.agreement[1] += (label >= 0.5) == (event.notes.judged[peer] >= 0.5)


def settle(
    memory: MemoryState,
    id: str,
    calls: Mapping[str, Sequence[Any]],
    release: Sequence[str],
    overhead: float,
) -> None:
    """Take each call's cost, seconds and any failure. One that failed for nothing is released."""
    timeline = memory.timeline
    event = timeline.window[id]
    roster = timeline.roster
    serials = {n: roster[n].serial for n in (*calls, *release) if n in roster.by_name}
    unreported = [n for n, p in serials.items() if p not in event.costs]
    paid = {n: calls[n][0] for n in unreported if n in calls and (calls[n][0] or not calls[n][2])}
    unpaid = [n for n in unreported if n not in paid and serials[n] not in event.labels]
    write = checked_feedback(memory, id, {}, paid, unpaid)

    for name in calls.keys() & serials.keys():
        _, seconds, failure = calls[name]
        if failure:
            event.notes.failures[serials[name]] = failure
        else:
            event.notes.seconds[serials[name]] = seconds
    grade(memory, write)
    event.notes.overhead += overhead
    if overhead and memory.settings.budget is not None and event.clock >= memory.budget_since:
        timeline.engine.apply_late_costs(
            event_rows.late_costs(roster, event, {}, (), overhead, False)
        )


def checked_feedback(
    memory: MemoryState,
    id: str,
    labels: Labels | Label,
    costs: Costs | float | None,
    release: Iterable[str] | None = None,
) -> Write:
    """Check the feedback, and return what is new in it."""
    event = memory.timeline.window[id]
    roster = memory.timeline.roster
    labels = validation.of_routed("label", labels, roster, event)
    costs = None if costs is None else validation.of_routed("cost", costs, roster, event)
    write = Write(
        event, validation.labels(labels, roster, event), validation.costs(costs, roster, event)
    )
    if release is None:
        return write
    named = {roster[name].serial: name for name in listed(release)}
    called = named.keys() & {*event.labels, *event.costs, *write.labels, *write.costs}
    if called:
        raise InputError(
            f"peer {excerpt(named[min(called)])} has a label or a cost on decision {id}, so it was "
            "called and cannot be released. Leave it out."
        )
    return write._replace(released=tuple(named.keys() & event.asked))


def _revisions(memory: MemoryState, event: Event, labels: Labels) -> PeerValues:
    """Return those of the labels that differ from the event's. NaN takes one back."""
    roster = memory.timeline.roster
    values = validation.labels(labels, roster)
    serials = (roster[name].serial for name in labels)
    changed = {p: values.get(p, math.nan) for p in serials if values.get(p) != event.labels[p]}
    own = memory.timeline.engine.own
    if changed and own and event is not memory.timeline.open and not contains_default(own.rule):
        raise InputError(
            f"revise is for the default rule, and this memory runs {own.name}, which cannot "
            "unlearn a label. A label can be revised only until the next event begins."
        )
    return changed


def grade(memory: MemoryState, write: Write) -> None:
    """Enter checked labels, costs and releases, and charge the budget for them."""
    (event, labels, costs, released, _) = write
    budget = memory.settings.budget
    event.labels.update(labels)
    if costs or released:
        event.costs.update(costs)
        released = (*released, *spending.replaced(event, costs))
        owed = 0.0
        event.asked = tuple(serial for serial in event.asked if serial not in released)
        if budget is not None and event.clock >= memory.budget_since:
            owed = spending.recharge(event, costs, released, budget)
        write = write._replace(released=released, owed=owed)
    memory.timeline.enter(write)
    if costs and budget is not None:
        spending.warn_of_absurd(memory.timeline.roster, costs, budget)
