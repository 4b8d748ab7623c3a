"""Accuracy against cost on the demo stream, whose costs are each answer's GFLOPs."""

import numpy as np
import publish
from matplotlib.figure import Figure

from sigmamem_jax import events
from sigmamem_jax.evaluation import cost_curve, evaluate


def main():
    args = publish.options(__doc__, orders=1)
    stream, rows = events.demo_stream(), []
    for setting in [{}, {"budget": 15}, {"budget": 10}, {"give_up": 0.02}, {"give_up": 0.1}]:
        cells = []
        for feedback in ("full", "chosen"):
            runs = [
                evaluate(stream, rules="route", feedback=feedback, seed=seed, **setting).summary()
                for seed in range(args.orders)
            ]
            cost, accuracy = (
                np.mean([run[k]["route"] for run in runs]) for k in ("cost", "accuracy")
            )
            cells.append(f"{100 * accuracy:.1f}% at {cost:.1f}")
        flags = [f"`--{name.replace('_', '-')} {value}`" for name, value in setting.items()]
        rows.append([*(flags or ["no limit"]), *cells])
    publish.table("costs", ["", "full feedback", "chosen peer's label only"], rows, args)

    figure = Figure((7, 4.2), layout="constrained")
    axes, table = figure.subplots(), stream.table()
    for feedback in ("full", "chosen"):
        curve = cost_curve(stream, feedback=feedback)
        axes.plot(curve.costs, 100 * curve.accuracies, "o-", label=f"route, {feedback} feedback")
    alone = table.costs.mean(axis=0), 100 * table.labels.mean(axis=0)
    axes.plot(*alone, "ks", label="one model alone")
    for name, *point in zip(stream.peers, *alone, strict=True):
        axes.annotate(name, point, xytext=(0, -14), textcoords="offset points", ha="center")
    axes.set(xlabel="GFLOPs a task", ylabel="accuracy, %")
    axes.margins(0.15, 0.1)
    axes.grid(alpha=0.3)
    axes.legend()
    publish.figure("costs", figure, args)


if __name__ == "__main__":
    main()
