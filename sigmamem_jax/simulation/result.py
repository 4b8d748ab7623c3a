"""The result of a simulation, and its summary."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from sigmamem_jax import competence
from sigmamem_jax._base import captured, checks, statistics
from sigmamem_jax._base.statistics import Interval
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.events.origin import counted
from sigmamem_jax.policies import registry
from sigmamem_jax.policies.registry import Entries
from sigmamem_jax.policies.rule import INVALID
from sigmamem_jax.simulation import sweeps
from sigmamem_jax.simulation.loop import Outcome, Speed
from sigmamem_jax.simulation.protocol import BaseWorld

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Curves = dict[str, Float[np.ndarray, "runs points"]]

_SHOWN = 20  # combinations of settings, in a repr
_RECOVERED = 0.02  # within this of the loss before an upset
_SETTLING_EVENTS = 200  # over which that has to hold
_STRETCHES = 20  # of one run, whose means give an interval when there is one seed
_CLEAR_OF_NOISE = 2.0  # times the noise floor


class Eigenvalues(NamedTuple):
    """What a rule's final competence matrices hold, beside what noise alone would put there.

    Attributes:
        values: each peer's eigenvalues, those of largest magnitude first. A positive one is a
            direction of tasks in which the peer is mostly right, and a negative one mostly wrong.
        directions: the unit vector of each.
        noise_floor: rate · √(Σ decay²ᵗ) over the events, as in Theorem 1 of the Σ-Mem paper. It is
            the standard deviation of the score of a peer that guesses, if all tasks are alike and
            all are graded. Otherwise the noise is less. Trust a value of over twice this.
    """

    values: Float[np.ndarray, "peers k"]
    directions: Float[np.ndarray, "peers k rank"]
    noise_floor: float


@dataclass(frozen=True, repr=False, eq=False)
class Simulation:
    """Every figure is given by rule, with an entry for each of `runs`. `summary()` averages them.

    Attributes:
        world: the one that was given.
        runs: for each run, its seed and the values of the swept settings.
        speed: its rate and its device. It is no part of `summary()`, which a seed repeats exactly.
        resumed_from: the event at which a checkpoint was taken up, or 0.
    """

    world: BaseWorld
    runs: list[dict[str, Any]]
    spacing: int  # events to a point on a curve
    rules: Entries
    outcomes: Sequence[Mapping[str, Outcome]]  # for each run, by rule
    speed: Speed
    resumed_from: int = 0
    remarks: Sequence[str] = ()
    doubted: Sequence[str] = ()  # the rules that fail their checks

    def __repr__(self) -> str:
        size = f"{counted(self.world.peers, 'peer')}, {counted(len(self.runs), 'run')}"
        lines = []
        accuracy = self.accuracy
        for settings, runs in self.groups():
            figures = ", ".join(f"{name}={of[runs].mean():.3f}" for name, of in accuracy.items())
            lines.append(f"\n  {sweeps.described(settings)}: {figures}" if settings else figures)
        more = "\n  …" * (len(lines) > _SHOWN) + "".join(f"\n  {note}" for note in self.notes)
        return f"Simulation({size}:{' ' * (not settings)}{''.join(lines[:_SHOWN])}{more})"

    @property
    def accuracy(self) -> dict[str, Float[np.ndarray, " runs"]]:
        """By the truth, not by noisy labels. `ideal` is the mean of the top chance present."""
        sums = self._stacked("right", "ideal", "best_fixed")
        return {name: self._total(right) / self.world.events for name, right in sums.items()}

    @property
    def regret(self) -> dict[str, Float[np.ndarray, " runs"]]:
        """The right answers that each route is expected to have lost by its choices.

        Each choice is set against the best one at that moment, in the world as the route found it.
        """
        return {name: self._total(sums) for name, sums in self.regret_sums.items()}

    @property
    def shortfall(self) -> dict[str, Float[np.ndarray, " runs"]]:
        """The right answers by which each route is expected to trail `ideal`.

        It differs from `regret` only in a world that reacts, where it also counts what the route's
        choices did to the peers. A route that plans ahead can make it negative.
        """
        ideal = self._total(self._stacked("right", "ideal")["ideal"])
        tops = self._stacked("top")
        return {name: ideal - self._total(tops[name]) + lost for name, lost in self.regret.items()}

    @property
    def metrics(self) -> dict[str, dict[str, Float[np.ndarray, " runs"]]]:
        """For each of your metrics and each rule, its mean over the events."""
        found = {name: [run[name].metrics or {} for run in self.outcomes] for name in self.rules}
        return {
            metric: {
                name: self._total(np.array([run[metric] for run in runs])) / self.world.events
                for name, runs in found.items()
            }
            for metric in next(iter(found.values()))[0]
        }

    @property
    def traffic(self) -> dict[str, list[Float[np.ndarray, " peers"]]]:
        """For each route and run, the share of the events on which it chose each peer.

        It is NaN if the run was resumed from a checkpoint of version 1, which did not count them.
        """
        events = self.world.events
        return {
            name: [
                c[-INVALID:] / (events if c.sum() == events else np.nan)
                for c in self._choices(name)
            ]
            for name in self.regret_sums
        }

    @property
    def states(self) -> dict[str, list[Any]]:
        """For each rule and run, its state after the last event. It needs `keep_states=True`."""
        found = {name: [run[name].state for run in self.outcomes] for name in self.rules}
        if all(states[0] is None for states in found.values()):
            raise InputError("the final states were not kept. Simulate with keep_states=True.")
        return found

    @property
    def notes(self) -> list[str]:
        """What to know before trusting the figures, as sentences."""
        invalid = {name: sum(int(c[0]) for c in self._choices(name)) for name in self.rules}
        notes = [*self.remarks, *(registry.invalid_choices(*p) for p in invalid.items() if p[1])]
        if self.world.reacts and self.regret_sums:
            notes.append(
                "This world reacts. Regret sets each choice against the best one at that moment. "
                "Shortfall is the loss against ideal, and counts what choices did to the peers too."
            )
        return notes

    @property
    def regret_sums(self) -> Curves:
        return self._stacked("regret")

    @property
    def clocks(self) -> Int[np.ndarray, " points"]:
        """The events done at each point of a curve."""
        ends = np.arange(self.spacing, self.world.events + self.spacing, self.spacing)
        return ends.clip(max=self.world.events)

    @property
    def curves(self) -> Curves:
        """The accuracy since the point before."""
        sizes = np.diff(self.clocks, prepend=0)
        return {name: sums / sizes for name, sums in self._stacked("right", "ideal").items()}

    @property
    def upsets(self) -> tuple[int, ...]:
        """The events at which the world changes suddenly."""
        worlds = (self.world_of(settings) for settings, _ in self.groups())
        return tuple(sorted({at for world in worlds for at in world.upsets}))

    @property
    def recovery(self) -> dict[str, Float[np.ndarray, "runs upsets"]]:
        """Events from each upset until a rule is as good as before it; inf if it never is.

        A route is measured by its regret, and a vote by its errors.
        """
        sizes = np.diff(self.clocks, prepend=0)
        curves = self.curves
        regret = self.regret_sums
        losses = {
            name: regret[name] / sizes if name in regret else 1 - curves[name]
            for name in self.rules
        }
        bounds = (0, *self.upsets, self.world.events)
        spans = [bounds[i : i + 3] for i in range(len(bounds) - 2)]
        return {
            name: np.array([[self._recovery(run, *span) for span in spans] for run in runs])
            for name, runs in losses.items()
        }

    def where(self, settings: Mapping[str, float]) -> "Simulation":
        """The result of only the runs that have these settings.

        Args:
            settings: some of the swept settings, or `seed`, each with one of its values.

        Example:
            result.where({"mine.rate": 0.1}).accuracy["mine"].mean()
        """
        kept = list(range(len(self.runs)))
        for name, value in settings.items():
            if name not in self.runs[0]:
                raise InputError(
                    f"{excerpt(name)} was not swept. Choose from {', '.join(self.runs[0])}."
                )
            values = dict.fromkeys(self.runs[i][name] for i in kept)
            checks.number(name, value, -math.inf, math.inf)
            # A float32 stands for the float that it was rounded from.
            nearest = min(values, key=lambda other: abs(other - float(value)))
            if not math.isclose(nearest, value, rel_tol=1e-6):
                raise InputError(
                    f"no such run has {name} = {sweeps.shown(value)}. Choose from "
                    f"{excerpt(list(values), 400)}."
                )
            kept = [i for i in kept if self.runs[i][name] == nearest]
        runs = [self.runs[i] for i in kept]
        return replace(self, runs=runs, outcomes=[self.outcomes[i] for i in kept])

    def difference(self, first: str, second: str, run: int = 0) -> Interval:
        """One rule's accuracy less another's, with its 95% interval.

        With several seeds it is paired by seed. With one, it is paired over 20 stretches of the
        run, and speaks for that pool alone.

        Args:
            first: a rule's name, or "ideal".
            second: another's.
            run: in a sweep, the index in `runs` of any run with the settings wanted.
        """
        checks.count("run", run, 0, len(self.runs) - 1)
        [runs] = (runs for _, runs in self.groups() if run in runs)
        accuracy = self.accuracy
        sums = self._stacked("right", "ideal")
        own, other = (accuracy[registry.known(name, accuracy)][runs] for name in (first, second))
        if len(runs) > 1:
            return statistics.mean(own - other)
        if not {first, second} <= set(sums) or len(self.clocks) < _STRETCHES:
            return statistics.unpaired_difference(own[0], other[0], self.world.events)
        gaps = sums[first][run] - sums[second][run]
        sizes = np.diff(self.clocks, prepend=0)
        parts = zip(*(np.array_split(x, _STRETCHES) for x in (gaps, sizes)), strict=True)
        middle, low, _ = statistics.mean(np.array([gap.sum() / n.sum() for gap, n in parts]))
        gap = float(own[0] - other[0])
        return Interval(gap, gap - (middle - low), gap + (middle - low))

    def spectrum(self, rule: str, k: int = 4, run: int = 0) -> Eigenvalues:
        """The top eigenvalues of each peer's final matrix, and the noise floor to read them by.

        Args:
            rule: one that keeps such matrices: a default or a published rule, or a wrapper of one.
                Of a default rule, they are those of its long horizon. It needs `keep_states=True`.
            k: how many for each peer.
            run: its index in `runs`.
        """
        checks.count("run", run, 0, len(self.runs) - 1)
        memory = self.outcomes[run][registry.known(rule, self.states)].memory
        if not memory:
            raise InputError(f"{rule} keeps no competence matrices. Name route or paper_route.")
        values, directions, *_ = competence.spectrum(
            memory.competence, min(k, memory.competence.rank)
        )
        squared = float(np.asarray(memory.decay)) ** 2
        events = self.world.events
        count = events if squared == 1 else (1 - squared**events) / (1 - squared)
        floor = abs(float(np.asarray(memory.rate))) * math.sqrt(count)
        return Eigenvalues(np.asarray(values), np.asarray(directions), floor)

    def world_of(self, run: Mapping[str, Any]) -> BaseWorld:
        return captured.changed(self.world, sweeps.of_world(self.world, dict(run)))  # type: ignore[no-any-return]

    def groups(self) -> list[tuple[dict[str, float], list[int]]]:
        """Each combination of swept settings, with its runs."""
        swept = [{k: v for k, v in run.items() if k != "seed"} for run in self.runs]
        grouped = itertools.groupby(range(len(swept)), swept.__getitem__)
        return [(settings, list(runs)) for settings, runs in grouped]

    def rows(self) -> list[dict[str, Any]]:
        """A row for each run and rule, as `pandas.DataFrame` takes them."""
        accuracy = self.accuracy
        losses = self._losses()
        metrics = self.metrics
        return [
            run
            | {"rule": name, "accuracy": float(of[i])}
            | {
                loss: float(lost[name][i]) if name in lost else None
                for loss, lost in losses.items()
            }
            | {metric: float(of[name][i]) for metric, of in metrics.items() if name in of}
            for i, run in enumerate(self.runs)
            for name, of in accuracy.items()
        ]

    def summary(self) -> dict[str, Any]:
        """As plain data, averaged over the seeds. Recovery is a median, and None for never."""
        accuracy = self.accuracy
        losses = self._losses()
        recovery = self.recovery
        results = []
        upsets = self.upsets
        for settings, runs in self.groups():
            found: dict[str, Any] = {"settings": settings}
            found["accuracy"] = {name: float(of[runs].mean()) for name, of in accuracy.items()}
            if len(runs) > 1:
                found["interval"] = {
                    n: statistics.mean(of[runs]).bounds() for n, of in accuracy.items()
                }
            for loss, lost in losses.items():
                found[loss] = {name: float(of[runs].mean()) for name, of in lost.items()}
            found |= self._extras(runs)
            if upsets:
                found["recovery"] = {
                    name: [None if t == np.inf else round(t) for t in np.median(of[runs], axis=0)]
                    for name, of in recovery.items()
                }
            results.append(found)
        return {
            "events": self.world.events,
            "peers": self.world.peers,
            "world": self.world._plain(),
            "seeds": list(dict.fromkeys(run["seed"] for run in self.runs)),
            "upsets": upsets,
            "results": results,
        } | ({"notes": notes} if (notes := self.notes) else {})

    def plot(self) -> "Figure":
        """Accuracy against any swept settings, and accuracy and regret over time."""
        from sigmamem_jax.simulation.plot import plot  # loads matplotlib

        figures = self.accuracy, self.curves, self.regret_sums
        return plot(self.groups(), self.clocks, *figures, self.upsets)

    def _losses(self) -> dict[str, dict[str, Float[np.ndarray, " runs"]]]:
        """The shortfall is shown only where it differs from the regret."""
        return {"regret": self.regret} | (
            {"shortfall": self.shortfall} if self.world.reacts else {}
        )

    def _extras(self, runs: list[int]) -> dict[str, Any]:
        """The parts of a summary that need something to have been asked for."""
        first, *others = registry.compared(self.rules) or [""]
        gaps = {name: self.difference(name, first, runs[0])._asdict() for name in others}
        kept = [name for name in self.rules if self.outcomes[0][name].memory]
        found = {
            "versus_first": {"rule": first, "differences": gaps} if gaps else {},
            "metrics": {
                metric: {name: float(values[runs].mean()) for name, values in of.items()}
                for metric, of in self.metrics.items()
            },
            "spectrum": {name: self._against_noise(name, runs[0]) for name in kept},
        }
        return {key: part for key, part in found.items() if part}

    def _against_noise(self, rule: str, run: int) -> dict[str, float]:
        values, _, floor = self.spectrum(rule, 1, run)
        return {
            "noise_floor": floor,
            "median_largest": float(np.median(np.abs(values))),
            "peers_clear_of_noise": float(np.mean(np.abs(values) > _CLEAR_OF_NOISE * floor)),
        }

    def _stacked(self, field: str, *others: str) -> Curves:
        names = (name for name in (*self.rules, *others) if name in self.outcomes[0])
        found = {name: [getattr(run[name], field) for run in self.outcomes] for name in names}
        return {name: np.array(runs) for name, runs in found.items() if runs[0] is not None}

    def _choices(self, name: str) -> list[Any]:
        return [run[name].choices for run in self.outcomes]

    def _total(self, sums: Float[np.ndarray, "runs points"]) -> Float[np.ndarray, " runs"]:
        return sums.sum(axis=1, dtype=np.float64)  # type: ignore[no-any-return]

    def _recovery(self, loss: Float[np.ndarray, " points"], start: int, at: int, end: int) -> float:
        """Against the last quarter of the time since the upset before."""
        first = at // self.spacing
        last = max(end // self.spacing, at // self.spacing + 1)
        before = loss[max(first - max((at - start) // self.spacing // 4, 1), 0) : max(first, 1)]
        after = loss[first:last]
        window = min(math.ceil(_SETTLING_EVENTS / self.spacing), len(after))
        means = np.lib.stride_tricks.sliding_window_view(after, window).mean(axis=1)
        good = np.flatnonzero(means <= before.mean() + _RECOVERED)
        return max((first + good[0]) * self.spacing - at, 0) if len(good) else math.inf
