"""A simulation's curves."""

import io
import math
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure

from sigmamem_jax.simulation import sweeps

Simulation = Any  # which imports this module

_STYLES = {"ideal": ("0.4", ":"), "best_fixed": ("0.1", "--")}
_MAX_ROWS = 12
_SMOOTHING = 40  # a curve is averaged over one part in so many of its points


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """So that a notebook shows it, though pyplot was never imported."""
        self.savefig(content := io.BytesIO(), format="png")
        return content.getvalue()


def plot(result: Simulation) -> Figure:
    """A row for each combination of swept settings, or for a dozen spread evenly among them."""
    groups = result.groups()
    swept, groups = len(groups) > 1, groups[:: math.ceil(len(groups) / _MAX_ROWS)]
    figure = _Figure(figsize=(11, 0.8 + 2.8 * len(groups) + 3.5 * swept), layout="constrained")
    panel: Any = figure
    if swept:
        grid = figure.add_gridspec(2, height_ratios=[3.5, 2.8 * len(groups)])
        above, panel = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
        _against_settings(above.subplots(), result, groups)
    rows = panel.subplots(len(groups), 2, squeeze=False, sharex=True, sharey="col")
    for (settings, runs), (accuracy, regret) in zip(groups, rows, strict=True):
        for i, (name, curves) in enumerate(result.curves.items()):
            colour, style = _STYLES.get(name, (f"C{i}", "-"))
            curve = 100 * _smoothed(curves[runs].mean(axis=0))
            accuracy.plot(result.clocks, curve, style, color=colour, label=name)
            if name in result.regret_sums:
                lost = result.regret_sums[name][runs].mean(axis=0).cumsum()
                regret.plot(result.clocks, lost, color=colour)
        accuracy.set_title(sweeps.described(settings), loc="left")
        for axes, label in ((accuracy, "accuracy, %"), (regret, "regret, in right answers")):
            axes.set_ylabel(label)
            axes.spines[["top", "right"]].set_visible(False)
            for at in result.upsets:
                axes.axvline(at, color="0.8", linewidth=1, zorder=0)
    for axes in rows[-1]:
        axes.set_xlabel("events")
    lines, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(lines, labels, loc="outside upper center", ncols=8, frameon=False)
    return figure


def _against_settings(
    axes: Any, result: Simulation, groups: list[tuple[dict[str, float], list[int]]]
) -> None:
    for i, (name, accuracy) in enumerate(result.accuracy.items()):
        colour, style = _STYLES.get(name, (f"C{i}", "-"))
        found = 100 * np.array([accuracy[runs] for _, runs in groups])
        axes.plot(found.mean(axis=1), style, color=colour, marker="o", markersize=4, label=name)
        span = found.min(axis=1), found.max(axis=1)
        axes.fill_between(range(len(groups)), *span, color=colour, alpha=0.12, linewidth=0)
    ticks = [", ".join(f"{value:g}" for value in settings.values()) for settings, _ in groups]
    axes.set_xticks(range(len(groups)), ticks)
    axes.set(xlabel=", ".join(groups[0][0]), ylabel="accuracy, %; a band spans the seeds")
    axes.spines[["top", "right"]].set_visible(False)


def _smoothed(curve: Float[np.ndarray, " points"]) -> Float[np.ndarray, " points"]:
    """Over earlier points only, so that a dip never shows before its cause."""
    window = np.ones(max(len(curve) // _SMOOTHING, 1))
    sums, counts = (np.convolve(x, window)[: len(curve)] for x in (curve, np.ones_like(curve)))
    return sums / counts
