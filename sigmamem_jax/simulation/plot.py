"""A simulation's curves."""

import math
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure

if TYPE_CHECKING:
    from sigmamem_jax.simulation.result import Simulation

_MAX_ROWS = 12
_SMOOTHING = 40  # a curve is averaged over one part in so many of its points


def plot(result: "Simulation") -> Figure:
    """A row for each combination of swept settings, or for a dozen spread evenly among them."""
    groups = result.groups()
    groups = groups[:: math.ceil(len(groups) / _MAX_ROWS)]
    figure = Figure(figsize=(11, 0.8 + 2.8 * len(groups)), layout="constrained")
    rows = figure.subplots(len(groups), 2, squeeze=False, sharex=True, sharey="col")
    for (settings, runs), (accuracy, regret) in zip(groups, rows, strict=True):
        for i, (name, curves) in enumerate(result.curves.items()):
            colour, style = ("0.4", ":") if name == "ideal" else (f"C{i}", "-")
            curve = 100 * _smoothed(curves[runs].mean(axis=0))
            accuracy.plot(result.clocks, curve, style, color=colour, label=name)
            if name in result.regret_sums:
                lost = result.regret_sums[name][runs].mean(axis=0).cumsum()
                regret.plot(result.clocks, lost, color=colour)
        accuracy.set_title(", ".join(f"{k} = {v:g}" for k, v in settings.items()), loc="left")
        for axes, label in ((accuracy, "accuracy, %"), (regret, "regret, in right answers")):
            axes.set_ylabel(label)
            axes.spines[["top", "right"]].set_visible(False)
            for at in result.upsets:
                axes.axvline(at, color="0.8", linewidth=1, zorder=0)
    for axes in rows[-1]:
        axes.set_xlabel("events")
    lines, labels = rows[0, 0].get_legend_handles_labels()
    figure.legend(lines, labels, loc="outside upper center", ncols=7, frameon=False)
    return figure


def _smoothed(curve: Float[np.ndarray, " points"]) -> Float[np.ndarray, " points"]:
    """Over earlier points only, so that a dip never shows before its cause."""
    window = np.ones(max(len(curve) // _SMOOTHING, 1))
    sums, counts = (np.convolve(x, window)[: len(curve)] for x in (curve, np.ones_like(curve)))
    return sums / counts
