"""What the memory has learned of a peer, in terms that a person can read."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import jax
import numpy as np

from sigmamem_jax.online.roster import Peer
from sigmamem_jax.online.timeline import Timeline
from sigmamem_jax.online.window import Event
from sigmamem_jax.policies import tally, traits
from sigmamem_jax.policies.directions import Tasks

RECENT_EVENTS = 1024  # from which examples are taken, and shared errors counted
_SHOWN = 3
_MIN_SHARED = 10


class PeerRecord(NamedTuple):
    """Over all tasks. Labels are weighted by age, so their count is not whole."""

    accuracy: float | None
    labels: float
    cost: float | None
    lineage: str | None


class Trait(NamedTuple):
    """A kind of task on which a peer does clearly better, or worse, than it does on average."""

    eigenvalue: float
    accuracy: float
    evidence: float
    examples: tuple[str, ...]  # none if the memory keeps no text


@dataclass(frozen=True)
class Profile:
    peer: str
    record: PeerRecord
    strengths: tuple[Trait, ...]
    weaknesses: tuple[Trait, ...]
    errs_with: dict[str, float]  # the correlation of their labels, where it is clearly above 0


def records(settled: Timeline) -> dict[str, PeerRecord]:
    state = settled.engine.state.default
    outcomes, labels = (
        np.asarray(rows)[0].tolist() for rows in tally.first_rows(state.memory.blind)
    )
    costs, counts, _ = jax.device_get(state.ledger)
    return {
        peer.name: PeerRecord(
            (1 + outcomes[slot] / labels[slot]) / 2 if labels[slot] > 1e-6 else None,
            labels[slot],
            float(costs[slot]) if counts[slot] else peer.cost,
            peer.lineage,
        )
        for slot, peer in enumerate(settled.roster.peers)
    }


def profile(settled: Timeline, peer: Peer) -> Profile:
    recent = list(islice(reversed(settled.window), RECENT_EVENTS))
    found = _traits(settled, peer, [event for event in recent if event.text])
    return Profile(
        peer.name,
        records(settled)[peer.name],
        tuple(trait for trait in found if trait.eigenvalue > 0)[:_SHOWN],
        tuple(trait for trait in found if trait.eigenvalue < 0)[:_SHOWN],
        _errs_with(settled, peer, recent),
    )


def _traits(settled: Timeline, peer: Peer, events: list[Event]) -> list[Trait]:
    tasks, slot = settled.engine.state.default.memory.tasks, settled.roster.slot_of[peer.serial]
    columns = np.asarray(tasks.packed)[:, :, 2 * slot : 2 * slot + 2]
    found = jax.device_get(traits.traits(tasks._replace(packed=columns)))  # type: ignore[arg-type]
    likeness = np.zeros((0, len(found.values)))
    if events:
        coordinates = np.zeros((RECENT_EVENTS, settled.projector.rank), np.float32)
        coordinates[: len(events)] = settled.projector.project(np.stack([e.vector for e in events]))
        seen = Tasks(*jax.device_put((coordinates, settled.projector.variances[None])))
        directions = np.asarray(settled.engine.rules.default.forecaster.directions(seen))
        likeness = (directions[: len(events)] @ found.directions.T) ** 2
    return [
        Trait(
            float(found.values[k]),
            float(found.accuracies[k]),
            float(found.evidence[k]),
            tuple(dict.fromkeys(str(events[t].text) for t in np.argsort(-likeness[:, k])))[:_SHOWN],
        )
        for k in np.flatnonzero(found.clear)
    ]


def _errs_with(settled: Timeline, peer: Peer, events: list[Event]) -> dict[str, float]:
    """A plain correlation. G is centred across peers, which hides a failure that all share."""
    pairs = defaultdict(list)
    for event in events:
        if peer.serial in event.labels:
            for serial, label in event.labels.items():
                pairs[serial].append((event.labels[peer.serial], label))
    found = {}
    for other in settled.roster.peers:
        shared = np.array(pairs[other.serial]).T
        if other is not peer and shared.size >= 2 * _MIN_SHARED and shared.std(axis=1).all():
            correlation = float(np.corrcoef(shared)[0, 1])
            if correlation > 2 / np.sqrt(shared.shape[1]):
                found[other.name] = correlation
    return dict(sorted(found.items(), key=lambda item: -item[1])[: 2 * _SHOWN])
