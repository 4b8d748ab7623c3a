"""The result of an evaluation, and its summary."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from sigmamem_jax._base import statistics
from sigmamem_jax._base.statistics import Interval
from sigmamem_jax._base.texts import money, shortened
from sigmamem_jax.evaluation import verdicts
from sigmamem_jax.evaluation.scoring import Record
from sigmamem_jax.evaluation.verdicts import Comparer, Comparison
from sigmamem_jax.events import Stream, remarks
from sigmamem_jax.policies import registry
from sigmamem_jax.policies.registry import Entries
from sigmamem_jax.runtime.blocks import Vectors


class CostCurve(NamedTuple):
    """What `route` spent a task and earned at each budget.

    Attributes:
        budgets: the mean cost of a task that it was allowed.
        costs: what it spent.
        accuracies: what it earned.
    """

    budgets: Float[np.ndarray, " points"]
    costs: Float[np.ndarray, " points"]
    accuracies: Float[np.ndarray, " points"]


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation:
    """Every decision of every rule. `summary()` has the figures.

    Attributes:
        stream: the events, in the order in which they were replayed.
        records: each rule's `Record`, by its name.
        probabilities: with `keep_estimates`, that of each peer being right on each event; NaN if
            absent.
        evidence: likewise, the labels behind each probability.
    """

    stream: Stream
    rules: Entries
    records: dict[str, Record]
    abstain_below: float | None
    peer_calibration_error: float | None  # of every peer's probability on every task
    probabilities: Float[np.ndarray, "events peers"] | None
    evidence: Float[np.ndarray, "events peers"] | None
    warnings: tuple[str, ...]
    vectors: Vectors  # gives those of the tasks from a start to a stop
    comparer: Comparer
    by_budget: Mapping[float, Record]  # of `route`
    doubts: Mapping[str, str]  # why a rule's verdict cannot be trusted
    cascade_by_budget: Mapping[float, Record]
    baseline: str | None

    def __repr__(self) -> str:
        figures = ", ".join(f"{name}={value:.3f}" for name, value in self.accuracy.items())
        return f"Evaluation({len(self.stream):,} events: {figures})"

    @property
    def accuracy(self) -> dict[str, float]:
        """Each rule's credit, as a fraction of all events."""
        return {name: float(self.credit(name).mean()) for name in self.records}

    @property
    def verdict(self) -> dict[str, str]:
        """Each rule against the best single peer: "better", "level", "worse" or "unknown"."""
        return {name: found.verdict for name, found in self._comparisons.items()}

    @property
    def cost_curve(self) -> CostCurve | None:
        """If one was asked for."""
        return curve_of(self.by_budget)

    def decided(self, name: str) -> Bool[np.ndarray, " events"]:
        """Where the rule had something to choose and did not abstain.

        Args:
            name: the rule's.
        """
        record = self.records[name]
        if self.abstain_below is None or record.confidence is None:
            return record.choice >= 0
        return (record.choice >= 0) & (record.confidence >= self.abstain_below)

    def credit(self, name: str) -> Float[np.ndarray, " events"]:
        """What each decision earned. One that was withheld or not graded earns nothing.

        Args:
            name: the rule's.
        """
        return np.where(self.decided(name), np.nan_to_num(self.records[name].label), 0)

    def choices(self, name: str) -> list[str | None]:
        """The peers' names, or in a vote the answers; None where there was no decision.

        Args:
            name: the rule's.
        """
        options = self.stream.answers if self.rules[name].kind == "vote" else self.stream.peers
        pairs = zip(self.records[name].choice, self.decided(name), strict=True)
        return [options[choice] if decided else None for choice, decided in pairs]

    def difference(self, first: str, second: str) -> Interval:
        """One rule's accuracy less another's, paired by event, with its 95% interval.

        Only a task's first appearance counts, unless repeats were counted, and only where both
        decisions have a label.

        Args:
            first: a rule's name.
            second: another's.
        """
        own, other = (
            self._known_credit(registry.known(name, self.records)) for name in (first, second)
        )
        both = self.comparer.firsts & ~np.isnan(own + other)
        if not both.any():
            return Interval(0, -1, 1)
        return statistics.difference(own[both], other[both])

    def name_of(self, builtin: str) -> str:
        return registry.name_of(builtin, self.rules)

    def summary(self) -> dict[str, Any]:
        """The figures as plain data. A part that does not apply is left out."""
        credit = {name: self.credit(name) for name in self.records}
        titles = registry.titles(self.rules)
        parts = {
            "headline": verdicts.headline(
                {title: self.verdict[name] for title, name in titles.items()},
                "your best single model",
            ),
            "cost_to_match": self._cost_to_match(),
            "verdict": self.verdict,
            "comparison": {name: found.summary() for name, found in self._comparisons.items()},
            "by_domain": self._by_domain(credit),
            "best_fixed": self._best_fixed(),
            "versus_best_fixed": self._versus_best_fixed(),
            "versus_first": self._versus_first(),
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
            "calls": {
                name: float((record.asked >= 0).sum(axis=1).mean())
                for name, record in self.records.items()
                if record.asked is not None
            },
            "cost_curve": _points(self.cost_curve),
            "cascade_curve": _points(curve_of(self.cascade_by_budget)),
            "gain": self._gain(),
            "saving": self._saving(),
            "notes": self._notes(),
        }
        counts = {"events": len(self.stream), "peers": len(self.stream.peers)}
        return counts | _accuracies(credit) | {key: part for key, part in parts.items() if part}

    def _known_credit(self, name: str) -> Float[np.ndarray, " events"]:
        return np.where(np.isnan(self.records[name].label), np.nan, self.credit(name))

    @cached_property
    def _comparisons(self) -> dict[str, Comparison]:
        found = {
            name: self.comparer.verdict(self._known_credit(name))
            for name in self.records
            if self.rules[name].kind != "hindsight"
        }
        return {
            name: one.doubted(self.doubts[name]) if name in self.doubts else self._priced(name, one)
            for name, one in found.items()
        }

    def _priced(self, name: str, found: Comparison) -> Comparison:
        """Add what the rule costs beside its rival, in money or else in calls."""
        if found.verdict == "unknown":
            return found
        record = self.records[name]
        theirs = self.comparer.of_peer(self.stream.peers.index(found.rival), "cost")
        both = ~np.isnan(record.cost + theirs)
        if theirs[both].any():
            own = record.cost[both].mean()
            price = f"It costs {money(own)} a task, {own / theirs[both].mean():.2g} times as much."
        elif record.asked is not None:
            calls = (record.asked >= 0).sum(axis=1).mean()
            price = f"It makes {calls:.1f} calls a task, against 1."
        elif self.rules[name].kind == "vote":
            price = f"It makes {np.diff(self.stream.offsets).mean():,.0f} calls a task, against 1."
        else:
            return found
        return found._replace(reason=f"{found.reason} {price}")

    def _versus_best_fixed(self) -> dict[str, Any]:
        """On the events that can tell; if there are none, on those that its peer saw."""
        best = self.records.get(fixed := self.name_of("best_fixed"))
        if not best:
            return {}
        found = {}
        peer = int(best.choice.max())
        there = best.choice >= 0
        for name in (name for name in self.records if name != fixed):
            gap = self.comparer.against_peer(self._known_credit(name), peer).gap
            pair = self.credit(name)[there], self.credit(fixed)[there]
            found[name] = (gap or statistics.difference(*pair))._asdict()
        return found

    @property
    def _guarded(self) -> str:
        """The name of the rule that the baseline's figures are about."""
        return self.name_of("route") or self.name_of("cascade")

    def _gain(self) -> dict[str, Any]:
        """Compare it with its baseline, on the events where both have a label."""
        if self.baseline is None:
            return {}
        peer = self.stream.peers.index(self.baseline)
        own = self._known_credit(self._guarded)
        theirs = self.comparer.of_peer(peer, "label")
        both = ~np.isnan(own + theirs)
        record = self.records[self._guarded]
        departs = record.choice != peer if self._guarded == self.name_of("route") else True
        found = {"baseline": self.baseline, "graded": int(both.sum())}
        if not np.any(both & departs):
            return found | dict.fromkeys(Interval._fields)
        return found | statistics.difference(own[both], theirs[both])._asdict()

    def _saving(self) -> dict[str, Any]:
        """Give the share of the baseline's cost that was saved, where both costs are known."""
        if self.baseline is None:
            return {}
        own = self.records[self._guarded].cost
        theirs = self.comparer.of_peer(self.stream.peers.index(self.baseline), "cost")
        both = ~np.isnan(own + theirs)
        if not theirs[both].any():
            return {}
        costs = {"spent": float(own[both].sum()), "baseline_cost": float(theirs[both].sum())}
        return statistics.ratio((theirs - own)[both], theirs[both])._asdict() | costs

    def _versus_first(self) -> dict[str, Any]:
        first, *others = registry.compared(self.rules) or [""]
        gaps = {name: self.difference(name, first)._asdict() for name in others}
        return {"rule": first, "differences": gaps} if gaps else {}

    def _cost_to_match(self) -> str | None:
        """The least that `route` was seen to spend for the best peer's accuracy, as a sentence."""
        found = self._comparisons.get(route := self.name_of("route"))
        if not found or found.verdict == "unknown":
            return None
        peer = self.stream.peers.index(found.rival)
        labels, costs = (self.comparer.of_peer(peer, field) for field in ("label", "cost"))
        points = []
        for budget, record in ((0.0, self.records[route]), *self.by_budget.items()):
            on = self.comparer.judged(record.label, labels) & ~np.isnan(costs + record.cost)
            if on.sum() >= found.events / 2:
                gap = (record.label - labels)[on].mean()
                points.append((max(-gap, 0), record.cost[on].mean(), costs[on].mean(), budget))
        if (
            not points
            or not (best := min(points))[2]
            or np.ptp(self.stream.mean_costs()) < 1e-9 * best[2]
        ):
            return None
        short, spent, theirs, budget = best
        price = f"{money(spent)} a task, {spent / theirs:.0%} of its {money(theirs)}"
        if self.by_budget:
            price += f", with --budget {float(budget)!r}" if budget else ", as it was run here"
        name = shortened(found.rival, 60)
        more = " A cost curve (--cost-curve) may find less." * (not self.by_budget)
        if short:
            tried = "At no budget tried did routing match" if self.by_budget else "Routing trails"
            return f"{tried} {name}: it comes within {100 * short:.2g} points for {price}."
        return f"Routing matches the accuracy of {name} for {price}.{more}"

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
        name = self.name_of("best_fixed")
        if not name:
            return {}
        choice = self.records[name].choice
        return {"peer": self.stream.peers[choice.max()], "missed_events": int(np.sum(choice < 0))}

    def _calibration(self) -> dict[str, float]:
        errors = {
            name: statistics.calibration_error(statistics.calibration_sums(r.confidence, r.label))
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
        notes = list(self.warnings)
        events = len(self.stream)
        missed = self._best_fixed().get("missed_events")
        if missed:
            notes.append(
                f"best_fixed's peer missed {missed:,} of {events:,} events. They count as wrong in "
                "its accuracy, and are left out of the comparisons."
            )
        ungraded = {name: int(np.isnan(r.label).sum()) for name, r in self.records.items()}
        counts = ", ".join(f"{name} {count:,}" for name, count in ungraded.items() if count)
        if counts:
            notes.append(f"Choices that have no label earn nothing: {counts}.")
        votes = [record for name, record in self.records.items() if self.rules[name].kind == "vote"]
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


def curve_of(by_budget: Mapping[float, Record]) -> CostCurve | None:
    costs = [np.nanmean(record.cost) for record in by_budget.values()]
    accuracies = [np.nan_to_num(record.label).mean() for record in by_budget.values()]
    return CostCurve(*map(np.array, ([*by_budget], costs, accuracies))) if costs else None


def _points(curve: CostCurve | None) -> list[dict[str, float]]:
    rows = np.transpose(curve or []).tolist()
    return [dict(zip(("budget", "cost", "accuracy"), row, strict=True)) for row in rows]


def _accuracies(credit: dict[str, Float[np.ndarray, " events"]]) -> dict[str, Any]:
    estimates = {name: statistics.accuracy(earned) for name, earned in credit.items()}
    return {
        "accuracy": {name: estimate.value for name, estimate in estimates.items()},
        "interval": {name: estimate.bounds() for name, estimate in estimates.items()},
    }
