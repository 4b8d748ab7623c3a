"""What other choices would have scored on a log of one router's choices (Dudík et al., 2011).

The doubly robust estimate of a choice is the memory's forecast for it, plus the forecast's error
over the propensity where the log happens to hold that choice. Each forecast is made from earlier
events alone, so the estimate is unbiased wherever the logging router could have made the choice.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import ndtri

from sigmamem_jax._base import statistics
from sigmamem_jax._base.statistics import Interval
from sigmamem_jax._base.texts import shortened
from sigmamem_jax.evaluation import verdicts
from sigmamem_jax.evaluation.result import Evaluation
from sigmamem_jax.evaluation.verdicts import Comparison
from sigmamem_jax.events import Stream
from sigmamem_jax.policies import registry
from sigmamem_jax.policies.rule import Decisions
from sigmamem_jax.runtime.blocks import Block

_MIN_EFFECTIVE = 20  # events
_MAX_UNCOVERED = 0.1

Columns = Float[np.ndarray, "events choices"]


class Estimate(NamedTuple):
    interval: Interval | None
    effective_events: float
    reason: str = ""  # why there is no interval

    def summary(self) -> dict[str, Any]:
        figures = self.interval._asdict() if self.interval else dict.fromkeys(Interval._fields)
        reason = {"reason": self.reason} if self.reason else {}
        return figures | {"effective_events": self.effective_events} | reason


class Estimator:
    """Sums for each choice: first every peer, and then every rule."""

    def __init__(self, stream: Stream, rules: list[str]) -> None:
        self._stream = stream
        self._rules = rules
        self._peers = len(stream.peers)
        self.events, self._sums = 0, np.zeros((6, self._peers + len(rules)))
        self._gaps = np.zeros((2, len(rules), self._peers))  # squares, and variances by the model

    def add(self, block: Block, decided: Mapping[str, Decisions], forecast: Columns) -> None:
        table = block.table
        (size, _) = block.table.present.shape
        rows = slice(*self._stream.offsets[[block.start, block.start + size]])
        propensities = np.full(table.labels.shape, np.nan)
        propensities[table.present] = self._stream.entries.propensity[rows]
        seen = ~np.isnan(table.labels) & (propensities > 0)
        weights = np.where(seen, 1 / np.where(seen, propensities, 1), 0)
        terms = forecast + weights * np.nan_to_num(table.labels - forecast)
        certain = (seen & (propensities > 1 - 1e-6)).any(axis=1, keepdims=True)
        uncovered = ~block.batch.present[:size] | (propensities == 0) | (certain & ~seen)
        noise = weights**2 * np.clip(forecast * (1 - forecast), 0.05, None)

        picks = np.stack([np.asarray(decided[name].peer).clip(0) for name in self._rules], axis=1)
        used = seen.any(axis=1)
        terms, weights, uncovered, noise = (
            np.hstack([x, np.take_along_axis(x, picks, 1)])[used]
            for x in (terms, weights, uncovered, noise)
        )
        self.events += len(terms)
        self._sums += np.sum([terms, terms**2, noise, weights, weights**2, uncovered], axis=1)
        for r, pick in enumerate(picks[used].T):
            own = self._peers + r
            differs = pick[:, None] != np.arange(self._peers)
            squares = (terms[:, own, None] - terms[:, : self._peers]) ** 2
            variances = differs * (noise[:, own, None] + noise[:, : self._peers])
            self._gaps[:, r] += np.sum([squares, variances], axis=1)

    def of_peers(self) -> dict[str, Estimate]:
        return {name: self._estimate(p) for p, name in enumerate(self._stream.peers)}

    def of_rules(self) -> dict[str, Estimate]:
        return {name: self._estimate(self._peers + r) for r, name in enumerate(self._rules)}

    def comparison(self, rule: str) -> Comparison:
        """Better means better than every peer. Worse allows for picking the best of many."""
        own = self.of_rules()[rule]
        peers = [*self.of_peers().values()]
        known = {p: one.interval.value for p, one in enumerate(peers) if one.interval}
        if not (own.interval and known):
            return Comparison("unknown", own.reason or "The log covers no single peer well enough.")
        r = self._rules.index(rule)
        best = max(known, key=lambda p: known[p])

        def gap(peer: int, sides: int = 1) -> Interval:
            total = self._sums[0, self._peers + r] - self._sums[0, peer]
            (squares, noise) = self._gaps[:, r, peer]
            z = ndtri(1 - 0.025 / sides)
            return statistics.from_sums(self.events, total, squares, noise, z).within(-1, 1)

        closest = min(known, key=lambda p: gap(p).low)
        rival = closest if gap(best).low > 0 >= gap(closest).low else best
        shown = gap(rival, len(known)) if gap(rival).high < 0 else gap(rival)
        name = self._stream.peers[rival]
        more = ", both estimated from the log's propensities"
        found = verdicts.comparison(
            shown, own.interval.value, known[rival], name, self.events, more
        )
        missing = [n for n, one in zip(self._stream.peers, peers, strict=True) if not one.interval]
        if missing and found.verdict != "worse":
            return found.doubted(
                f"{found.reason} But the log cannot tell what {shortened(', '.join(missing), 120)} "
                "would have scored."
            )
        return found

    def _estimate(self, column: int) -> Estimate:
        total, squares, noise, weights, squared_weights, uncovered = self._sums[:, column]
        effective = float(weights**2 / max(squared_weights, 1e-30))
        # Where the log could have made every one of these choices, the weights average 1.
        covered = statistics.from_sums(self.events, weights, squared_weights, 0, 4)
        missing = max(uncovered / self.events, 1 - covered.value if covered.high < 1 else 0)
        if effective < _MIN_EFFECTIVE:
            reason = f"The log holds these choices on the equivalent of {effective:.0f} events."
        elif missing > _MAX_UNCOVERED:
            reason = f"On about {missing:.0%} of events, the log could not have made this choice."
        else:
            value, low, high = statistics.from_sums(self.events, total, squares, noise)
            return Estimate(Interval(value, low - missing, high + missing).within(0, 1), effective)
        return Estimate(None, effective, f"{reason} Log more events, or explore more.")


@dataclass(frozen=True, repr=False, eq=False)
class LoggedEvaluation(Evaluation):
    """Of a log with propensities, where accuracies are estimates, and NaN if there is none."""

    estimator: Estimator

    @property
    def accuracy(self) -> dict[str, float]:
        found = self.estimator.of_rules()
        return {name: one.interval.value if one.interval else np.nan for name, one in found.items()}

    @property
    def _comparisons(self) -> dict[str, Comparison]:
        found = {name: self.estimator.comparison(name) for name in self.records}
        return {n: c.doubted(self.doubts[n]) if n in self.doubts else c for n, c in found.items()}

    def summary(self) -> dict[str, Any]:
        rules = self.estimator.of_rules()
        peers = self.estimator.of_peers()
        comparisons = self._comparisons
        titles = registry.titles(self.rules)
        logged = self.stream.entries.label[self.stream.entries.propensity > 0]
        note = (
            f"The log shows one peer's label on most events, and scored {np.nanmean(logged):.1%}. "
            "Each rule learned from those labels alone. The figures are doubly robust estimates, "
            "which rest on the propensities being right, and on grading being blind to the answer."
        )
        return {
            "events": len(self.stream),
            "peers": len(self.stream.peers),
            "accuracy": {n: one.interval and one.interval.value for n, one in rules.items()},
            "interval": {n: one.interval.bounds() for n, one in rules.items() if one.interval},
            "headline": verdicts.headline(
                {title: comparisons[name].verdict for title, name in titles.items()},
                "your best single model",
            ),
            "verdict": {name: found.verdict for name, found in comparisons.items()},
            "comparison": {name: found.summary() for name, found in comparisons.items()},
            "off_policy": {name: one.summary() for name, one in rules.items()}
            | {"peers": {name: one.summary() for name, one in peers.items()}},
            "notes": [note, *self.warnings],
        }
