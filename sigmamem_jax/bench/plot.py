"""Each part's throughput against the number of peers, with a line for each rank."""

import math
from collections import defaultdict
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

_PANELS_A_ROW = 3


def plot(run: dict[str, Any]) -> Figure:
    """A bar runs from the slowest round to the fastest."""
    parts: dict[str, dict[tuple[int, int], list[Any]]] = defaultdict(lambda: defaultdict(list))
    for result in sorted(run["results"], key=lambda result: (result["rank"], result["peers"])):
        parts[result["name"]][result["rank"], result["events"]].append(result)
    columns = min(len(parts), _PANELS_A_ROW)
    rows = math.ceil(len(parts) / columns)
    figure = Figure(figsize=(max(4.4 * columns, 6), 3.6 * rows), layout="constrained")
    figure.suptitle("{kind}, {backend}, jax {jax}".format(**run["device"]))
    for place, (name, lines) in enumerate(parts.items(), 1):
        axes = figure.add_subplot(rows, columns, place, xscale="log", yscale="log")
        for (rank, events), results in lines.items():
            rates = np.array([result["rate"] for result in results])
            ends = np.array([[min(result["rates"]), max(result["rates"])] for result in results])
            peers = [result["peers"] for result in results]
            label = f"rank {rank}, {events:,} events"
            axes.errorbar(peers, rates, np.abs(ends.T - rates), marker="o", capsize=3, label=label)
        sizes = sorted({result["peers"] for results in lines.values() for result in results})
        axes.set(title=name, xlabel="peers", ylabel=results[0]["unit"])
        axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.yaxis.set_major_formatter(EngFormatter())
        axes.yaxis.set_minor_locator(LogLocator(subs=(2, 5)))
        axes.yaxis.set_minor_formatter(EngFormatter())
        axes.grid(alpha=0.3)
        axes.legend(fontsize="small")
    return figure
