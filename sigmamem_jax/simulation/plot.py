"""A simulation's curves."""

import io
import math
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from matplotlib import colormaps
from matplotlib.figure import Figure

from sigmamem_jax._base.texts import not_mathematics
from sigmamem_jax.simulation import sweeps

Groups = list[tuple[dict[str, float], list[int]]]  # each combination of settings, with its runs
ByRule = dict[str, Float[np.ndarray, "runs ..."]]

_STYLES = {"ideal": ("0.4", ":"), "best_fixed": ("0.1", "--")}
_MAX_ROWS = 12
_MAX_LINES = 10
_PANELS_A_ROW = 3
_SMOOTHING = 40  # a curve is averaged over one part in so many of its points


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """So that a notebook shows it, though pyplot was never imported."""
        content = io.BytesIO()
        self.savefig(content, format="png")
        return content.getvalue()


def plot(
    groups: Groups,
    clocks: Int[np.ndarray, " points"],
    accuracy: ByRule,
    curves: ByRule,
    regret: ByRule,
    upsets: tuple[int, ...],
) -> Figure:
    """Any sweep; then a row for each combination of settings, or for a dozen spread among them."""
    shown = _spread(groups, _MAX_ROWS)
    varied = _varied(groups)
    rules = [name for name in accuracy if name not in _STYLES]
    top = 3.5 * (math.ceil(len(rules) / _PANELS_A_ROW) if varied[1:] else len(varied))
    figure = _Figure(figsize=(11, 0.8 + 2.8 * len(shown) + top), layout="constrained")
    panel: Any = figure
    if varied:
        grid = figure.add_gridspec(2, height_ratios=[top, 0.8 + 2.8 * len(shown)])
        above = figure.add_subfigure(grid[0])
        panel = figure.add_subfigure(grid[1])
        if not _is_grid(groups, varied):
            _scattered(above, {name: accuracy[name] for name in rules}, groups, varied)
        elif varied[1:]:
            _against_two_settings(above, {name: accuracy[name] for name in rules}, groups, varied)
        else:
            _against_one_setting(above, accuracy, groups, varied[0])
    rows = panel.subplots(len(shown), 2, squeeze=False, sharex=True, sharey="col")
    for (settings, runs), (left, right) in zip(shown, rows, strict=True):
        for i, (name, curve) in enumerate(curves.items()):
            colour, style = _STYLES.get(name, (f"C{i}", "-"))
            left.plot(clocks, 100 * _smoothed(curve[runs].mean(axis=0)), style, color=colour)
            if name in regret:
                right.plot(clocks, regret[name][runs].mean(axis=0).cumsum(), color=colour)
        left.set_title(not_mathematics(sweeps.described(settings)), loc="left")
        for axes, label in ((left, "accuracy, %"), (right, "regret, in right answers")):
            axes.set_ylabel(label)
            for at in upsets:
                axes.axvline(at, color="0.8", linewidth=1, zorder=0)
    for axes in rows[-1]:
        axes.set_xlabel("events")
    _legend(panel, rows[0, 0], list(curves))
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def _against_one_setting(panel: Any, accuracy: ByRule, groups: Groups, setting: str) -> None:
    axes = panel.subplots()
    for i, (name, values) in enumerate(accuracy.items()):
        _line(axes, values, groups, setting, *_STYLES.get(name, (f"C{i}", "-")))
    _legend(panel, axes, list(accuracy))


def _against_two_settings(panel: Any, accuracy: ByRule, groups: Groups, varied: list[str]) -> None:
    """A panel for each rule, with a line for each value of the settings after the first."""
    lines: dict[str, Groups] = {}
    for settings, runs in groups:
        others = sweeps.described({name: settings[name] for name in varied[1:]})
        lines.setdefault(others, []).append((settings, runs))
    columns = min(len(accuracy), _PANELS_A_ROW)
    shown = _spread(list(lines), _MAX_LINES)
    panels = panel.subplots(math.ceil(len(accuracy) / columns), columns, squeeze=False, sharey=True)
    for axes, (name, values) in zip(panels.flat, accuracy.items(), strict=False):
        for others, shade in zip(shown, np.linspace(0.85, 0, len(shown)), strict=True):
            _line(axes, values, lines[others], varied[0], colormaps["viridis"](shade), "-")
        axes.set_title(not_mathematics(name), loc="left")
    for axes in panels.flat[len(accuracy) :]:
        axes.remove()
    _legend(panel, panels[0, 0], shown)


def _scattered(panel: Any, accuracy: ByRule, groups: Groups, varied: list[str]) -> None:
    """Settings that form no grid have no lines to join them. Each gets a panel of points."""
    panels = panel.subplots(1, len(varied), sharey=True)
    for axes, setting in zip(panels, varied, strict=True):
        values = [settings[setting] for settings, _ in groups]
        for i, of_runs in enumerate(accuracy.values()):
            means = [100 * of_runs[runs].mean() for _, runs in groups]
            axes.plot(values, means, "o", color=f"C{i}", markersize=4)
        axes.set_xlabel(not_mathematics(setting))
    panels[0].set_ylabel("accuracy, %")
    _legend(panel, panels[0], list(accuracy))


def _is_grid(groups: Groups, varied: list[str]) -> bool:
    counts = (len({settings[name] for settings, _ in groups}) for name in varied)
    return math.prod(counts) == len(groups)


def _line(
    axes: Any,
    accuracy: Float[np.ndarray, " runs"],
    groups: Groups,
    setting: str,
    colour: Any,
    style: str,
) -> None:
    found = 100 * np.array([accuracy[runs] for _, runs in groups])
    places = range(len(groups))
    axes.plot(found.mean(axis=1), style, color=colour, marker="o", markersize=4)
    axes.fill_between(places, found.min(axis=1), found.max(axis=1), color=colour, alpha=0.12, lw=0)
    ticks = _spread(list(places), _MAX_ROWS)
    axes.set_xticks(ticks, [sweeps.shown(groups[i][0][setting]) for i in ticks])
    band = "; a band spans the seeds" * (found.shape[1] > 1)
    axes.set(xlabel=not_mathematics(setting), ylabel=f"accuracy, %{band}")


def _legend(panel: Any, axes: Any, names: list[str]) -> None:
    columns = max(min(8, 130 // (max(map(len, names)) + 8)), 1)
    lines = axes.get_lines()[: len(names)]
    labels = list(map(not_mathematics, names))
    panel.legend(lines, labels, loc="outside upper center", ncols=columns, frameon=False)


def _varied(groups: Groups) -> list[str]:
    return [name for name in groups[0][0] if len({settings[name] for settings, _ in groups}) > 1]


def _spread(items: list[Any], most: int) -> list[Any]:
    return items[:: math.ceil(len(items) / most)]


def _smoothed(curve: Float[np.ndarray, " points"]) -> Float[np.ndarray, " points"]:
    """Over earlier points only, so that a dip never shows before its cause."""
    window = np.ones(max(len(curve) // _SMOOTHING, 1))
    sums, counts = (np.convolve(x, window)[: len(curve)] for x in (curve, np.ones_like(curve)))
    return sums / counts
