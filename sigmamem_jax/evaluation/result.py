"""The result of an evaluation, and its summary."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from sigmamem_jax.evaluation import metrics
from sigmamem_jax.evaluation.blocks import Vectors
from sigmamem_jax.evaluation.scoring import Record
from sigmamem_jax.events import Stream, remarks
from sigmamem_jax.rule_names import is_route


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation:
    """Every decision of every rule. `summary()` has the figures."""

    stream: Stream
    records: dict[str, Record]
    abstain_below: float | None = None
    peer_calibration_error: float | None = None  # of every peer's probability on every task
    probabilities: Float[np.ndarray, "events peers"] | None = None  # NaN for an absent peer
    evidence: Float[np.ndarray, "events peers"] | None = None
    warnings: tuple[str, ...] = ()
    vectors: Vectors | None = None  # gives those of the tasks from a start to a stop

    def __repr__(self) -> str:
        figures = ", ".join(f"{name}={value:.3f}" for name, value in self.accuracy.items())
        return f"Evaluation({len(self.stream):,} events: {figures})"

    @property
    def accuracy(self) -> dict[str, float]:
        """Each rule's credit, as a fraction of all events."""
        return {name: float(self.credit(name).mean()) for name in self.records}

    def decided(self, name: str) -> Bool[np.ndarray, " events"]:
        """Where the rule had something to choose and did not abstain."""
        record = self.records[name]
        if self.abstain_below is None or record.confidence is None:
            return record.choice >= 0
        return (record.choice >= 0) & (record.confidence >= self.abstain_below)

    def credit(self, name: str) -> Float[np.ndarray, " events"]:
        """What each decision earned. One that was withheld or not graded earns nothing."""
        return np.where(self.decided(name), np.nan_to_num(self.records[name].label), 0)

    def choices(self, name: str) -> list[str | None]:
        """The peers' names, or in a vote the answers; None where there was no decision."""
        options = self.stream.peers if is_route(name) else self.stream.answers
        pairs = zip(self.records[name].choice, self.decided(name), strict=True)
        return [options[choice] if decided else None for choice, decided in pairs]

    def summary(self) -> dict[str, Any]:
        """The figures as plain data. A part that does not apply is left out."""
        credit = {name: self.credit(name) for name in self.records}
        parts = {
            "by_domain": self._by_domain(credit),
            "best_fixed": self._best_fixed(),
            "versus_best_fixed": {
                name: metrics.difference(earned, credit["best_fixed"])._asdict()
                for name, earned in credit.items()
                if "best_fixed" in credit and name != "best_fixed"
            },
            "calibration_error": self._calibration(),
            "graded": {
                name: float(r.graded.mean())
                for name, r in self.records.items()
                if r.graded is not None
            },
            "abstention": self._abstention(),
            "cost": {
                name: float(np.nanmean(record.cost))
                for name, record in self.records.items()
                if not np.isnan(record.cost[record.choice >= 0]).all()
            },
            "notes": self._notes(),
        }
        counts = {"events": len(self.stream), "peers": len(self.stream.peers)}
        return counts | _accuracies(credit) | {key: part for key, part in parts.items() if part}

    def _by_domain(self, credit: dict[str, Float[np.ndarray, " events"]]) -> dict[str, Any]:
        if not any(self.stream.domains):
            return {}
        events = defaultdict(list)
        for t, domain in enumerate(self.stream.domains):
            events[domain or "(none)"].append(t)
        return {
            domain: {"events": len(rows)} | _accuracies({n: c[rows] for n, c in credit.items()})
            for domain, rows in sorted(events.items())
        }

    def _best_fixed(self) -> dict[str, Any]:
        if "best_fixed" not in self.records:
            return {}
        choice = self.records["best_fixed"].choice
        return {"peer": self.stream.peers[choice.max()], "missed_events": int(np.sum(choice < 0))}

    def _calibration(self) -> dict[str, float]:
        errors = {
            name: metrics.calibration_error(metrics.calibration_sums(r.confidence, r.label))
            for name, r in self.records.items()
            if r.confidence is not None
        }
        if self.peer_calibration_error is not None:
            errors["all_peers"] = self.peer_calibration_error
        return errors

    def _abstention(self) -> dict[str, Any]:
        return {
            name: {
                "coverage": float(self.decided(name).mean()),
                "accuracy_when_decided": float(self.credit(name)[self.decided(name)].mean())
                if self.decided(name).any()
                else None,
            }
            for name, record in self.records.items()
            if self.abstain_below is not None and record.confidence is not None
        }

    def _notes(self) -> list[str]:
        notes, events = list(self.warnings), len(self.stream)
        if missed := self._best_fixed().get("missed_events"):
            notes.append(
                f"best_fixed's peer missed {missed:,} of {events:,} events; they count as wrong."
            )
        ungraded = {name: int(np.isnan(r.label).sum()) for name, r in self.records.items()}
        if counts := ", ".join(f"{name} {count:,}" for name, count in ungraded.items() if count):
            notes.append(f"Choices that have no label earn nothing: {counts}.")
        votes = [record for name, record in self.records.items() if not is_route(name)]
        if votes and (silent := int(np.sum(votes[0].choice < 0))):
            notes.append(
                f"No peer gave an answer in {silent:,} of {events:,} events. Votes earn nothing on "
                "those, so compare them by domain."
            )
        if any(record.propensity is not None for record in self.records.values()):
            notes.append(
                "route explored, and its luck is not in the intervals: another seed can differ by "
                "several points."
            )
        if not self.stream.origin.parts:  # or else reading has said so
            notes += remarks.repeats(self.stream)
        return notes


def _accuracies(credit: dict[str, Float[np.ndarray, " events"]]) -> dict[str, Any]:
    estimates = {name: metrics.accuracy(earned) for name, earned in credit.items()}
    return {
        "accuracy": {name: estimate.value for name, estimate in estimates.items()},
        "interval": {name: estimate.bounds() for name, estimate in estimates.items()},
    }
