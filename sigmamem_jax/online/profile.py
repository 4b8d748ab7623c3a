"""What the memory has learned of a peer, in terms that a person can read."""

from collections import Counter
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from sigmamem_jax._base import statistics
from sigmamem_jax.competence import Competence
from sigmamem_jax.online import window
from sigmamem_jax.online.event import Event
from sigmamem_jax.online.roster import Peer
from sigmamem_jax.online.timeline import Timeline
from sigmamem_jax.policies import tally
from sigmamem_jax.policies.directions import Tasks
from sigmamem_jax.pool import specialists
from sigmamem_jax.pool.sample import MAX_CELLS, MAX_EVENTS, MAX_PEERS, Sample
from sigmamem_jax.pool.specialists import Specialty
from sigmamem_jax.runtime.profiles import SHOWN, Trait, Traits, traits

RECENT_EVENTS = 1024  # from which examples are taken, and shared errors counted


class Standing(NamedTuple):
    """A peer over all tasks.

    Attributes:
        accuracy: its mean label, weighted by age; None if it has none.
        evidence: how many labels it has, weighted by age.
        cost: what it is expected to cost, if that is known.
        lineage: the one that it was given, if any.
    """

    accuracy: float | None
    evidence: float
    cost: float | None
    lineage: str | None


@dataclass(frozen=True)
class Profile:
    """What a peer is strong and weak at, and whom it errs with.

    Attributes:
        peer: its name.
        standing: its `Standing` over all tasks.
        strengths: the kinds of task on which it does better than that, as `Trait`s.
        weaknesses: those on which it does worse.
        errs_with: peer → the correlation of their labels, where that is clearly above 0.
        specialties: its `Specialty`s on the recent events. Strengths and weaknesses also show which
            tasks are easy or hard for everyone, and these do not.
    """

    peer: str
    standing: Standing
    strengths: tuple[Trait, ...]
    weaknesses: tuple[Trait, ...]
    errs_with: dict[str, float]
    specialties: tuple[Specialty, ...] = ()

    def summary(self) -> dict[str, Any]:
        """As plain data."""
        return {
            "peer": self.peer,
            **self.standing._asdict(),
            "strengths": [trait._asdict() for trait in self.strengths],
            "weaknesses": [trait._asdict() for trait in self.weaknesses],
            "errs_with": self.errs_with,
            "specialties": [specialty._asdict() for specialty in self.specialties],
        }


def _accuracy(outcomes: float, labels: float) -> float | None:
    if labels <= 1e-6:
        return None
    # The two sums round apart, so their ratio can pass ±1.
    return min(max((1 + outcomes / labels) / 2, 0.0), 1.0)


def standings(settled: Timeline) -> dict[str, Standing]:
    state = settled.engine.state.default
    outcomes, labels = (
        np.asarray(rows)[0].tolist() for rows in tally.first_rows(state.forecaster.blind)
    )
    costs, counts, *_ = jax.device_get(state.costs)
    return {
        peer.name: Standing(
            _accuracy(outcomes[slot], labels[slot]),
            labels[slot],
            float(costs[slot]) if counts[slot] else peer.cost,
            peer.lineage,
        )
        for slot, peer in enumerate(settled.roster.peers)
    }


def competence_of(settled: Timeline) -> Competence:
    whole = tally.outcomes(settled.engine.state.default.forecaster.tasks)
    return Competence(whole.packed[:, : len(settled.roster.peers)])


def direction_of(settled: Timeline, vector: Float[np.ndarray, " width"]) -> Float[Array, " rank"]:
    projector = settled.projector
    coordinates = projector.project(vector[None])
    familiarity = projector.familiarity(vector[None], coordinates)
    tasks = Tasks(*jax.device_put((coordinates, projector.variances[None], familiarity)))
    return settled.engine.rules.default.forecaster.directions(tasks)[0]


def profile(settled: Timeline, peer: Peer) -> Profile:
    recent = list(islice(reversed(settled.window), RECENT_EVENTS))
    found = _traits(settled, peer, [event for event in recent if event.text])
    standing = standings(settled)[peer.name]
    errs_with = _errs_with(settled, peer, recent)
    graded = sample(settled)
    own = specialists.specialties(graded, np.flatnonzero(np.equal(graded.peers, peer.name)))
    return Profile(
        peer.name, standing, found.strengths, found.weaknesses, errs_with, own.get(peer.name, ())
    )


def sample(settled: Timeline) -> Sample:
    """Return the graded events that the memory still holds, for questions about its pool."""
    peers = settled.roster.peers
    graded = [event for event in settled.window if event.labels][-MAX_EVENTS:]
    if len(peers) > MAX_PEERS:
        counts = Counter(serial for event in graded for serial in event.labels)
        peers = sorted(peers, key=lambda peer: -counts[peer.serial])[:MAX_PEERS]
    graded = graded[-(MAX_CELLS // max(len(peers), 1)) :]
    vectors = [event.vector for event in graded]
    return Sample(
        peers=[peer.name for peer in peers],
        labels=window.labels_of([event.labels for event in graded], [p.serial for p in peers]),
        vectors=np.stack(vectors) if vectors else np.zeros((0, 1), np.float32),
        texts=[event.text or "" for event in graded],
    )


def _traits(settled: Timeline, peer: Peer, events: list[Event]) -> Traits:
    tasks = settled.engine.state.default.forecaster.tasks
    directions = np.zeros((0, tasks.rank))
    if events:
        coordinates = np.zeros((RECENT_EVENTS, settled.projector.rank), np.float32)
        coordinates[: len(events)] = settled.projector.project(np.stack([e.vector for e in events]))
        seen = Tasks(*jax.device_put((coordinates, settled.projector.variances[None])))
        directions = np.asarray(settled.engine.rules.default.forecaster.directions(seen))
    texts = [str(event.text) for event in events]
    return traits(tasks, settled.roster.slot_of[peer.serial], directions[: len(events)], texts)


def _errs_with(settled: Timeline, peer: Peer, events: list[Event]) -> dict[str, float]:
    """Use a plain correlation. G is centred across peers, and hides a failure that all share."""
    roster = settled.roster
    shared = [event.labels for event in events if peer.serial in event.labels]
    others = sorted({serial for labels in shared for serial in labels} - {peer.serial})
    others = [serial for serial in others if roster.slot_of[serial] != roster.spare]
    labels = window.labels_of(shared, [peer.serial, *others])
    [correlations], [counts] = statistics.correlations(labels[:, :1], labels[:, 1:])
    clear = np.flatnonzero(correlations * np.sqrt(counts) > 2)
    closest = clear[np.argsort(-correlations[clear], kind="stable")[: 2 * SHOWN]]
    return {roster.names[roster.slot_of[others[p]]]: float(correlations[p]) for p in closest}
