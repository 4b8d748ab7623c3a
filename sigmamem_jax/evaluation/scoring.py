"""What each choice earned and cost. Only here are labels read after the fact."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from sigmamem_jax._base import checks, statistics
from sigmamem_jax.events import Stream
from sigmamem_jax.events.stream import Table
from sigmamem_jax.policies import registry
from sigmamem_jax.policies.registry import Entries
from sigmamem_jax.policies.rule import INVALID, Decisions
from sigmamem_jax.runtime import logs


class Record(NamedTuple):
    """One rule's decisions, a row an event. A field that the rule has no value for is None.

    Attributes:
        label: of what it chose; NaN if that was not graded, and 0 if there was nothing to choose.
        cost: what it paid, or NaN if that is not known. A vote or a judge pays for every peer.
        confidence: its probability of being right.
        evidence: the past labels behind that.
        propensity: the probability that it had of making this choice.
        graded: under a label budget, whether it bought the labels.
        asked: in a cascade or a route with trials, the indices of the peers that it asked, in
            order, and then −1s.
    """

    choice: Int[np.ndarray, " events"]  # indexes `stream.peers`, or in a vote `stream.answers`
    label: Float[np.ndarray, " events"]
    cost: Float[np.ndarray, " events"]
    confidence: Float[np.ndarray, " events"] | None = None
    evidence: Float[np.ndarray, " events"] | None = None
    propensity: Float[np.ndarray, " events"] | None = None
    graded: Bool[np.ndarray, " events"] | None = None
    asked: Int[np.ndarray, "events few"] | None = None


class Scorecard:
    """Gathers the records of these rules, block after block."""

    def __init__(self, stream: Stream, running: Entries, keep_estimates: bool = False) -> None:
        self._running = running
        self.invalid = Counter[str]()
        self._parts: dict[str, list[Record]] = {name: [] for name in running}
        self._best = best_fixed_peer(stream)
        self._keep_estimates = keep_estimates
        self._logged = keep_estimates and logs.is_logged(stream)
        self._calibration: list[Float[np.ndarray, "3 bins"]] = []
        self._estimates: list[Float[np.ndarray, "2 events peers"]] = []

    def add(self, table: Table, decisions: Mapping[str, Decisions]) -> None:
        for name, parts in self._parts.items():
            entry = self._running[name]
            if entry.builtin == "oracle":
                parts.append(oracle(table))
            elif entry.builtin == "best_fixed" and self._best is not None:
                parts.append(fixed(self._best, table))
            else:
                parts.append(score(entry.kind, decisions[name], table))
                if entry.rule and (stated := decisions[name].confidence) is not None:
                    checks.within(f"the confidence of {name}", stated, 0, 1)
                self.invalid[name] += int(np.sum(decisions[name].peer == INVALID))
        routed = decisions.get(registry.name_of("route", self._running))
        if routed:
            probabilities = np.asarray(routed.probabilities)
            evidence = np.asarray(routed.evidence)
            self._calibration.append(statistics.calibration_sums(probabilities, table.labels))
            if self._keep_estimates:
                shown = table.present | self._logged  # in a log, any peer could have been asked
                self._estimates.append(np.where(shown, [probabilities, evidence], np.nan))

    def records(self) -> dict[str, Record]:
        """Once only: each rule's parts are let go as they are joined."""
        return {name: join(self._parts.pop(name)) for name in list(self._parts)}

    def calibration_error(self) -> float | None:
        """Of every peer's probability on every task."""
        sums = self._calibration
        return statistics.calibration_error(np.sum(sums, axis=0)) if sums else None

    def estimates(self) -> tuple[Any, Any]:
        """Each peer's probability and evidence on each task, if they were kept."""
        kept = np.concatenate(self._estimates, axis=1) if self._estimates else (None, None)
        return kept[0], kept[1]


def score(kind: str, decisions: Decisions, table: Table) -> Record:
    """A choice of −1 stands for none."""
    peer = np.asarray(decisions.peer).clip(-1)
    chosen = np.arange(len(peer)), peer
    label = table.labels[chosen]
    cost = table.costs.sum(axis=1, where=table.present)
    asked = decisions.asked
    if asked is not None:
        cost = table.costs[chosen[0][:, None], asked].sum(axis=1, where=np.asarray(asked) >= 0)
    if kind != "vote":
        choice = table.peer_in(peer)
        cost = cost if kind == "judge" or asked is not None else table.costs[chosen]
    else:
        choice = table.answers[chosen]
        # If the speaker was not graded, others who gave its answer may have been.
        others = (table.groups == table.groups[chosen][:, None]) & ~np.isnan(table.labels)
        total = table.labels.sum(axis=1, where=others)
        label = np.where(
            np.isnan(label) & others.any(axis=1), total / others.sum(axis=1).clip(1), label
        )
    evidence = None if decisions.evidence is None else decisions.evidence[chosen]
    extras = (decisions.confidence, evidence, decisions.propensity, None, asked)
    return Record(
        np.where(peer >= 0, choice, -1),
        np.where(peer >= 0, label, 0),
        cost,
        *(None if values is None else np.asarray(values) for values in extras),
    )


def join(parts: list[Record]) -> Record:
    columns = zip(*parts, strict=True)
    return Record(*(None if c[0] is None else np.concatenate(c) for c in columns))  # type: ignore[arg-type]


def best_fixed_peer(stream: Stream) -> int | None:
    """The peer with the most credit among those that saw at least half the events."""
    peer = stream.entries.peer
    count = len(stream.peers)
    regular = 2 * np.bincount(peer, minlength=count) >= len(stream)
    credit = np.bincount(peer, np.nan_to_num(stream.entries.label), count)
    return int(np.where(regular, credit, -1).argmax()) if regular.any() else None


def fixed(peer: int, table: Table) -> Record:
    """Always this peer. Its absence is wrong, and costs nothing."""
    columns = np.arange(table.present.shape[1]) if table.members is None else table.members
    its = table.present & (columns == peer)
    label, cost = (values.sum(axis=1, where=its) for values in (table.labels, table.costs))
    there = its.any(axis=1)
    return Record(np.where(there, peer, -1), label, cost)


def oracle(table: Table) -> Record:
    """The peer with the top label, known after the fact; of several, the cheapest."""
    labels = np.where(table.present, np.nan_to_num(table.labels, nan=-1), -2)
    top = labels == labels.max(axis=1, keepdims=True)
    peer = np.where(top, np.nan_to_num(table.costs, nan=1e300), np.inf).argmin(axis=1)
    chosen = np.arange(len(peer)), peer
    return Record(table.peer_in(peer), table.labels[chosen], table.costs[chosen])
