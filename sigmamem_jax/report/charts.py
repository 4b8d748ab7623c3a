"""Charts as SVG pictures. No text in them is read as mathematics."""

import base64
import io
import itertools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from jaxtyping import Float, Real
from matplotlib.figure import Figure

from sigmamem_jax._base.texts import money, not_mathematics, shortened
from sigmamem_jax.report.page import Picture

Series = Real[np.ndarray, " points"]
Styles = Mapping[str, Mapping[str, Any]]

_STYLES: dict[str, dict[str, Any]] = {
    "route": {"color": "#1f6fb2", "linewidth": 2},
    "vote": {"color": "#c4551b", "linewidth": 2},
    "cascade": {"color": "#7b4fa3", "linewidth": 2},
    "paper_route": {"color": "#8fb8dc", "linewidth": 1},
    "paper_vote": {"color": "#e3b08f", "linewidth": 1},
    "majority": {"color": "#5d9c59", "linewidth": 1},
    "best_fixed": {"color": "#1d2430", "linewidth": 1, "linestyle": "--"},
}
_SPARE_COLOURS = ("#1b9e8f", "#c9a400", "#d6457f", "#8a5a44", "#6c7a89")
_SETTINGS = {"svg.fonttype": "none", "svg.hashsalt": "sigmamem"}
_NAMED_POINTS = 12
_RISES = (0, 0.05, -0.05, 0.1, -0.1)  # of a name from its point, as shares of the chart
_WIDTH = 4.6  # inches, at which the text is still 10 pixels high on a phone


def picture(figure: Figure, description: str) -> Picture:
    content = io.BytesIO()
    # The browser draws the text, so it does not matter which letters matplotlib's font lacks.
    with matplotlib.rc_context(_SETTINGS), warnings.catch_warnings(action="ignore"):  # type: ignore[arg-type]
        figure.savefig(content, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    address = "data:image/svg+xml;base64," + base64.b64encode(content.getvalue()).decode()
    return Picture(address, description, figure.get_figwidth() > _WIDTH)


def styles(builtins: Mapping[str, str]) -> Styles:
    """From each rule's name to its built-in name, which is blank for a rule of the user's."""
    spare = itertools.cycle(_SPARE_COLOURS)
    return {
        name: (_STYLES.get(builtin) or {"color": next(spare), "linewidth": 1 + (not builtin)})
        | {"label": not_mathematics(name)}
        for name, builtin in builtins.items()
    }


def learning(clocks: Series, curves: Mapping[str, Series], label: str, styles: Styles) -> Picture:
    figure, axes = _figure()
    for name, curve in curves.items():
        axes.plot(clocks, curve, **styles[name])
    axes.set(xlabel="events", ylabel=label)
    _legend(figure, axes)
    return picture(figure, f"Each rule's {label}, as the events go by")


def calibration(curve: tuple[Series, Series, Series], style: Mapping[str, Any]) -> Picture:
    """A rule's mean confidence, accuracy and count, by bin."""
    figure, axes = _figure(3.0)
    stated, found, counts = curve
    axes.plot([0, 100], [0, 100], color="0.7", linewidth=1)
    axes.plot(100 * stated, 100 * found, color=style["color"], linewidth=1)
    axes.scatter(100 * stated, 100 * found, 8 + 200 * counts / counts.max(), style["color"])
    axes.set(xlabel=f"{style['label']}'s confidence, %", ylabel="right, %")
    return picture(figure, "Accuracy against stated confidence")


def pool_map(
    peers: Sequence[str],
    accuracies: Float[np.ndarray, " peers"],
    styles: Float[np.ndarray, " peers"],
    copies: Sequence[Sequence[str]],
    chosen: Sequence[str],
) -> Picture:
    """Name the chosen peers, and then as many of the outlying ones as have room."""
    figure, axes = _figure(4.6)
    colour = {name: c for names, c in zip(copies, _SPARE_COLOURS, strict=False) for name in names}
    size = 30 if len(peers) < 100 else 5
    across = 100 * accuracies
    axes.scatter(across, styles, size, "0.65", linewidths=0, rasterized=len(peers) > 300)
    marked = [p for p, name in enumerate(peers) if name in colour]
    axes.scatter(
        across[marked], styles[marked], 2 * size, [colour[peers[p]] for p in marked], linewidths=0
    )
    kept = [peers.index(name) for name in chosen]
    axes.scatter(across[kept], styles[kept], 110, "none", edgecolors="#1d2430", label="to keep")
    axes.set(xlabel="accuracy, %", ylabel="style", yticks=[])
    axes.margins(0.06)
    if kept:
        _legend(figure, axes)
    places = {name: (across[p], styles[p]) for p, name in enumerate(peers)}
    outlying = [peers[p] for p in (across.argmax(), *np.argsort(-np.abs(styles))[:100])]
    _name_points(axes, {name: places[name] for name in (*chosen, *outlying)})
    return picture(figure, "The peers, by accuracy and by what they get right")


def costs(
    peers: Mapping[str, tuple[float, float]],
    rules: Mapping[str, tuple[float, float]],
    curves: Mapping[str, tuple[Series, Series]],
    styles: Styles,
) -> Picture:
    """Each point is a cost and an accuracy."""
    figure, axes = _figure(4.6)
    spent, earned = np.array([*peers.values()]).T
    axes.scatter(spent, 100 * earned, 24 if len(peers) < 100 else 5, "0.55", label="a peer alone")
    for name, (paid, right) in curves.items():
        axes.plot(paid, 100 * right, ".-", label=f"{name}, by budget", color=_STYLES[name]["color"])
    for name, (cost, accuracy) in rules.items():
        colour = styles[name]["color"]
        label = styles[name]["label"]
        axes.scatter(cost, 100 * accuracy, 90, colour, marker="D", label=label, zorder=3)
    if spent.min() > 0 and spent.max() > 10 * spent.min():
        axes.set_xscale("log")
        axes.xaxis.set_minor_formatter("")
    axes.xaxis.set_major_formatter(lambda cost, _: money(round(cost, 15)))
    axes.set(xlabel="mean cost of a task", ylabel="accuracy, %")
    axes.margins(0.1)
    _legend(figure, axes)
    _name_points(axes, {name: (peers[name][0], 100 * peers[name][1]) for name in _frontier(peers)})
    return picture(figure, "Accuracy against cost")


def spread(accuracies: Float[np.ndarray, " peers"]) -> Picture:
    figure, axes = _figure(2.4)
    axes.hist(100 * accuracies, np.linspace(0, 100, 51), color=_STYLES["route"]["color"])
    axes.set(xlabel="accuracy, %", ylabel="peers")
    return picture(figure, "How many peers have each accuracy")


def _figure(height: float = 3.4) -> tuple[Figure, Any]:
    figure = Figure(figsize=(_WIDTH, height), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _legend(figure: Figure, axes: Any) -> None:
    lines, labels = axes.get_legend_handles_labels()
    columns = 3 if max(map(len, labels)) < 13 else 2
    figure.legend(lines, labels, loc="outside upper center", ncols=columns, frameon=False)


def _name_points(axes: Any, points: Mapping[str, tuple[float, float]]) -> None:
    """Name each point in turn, on the side that has room, unless a name is already there."""
    axes.autoscale_view()
    to_axes = axes.transData + axes.transAxes.inverted()
    style = {"fontsize": 9, "color": "0.25", "parse_math": False, "usetex": False}
    taken: list[tuple[float, float, float]] = []  # Each has its left, its right and its height.
    for name, point in points.items():
        x, y = to_axes.transform(point)
        text = shortened(name, 26)
        width = 0.03 + 0.021 * len(text)  # with the gap between the point and its name
        left = x if x < 0.5 else x - width
        near = [at for start, stop, at in taken if left < stop and start < left + width]
        rises = [rise for rise in _RISES if all(abs(y + rise - at) > 0.045 for at in near)]
        if rises and len(taken) < _NAMED_POINTS:
            taken.append((left, left + width, y + rises[0]))
            place = (x + 0.02 if x < 0.5 else x - 0.02), y + rises[0]
            side = {"ha": "left" if x < 0.5 else "right", "va": "center"}
            line = {"arrowstyle": "-", "color": "0.7", "linewidth": 0.5} if rises[0] else None
            axes.annotate(
                text, point, place, textcoords="axes fraction", arrowprops=line, **side, **style
            )


def _frontier(peers: Mapping[str, tuple[float, float]]) -> list[str]:
    """The peers worth naming: all of a few, or else those that no cheaper one beats."""
    if len(peers) <= _NAMED_POINTS:
        return list(peers)
    names = []
    top = -1.0
    for name, (_, accuracy) in sorted(peers.items(), key=lambda item: item[1]):
        if accuracy > top + 0.005:
            names.append(name)
            top = accuracy
    return names[-_NAMED_POINTS:]
