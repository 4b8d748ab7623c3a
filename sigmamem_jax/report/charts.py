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


def picture(figure: Figure, description: str) -> Picture:
    content = io.BytesIO()
    # The browser draws the text, so it does not matter which letters matplotlib's font lacks.
    with matplotlib.rc_context(_SETTINGS), warnings.catch_warnings(action="ignore"):  # type: ignore[arg-type]
        figure.savefig(content, format="svg", metadata={"Date": None, "Creator": None})
    address = "data:image/svg+xml;base64," + base64.b64encode(content.getvalue()).decode()
    return Picture(address, description)


def styles(builtins: Mapping[str, str]) -> Styles:
    """From each rule's name to its built-in name, which is blank for a rule of the user's."""
    spare = itertools.cycle(_SPARE_COLOURS)
    return {
        name: (_STYLES.get(builtin) or {"color": next(spare), "linewidth": 1 + (not builtin)})
        | {"label": not_mathematics(name)}
        for name, builtin in builtins.items()
    }


def learning(
    clocks: Series, recent: Mapping[str, Series], leads: Mapping[str, Series], styles: Styles
) -> Picture:
    figure, panels = _figure(1 + bool(leads))
    shown = zip(
        panels, (recent, leads), ("recent accuracy, %", "right answers ahead"), strict=False
    )
    for axes, curves, label in shown:
        for name, curve in curves.items():
            axes.plot(clocks, curve, **styles[name])
        axes.set(xlabel="events", ylabel=label)
    _legend(figure, panels[0])
    return picture(figure, "Each rule's accuracy as the events go by")


def calibration(curves: Mapping[str, tuple[Series, Series, Series]], styles: Styles) -> Picture:
    """Each rule's mean confidence, accuracy and count, by bin."""
    figure, panels = _figure(len(curves))
    for axes, (name, (stated, found, counts)) in zip(panels, curves.items(), strict=True):
        colour = styles[name]["color"]
        label = styles[name]["label"]
        axes.plot([0, 100], [0, 100], color="0.7", linewidth=1)
        axes.plot(100 * stated, 100 * found, color=colour, linewidth=1)
        axes.scatter(100 * stated, 100 * found, 8 + 200 * counts / counts.max(), colour)
        axes.set(xlabel=f"{label}'s confidence, %", ylabel="right, %")
    return picture(figure, "Accuracy against stated confidence")


def costs(
    peers: Mapping[str, tuple[float, float]],
    rules: Mapping[str, tuple[float, float]],
    curves: Mapping[str, tuple[Series, Series]],
    styles: Styles,
) -> Picture:
    """Each point is a cost and an accuracy."""
    figure, [axes] = _figure(1, 4.4, 9)
    spent, earned = np.array([*peers.values()]).T
    axes.scatter(spent, 100 * earned, 24 if len(peers) < 100 else 5, "0.55", label="a peer alone")
    for name in _frontier(peers):
        _name_point(axes, name, peers[name])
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
    return picture(figure, "Accuracy against cost")


def spread(accuracies: Float[np.ndarray, " peers"]) -> Picture:
    figure, [axes] = _figure(1, 2.4, 9)
    axes.hist(100 * accuracies, np.linspace(0, 100, 51), color=_STYLES["route"]["color"])
    axes.set(xlabel="accuracy, %", ylabel="peers")
    return picture(figure, "How many peers have each accuracy")


def _figure(panels: int, height: float = 3.4, width: float = 5.2) -> tuple[Figure, Sequence[Any]]:
    figure = Figure(figsize=(width * panels, height), layout="constrained")
    made = figure.subplots(1, panels, squeeze=False)[0]
    for axes in made:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, list(made)


def _legend(figure: Figure, axes: Any) -> None:
    lines, labels = axes.get_legend_handles_labels()
    columns = int(figure.get_figwidth() / 1.6)
    figure.legend(lines, labels, loc="outside upper center", ncols=columns, frameon=False)


def _name_point(axes: Any, name: str, point: tuple[float, float]) -> None:
    place = (point[0], 100 * point[1])
    text = shortened(name, 30)
    style = {"fontsize": 8, "color": "0.35", "parse_math": False, "usetex": False}
    axes.annotate(text, place, (5, -9), textcoords="offset points", **style)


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
