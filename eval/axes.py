"""The paper's axes on real streams: CF@r, sparse feedback, growing pools and unseen domains."""

from dataclasses import replace

import numpy as np
import publish
import streams
from matplotlib.figure import Figure

from sigmamem_jax import events

NAMES = ["llmrouter", "mmlu_pro"]
RULES = "route,paper_route,beta,best_fixed"
RATIOS, SHARES = [0, 0.5, 0.7, 0.9], [0.05, 0.1, 0.25, 0.5, 1.0]


def counterfactual(name, ratio, orders):
    """The seed decides which events are kept."""
    case, credits = streams.load(name), {}
    row = {event: t for t, event in enumerate(case.stream.ids)}
    for seed in range(orders):
        stream = events.counterfactual(case.stream, ratio, seed)
        source = np.array([row[event] for event in stream.ids])
        for rule, credit in (
            streams.Case(stream, case.vectors[source], source).credits(RULES).items()
        ):
            credits.setdefault(rule, np.full((orders, len(row)), np.nan))[seed, source] = credit
    return credits


def sparse(name, share, orders):
    return publish.over_orders(
        name, lambda case, s: case.credits(RULES, feedback=share, seed=s), orders
    )


def growing(case, _):
    """The weakest third of the pool starts; the next joins after a third, the best after two."""
    stream, event = case.stream, case.stream.event_of_entries()
    place = np.argsort(np.argsort(np.nanmean(stream.table().labels, axis=0)))
    there = (3 * place // len(place))[stream.entries.peer] <= 3 * event // len(stream)
    grown = replace(
        stream,
        offsets=np.append(0, np.cumsum(np.bincount(event[there], minlength=len(stream)))),
        entries=stream.entries._make(column[there] for column in stream.entries),
    )
    found = replace(case, stream=grown).credits("route,paper_route,beta")
    found["route, had all been there from the start"] = case.credits("route")["route"]
    return {
        rule: np.where(3 * np.arange(len(stream)) >= 2 * len(stream), c, np.nan)
        for rule, c in found.items()
    }


def unseen(case, _):
    """Every third domain is held back until the other domains' events are over."""
    held = np.isin(case.stream.domains, sorted(set(case.stream.domains))[::3])
    order = np.argsort(held, kind="stable")
    found = {rule: c[np.argsort(order)] for rule, c in case.take(order).credits(RULES).items()}
    found["route, had they been mixed in"] = case.credits("route")["route"]
    return {rule: np.where(held, credit, np.nan) for rule, credit in found.items()}


def plot(by_ratio, by_share):
    figure = Figure((9, 6), layout="constrained")
    for row, name in zip(figure.subplots(2, 2), NAMES, strict=True):
        panels = [
            (by_ratio[name], RATIOS, "tasks on which the best peer is made wrong, %"),
            (by_share[name], SHARES, "events graded, %"),
        ]
        for axes, (columns, xs, label) in zip(row, panels, strict=True):
            for rule in RULES.split(","):
                ys = [100 * np.nanmean(column[rule]) for column in columns.values()]
                axes.plot(100 * np.array(xs), ys, "o-", label=rule)
            axes.set(title=name, xlabel=label, ylabel="accuracy, %", xticks=100 * np.array(xs))
            axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return figure


def main():
    args = publish.options(__doc__, orders=3)
    by_ratio, by_share = {}, {}
    for name in NAMES:
        by_ratio[name] = {f"CF@{100 * r:.0f}": counterfactual(name, r, args.orders) for r in RATIOS}
        by_share[name] = {f"{s:.0%}": sparse(name, s, args.orders) for s in SHARES}
        publish.paired(f"cf-{name}", by_ratio[name], args)
        publish.paired(f"sparse-{name}", by_share[name], args)
    publish.figure("axes", plot(by_ratio, by_share), args)
    for run in (growing, unseen):
        columns = {name: publish.over_orders(name, run, args.orders) for name in NAMES}
        publish.paired(run.__name__, columns, args)


if __name__ == "__main__":
    main()
