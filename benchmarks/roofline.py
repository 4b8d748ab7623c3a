"""Replay's rate against the machine's two limits."""

import numpy as np
from matplotlib.figure import Figure


def draw(results):
    peak = np.median([size["product_gflops"] for size in results])
    bandwidth = np.median([size["copy_gigabytes_per_second"] for size in results])
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axes = figure.subplots(subplot_kw={"xscale": "log", "yscale": "log"})
    intensities = np.geomspace(3, 2000, 200)
    axes.plot(intensities, np.minimum(peak, bandwidth * intensities), color="0.3")
    axes.annotate(
        f"matrix products, {peak:.0f} GFLOP/s; copies, {bandwidth:.0f} GB/s",
        (2000, peak),
        (0, 6),
        textcoords="offset points",
        ha="right",
    )
    for i, rank in enumerate(sorted({size["rank"] for size in results})):
        sizes = [size for size in results if size["rank"] == rank]
        points = [(s["flops_per_byte"], s["share_of_product_rate"] * peak) for s in sizes]
        axes.plot(*zip(*points, strict=True), "o", color=f"C{i}", label=f"rank {rank}")
        for n, (size, point) in enumerate(zip(sizes, points, strict=True)):
            shift, side = ((7, -3), "left") if n % 2 else ((-7, -3), "right")
            text = f"{size['peers']:,} peers"
            axes.annotate(text, point, shift, textcoords="offset points", ha=side, fontsize=8)
    axes.set(xlabel="flops for each byte of input and output", ylabel="GFLOP/s")
    axes.set_ylim(top=1.6 * peak)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    return figure
