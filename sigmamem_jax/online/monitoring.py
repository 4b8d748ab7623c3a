"""What a running memory can say of its own traffic: its gain, changes in peers, and a log."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice, takewhile
from typing import Any

import numpy as np

from sigmamem_jax.online import comparing
from sigmamem_jax.online.comparing import GainTerms, SavingTerms
from sigmamem_jax.online.event import Event
from sigmamem_jax.online.event_rows import EXACT
from sigmamem_jax.online.profile import RECENT_EVENTS
from sigmamem_jax.online.timeline import Timeline
from sigmamem_jax.storage import decision_log

_RECENT_ROUTES = 200
_LABELS_TO_END = 20


def against_baseline(timeline: Timeline) -> dict[str, Any]:
    """Estimate the gain and the saving since the baseline was set."""
    window = timeline.window
    gains = window.expired_gain + np.array([*map(comparing.gain_terms, window)]).sum(0)
    savings = window.expired_saving + np.array([*map(comparing.saving_terms, window)]).sum(0)
    return {
        "gain": comparing.gain(GainTerms(*gains.tolist())),
        "saving": comparing.saving(SavingTerms(*savings.tolist())),
    }


def budget_state(timeline: Timeline, budget: float, balance: float) -> str:
    """Say whether a budget is "kept", "repaying", "overridden" by the baseline, or "unmet"."""
    if balance >= 0:
        return "kept"
    routes = [*islice((e for e in reversed(timeline.window) if e.charged), _RECENT_ROUTES)]
    held = [e for e in routes if e.choice and e.choice.peer == e.choice.baseline]
    over = sum(sum(event.charged.values()) - budget for event in routes)
    over_by_baseline = sum(sum(event.charged.values()) - budget for event in held)
    if over > 0 and over_by_baseline >= over:
        return "overridden"
    return "unmet" if over > 0 and len(routes) == _RECENT_ROUTES else "repaying"


def changes(settled: Timeline) -> list[dict[str, Any]]:
    """List each peer's latest change, newest first."""
    watch = settled.engine.state.default.forecaster.watch
    if watch is None:
        return []
    found = [
        {
            "peer": name,
            "event": settled.clock - (settled.clock - int(clock)) % EXACT,
            "before": before,
            "after": after,
        }
        for name, (clock, before, after) in zip(
            settled.roster.names, watch.found.T.tolist(), strict=False
        )
        if clock
    ]
    for change in found:
        change["ended"] = _has_ended(settled, change)
    return sorted(found, key=lambda change: -change["event"])


def _has_ended(timeline: Timeline, change: dict[str, Any]) -> bool:
    """Whether the peer's latest labels are nearer to its old rate than to its new one."""
    serial = timeline.roster[change["peer"]].serial
    since = takewhile(lambda event: event.clock >= change["event"], reversed(timeline.window))
    labels = (event.labels[serial] for event in since if serial in event.labels)
    latest = list(islice(labels, _LABELS_TO_END))
    if 2 * len(latest) < _LABELS_TO_END:
        return False
    rate = sum(latest) / len(latest)
    return bool(abs(rate - change["before"]) < abs(rate - change["after"]))


def log(timeline: Timeline) -> Iterator[dict[str, Any]]:
    """Yield the routes that still take feedback, in the event format, without removed peers."""
    names = {peer.serial: peer.name for peer in timeline.roster.peers}
    for event in timeline.window:
        if not event.choice or event.choice.peer not in names or event.is_void:
            continue
        listed = () if event.shares_present else event.present.tolist()
        peers: dict[str, dict[str, Any]] = {
            names[p]: {"correct": event.labels.get(p)}
            | ({"cost": event.costs[p]} if p in event.costs else {})
            for p in (event.choice.peer, *listed, *event.labels, *event.costs)
            if p in names
        }
        if event.choice.propensity > 0:
            peers[names[event.choice.peer]]["propensity"] = min(event.choice.propensity, 1.0)
        shadow = {"shadow": names[event.shadow]} if event.shadow in names else {}
        yield {"id": event.id, "task": event.text or "", "peers": peers} | shadow


def traffic(timeline: Timeline) -> dict[str, dict[str, Any]]:
    """Count each peer's routes, labels and spending on the last events that take feedback."""
    routes, shadows, labels, right, spent = (defaultdict[Any, float](int) for _ in range(5))
    for event in islice(reversed(timeline.window), RECENT_EVENTS):
        routes[event.choice and event.choice.peer] += not event.is_void
        shadows[event.shadow] += not event.is_void
        for peer, label in event.labels.items():
            labels[peer] += 1
            right[peer] += label
        for peer, cost in event.costs.items():
            spent[peer] += cost
    return {
        name: {
            "routes": routes[p],
            "shadow_routes": shadows[p],
            "labels": labels[p],
            "accuracy": right[p] / labels[p] if labels[p] else None,
            "spent": spent[p],
        }
        for name, p, *_ in timeline.roster.peers
    }


def logged(timeline: Timeline, event: Event) -> decision_log.Row:
    """Describe an event for the decision log, without any peer that has been removed."""
    roster = timeline.roster
    notes = event.notes
    choice = event.choice
    routed = [choice.peer] if choice else []
    served = [] if event.is_void else notes.supporters or routed
    involved = {*routed, *served, *event.labels, *event.costs, *notes.failures, *notes.seconds}
    listed = [] if event.shares_present else event.present.tolist()
    shadow = [] if event.shadow is None else [event.shadow]
    slots = {serial: roster.slot_of.item(serial) for serial in (*involved, *listed, *shadow)}
    names = {serial: roster.names[slot] for serial, slot in slots.items() if slot != roster.spare}
    is_sampled = choice and choice.propensity > 0 and event.answers is None

    def call(peer: int) -> decision_log.Call:
        is_judges = peer in notes.judged and peer not in notes.checked
        return decision_log.Call(
            serial=peer,
            peer=names[peer],
            served=peer in served[:1],
            propensity=min(choice.propensity, 1.0)
            if choice and is_sampled and peer in routed
            else None,
            label=event.labels.get(peer),
            source=("judge" if is_judges else "person") if peer in event.labels else None,
            judge_label=notes.judged.get(peer),
            cost=event.costs.get(peer),
            seconds=notes.seconds.get(peer),
            failure=notes.failures.get(peer),
        )

    return decision_log.Row(
        id=event.id,
        clock=event.clock,
        time=notes.made,
        task=event.text,
        available=[names[peer] for peer in listed if peer in names],
        shadow=None if event.shadow is None else names.get(event.shadow),
        overhead=notes.overhead,
        calls=[call(peer) for peer in sorted(involved) if peer in names],
    )
