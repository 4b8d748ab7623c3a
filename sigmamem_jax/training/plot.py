"""The loss plot."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

_TITLES = {
    "loss": "training loss, with any dropout and extra target",
    "validation_loss": "validation loss",
}


def plot_losses(history: list[dict[str, Any]], path: Path) -> None:
    """On two axes, because the training loss has dropout and may have an extra target."""
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    training, validation = figure.subplots(1, 2, sharex=True)
    for axes, key, marker in ((training, "loss", ""), (validation, "validation_loss", "o")):
        points = [(metrics["step"], metrics[key]) for metrics in history if key in metrics]
        axes.plot([p[0] for p in points], [p[1] for p in points], marker=marker, markersize=3)
        axes.set(xlabel="step", title=_TITLES[key])
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.3)
    step, loss = min(points, key=lambda point: point[1])
    validation.plot(step, loss, "*", color="tab:red", markersize=12, label=f"kept: step {step}")
    validation.legend()
    figure.savefig(path, dpi=100)
