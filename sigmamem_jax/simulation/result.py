"""The result of a simulation, and its summary."""

import itertools
import math
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float, Int

from sigmamem_jax._base import statistics
from sigmamem_jax.events.origin import counted
from sigmamem_jax.simulation import sweeps
from sigmamem_jax.simulation.world import World

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Curves = dict[str, Float[np.ndarray, "runs points"]]

_SHOWN = 20  # combinations of settings, in a repr
_RECOVERED = 0.02  # within this of the loss before an upset
_SETTLING_EVENTS = 200  # over which that has to hold


@dataclass(frozen=True, repr=False, eq=False)
class Simulation:
    """Every figure is an array with a row for each of `runs`. `summary()` averages the seeds."""

    world: World
    runs: list[dict[str, Any]]  # the swept settings and the seed
    spacing: int  # events to a point on a curve
    right_sums: Curves
    regret_sums: Curves
    best_fixed: Float[np.ndarray, " runs"] | None
    resumed_from: int = 0

    def __repr__(self) -> str:
        size = f"{counted(self.world.peers, 'peer')}, {counted(len(self.runs), 'run')}"
        lines, accuracy = [], self.accuracy
        for settings, runs in self.groups():
            figures = ", ".join(f"{name}={of[runs].mean():.3f}" for name, of in accuracy.items())
            lines.append(f"\n  {sweeps.described(settings)}: {figures}" if settings else figures)
        more = "\n  …" * (len(lines) > _SHOWN)
        return f"Simulation({size}:{' ' * (not settings)}{''.join(lines[:_SHOWN])}{more})"

    @property
    def accuracy(self) -> dict[str, Float[np.ndarray, " runs"]]:
        """By the truth, not by noisy labels. `ideal` is the mean of the top chance present."""
        found = {
            name: self._total(sums) / self.world.events for name, sums in self.right_sums.items()
        }
        return found if self.best_fixed is None else found | {"best_fixed": self.best_fixed}

    @property
    def regret(self) -> dict[str, Float[np.ndarray, " runs"]]:
        """The right answers that each route is expected to have lost against `ideal`."""
        return {name: self._total(sums) for name, sums in self.regret_sums.items()}

    @property
    def clocks(self) -> Int[np.ndarray, " points"]:
        """The events done at each point of a curve."""
        ends = np.arange(self.spacing, self.world.events + self.spacing, self.spacing)
        return ends.clip(max=self.world.events)

    @property
    def curves(self) -> Curves:
        """The accuracy since the point before."""
        return {
            name: sums / np.diff(self.clocks, prepend=0) for name, sums in self.right_sums.items()
        }

    @property
    def upsets(self) -> tuple[int, ...]:
        """The events at which the world changes suddenly."""
        turncoats = max(run.get("turncoats", self.world.turncoats) for run in self.runs)
        return replace(self.world, turncoats=turncoats, colluders=0).upsets

    @property
    def recovery(self) -> dict[str, Float[np.ndarray, "runs upsets"]]:
        """Events from each upset until a rule is as good as before it; inf if it never is.

        A route is measured by its regret, and a vote by its errors.
        """
        sizes, curves = np.diff(self.clocks, prepend=0), self.curves
        losses = {
            name: self.regret_sums[name] / sizes if name in self.regret_sums else 1 - curves[name]
            for name in curves
            if name != "ideal"
        }
        bounds = (0, *self.upsets, self.world.events)
        spans = [bounds[i : i + 3] for i in range(len(self.upsets))]
        return {
            name: np.array([[self._recovery(run, *span) for span in spans] for run in runs])
            for name, runs in losses.items()
        }

    def groups(self) -> list[tuple[dict[str, float], list[int]]]:
        """Each combination of swept settings, with its runs."""
        swept = [{k: v for k, v in run.items() if k != "seed"} for run in self.runs]
        grouped = itertools.groupby(range(len(swept)), swept.__getitem__)
        return [(settings, list(runs)) for settings, runs in grouped]

    def rows(self) -> list[dict[str, Any]]:
        """A row for each run and rule, as `pandas.DataFrame` takes them."""
        accuracy, regret = self.accuracy, self.regret
        return [
            run
            | {"rule": name, "accuracy": float(of[i])}
            | {"regret": float(regret[name][i]) if name in regret else None}
            for i, run in enumerate(self.runs)
            for name, of in accuracy.items()
        ]

    def summary(self) -> dict[str, Any]:
        """As plain data, averaged over the seeds. Recovery is a median, and None for never."""
        accuracy, regret, recovery = self.accuracy, self.regret, self.recovery
        results = []
        for settings, runs in self.groups():
            found: dict[str, Any] = {"settings": settings}
            found["accuracy"] = {name: float(of[runs].mean()) for name, of in accuracy.items()}
            if len(runs) > 1:
                found["interval"] = {
                    n: statistics.mean(of[runs]).bounds() for n, of in accuracy.items()
                }
            found["regret"] = {name: float(of[runs].mean()) for name, of in regret.items()}
            if self.upsets:
                found["recovery"] = {
                    name: [None if t == np.inf else round(t) for t in np.median(of[runs], axis=0)]
                    for name, of in recovery.items()
                }
            results.append(found)
        return {
            "events": self.world.events,
            "peers": self.world.peers,
            "world": asdict(self.world),
            "seeds": list(dict.fromkeys(run["seed"] for run in self.runs)),
            "upsets": self.upsets,
            "results": results,
        }

    def plot(self) -> "Figure":
        """Accuracy against any swept settings, and accuracy and regret over time."""
        from sigmamem_jax.simulation.plot import plot  # loads matplotlib

        return plot(self)

    def _total(self, sums: Float[np.ndarray, "runs points"]) -> Float[np.ndarray, " runs"]:
        return sums.sum(axis=1, dtype=np.float64)  # type: ignore[no-any-return]

    def _recovery(self, loss: Float[np.ndarray, " points"], start: int, at: int, end: int) -> float:
        """Against the last quarter of the time since the upset before."""
        first, last = at // self.spacing, max(end // self.spacing, at // self.spacing + 1)
        before = loss[max(first - max((at - start) // self.spacing // 4, 1), 0) : max(first, 1)]
        after = loss[first:last]
        window = min(math.ceil(_SETTLING_EVENTS / self.spacing), len(after))
        means = np.lib.stride_tricks.sliding_window_view(after, window).mean(axis=1)
        good = np.flatnonzero(means <= before.mean() + _RECOVERED)
        return max((first + good[0]) * self.spacing - at, 0) if len(good) else math.inf
