"""What a running memory can say of its own traffic: its gain, changes in peers, and a log."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from sigmamem_jax._base import statistics
from sigmamem_jax.online.event_rows import EXACT
from sigmamem_jax.online.profile import RECENT_EVENTS
from sigmamem_jax.online.timeline import Timeline
from sigmamem_jax.online.window import gain_terms

_MIN_GRADED = 30


def gain(timeline: Timeline) -> dict[str, Any]:
    """Estimate the gain over the baseline since it was set. With too few labels it is None."""
    window = timeline.window
    recent = np.reshape([gain_terms(event) for event in window], (-1, 5)).sum(axis=0)
    count, total, squares, residuals, spread = window.expired_gain + recent
    if count < _MIN_GRADED:
        return {"graded": int(count), "value": None, "low": None, "high": None}
    # Labels of the baseline are rare and heavy, so their variance is also taken from its model.
    expected = spread * (residuals + 1) / (count + 4)
    found = statistics.from_sums(count, total, squares, expected)
    return {"graded": int(count)} | found.within(-1, 1)._asdict()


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
    return sorted(found, key=lambda change: -change["event"])


def log(timeline: Timeline) -> Iterator[dict[str, Any]]:
    """Yield the routes that still take feedback, in the event format, without removed peers."""
    names = {peer.serial: peer.name for peer in timeline.roster.peers}
    for event in timeline.window:
        if not event.choice or event.choice.peer not in names:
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
        routes[event.choice and event.choice.peer] += 1
        shadows[event.shadow] += 1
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
