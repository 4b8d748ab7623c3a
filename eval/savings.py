"""What is saved against a baseline, with a point of its accuracy to give up, and under a budget.

Name the sections to run, as in `savings.py budget`. It uses the hashed encoder.
"""

import itertools

import numpy as np
import publish
import streams

from sigmamem_jax import SigmaMem

BASELINES = (
    ("medagents", "DeepSeek-R1"),
    ("medagents", "o3-mini"),
    ("paretobandit", "gemini-2.5-pro"),
)
WARM = 300  # fully graded events


def replayed(rule, **settings):
    def run(case, baseline, seed):
        result = case.evaluate(rule, baseline=baseline, give_up=0.01, seed=seed, **settings)
        found = result.summary()
        return found["saving"]["value"], found["gain"]["value"] or 0.0

    return run


def live(case, baseline, seed, warm=WARM):
    """Return the true saving and gain after a warm start, and the summary that estimates them."""
    peers = case.stream.peers
    memory = SigmaMem(peers, baseline=baseline, give_up=0.01, seed=seed)
    memory.learn(case.stream.take(np.arange(warm)))
    table = case.stream.table(warm)
    labels = np.nan_to_num(table.labels)
    chosen = []
    for t, task in enumerate(case.stream.tasks[warm:]):
        made = memory.route(task, available=itertools.compress(peers, table.present[t]))
        chosen.append(peers.index(made.peer))
        memory.feedback(made.id, labels[t, chosen[-1]], costs=table.costs[t, chosen[-1]])
    served = np.arange(len(chosen)), chosen
    theirs = peers.index(baseline)
    saving = 1 - np.nansum(table.costs[served]) / np.nansum(table.costs[:, theirs])
    return saving, np.mean(labels[served] - labels[:, theirs]), memory.summary()


def cell(runs):
    savings, gains = 100 * np.array([run[:2] for run in runs]).T
    beyond = np.sum(gains < -1)
    return f"{savings.mean():.0f}% ({gains.mean():+.1f}; worst {gains.min():+.1f}; {beyond} beyond)"


def saving(args):
    ways = {
        "chosen": replayed("route", feedback="chosen"),
        "chosen, with `trials=0.5`": replayed("route", feedback="chosen", trials=0.5),
        "every label": replayed("route"),
        f"chosen, live, after {WARM} fully graded events": live,
        "`cascade`, chosen": replayed("cascade", feedback="chosen"),
        "`cascade`, every label": replayed("cascade"),
    }
    rows = {way: [] for way in ways}
    covered = []
    for name, baseline in BASELINES:
        cases = [streams.variant(name, order, "hashed") for order in range(args.orders)]
        for way, run in ways.items():
            if "cascade" in way and not cases[0].stream.answers:
                rows[way].append("")
                continue
            runs = [run(case, baseline, seed) for seed, case in enumerate(cases)]
            rows[way].append(cell(runs))
            covered += [covers(*one) for one in runs if run is live]
    header = ["", *(f"{name}, {baseline}" for name, baseline in BASELINES)]
    publish.table("savings", header, [[way, *cells] for way, cells in rows.items()], args)
    counts = [f"{count} of {len(covered)}" for count in np.sum(covered, axis=0)]
    publish.table("savings-covered", ["the saving", "the gain"], [counts], args)


def covers(saving, gain, summary):
    pairs = (summary["saving"], saving), (summary["gain"], gain)
    return [found["low"] <= truth <= found["high"] for found, truth in pairs]


def best_mixture(case, cost):
    """Return the top accuracy of any fixed mixture of two peers that costs no more."""
    costs = case.stream.mean_costs()
    accuracies = np.nan_to_num(case.stream.table().labels).mean(axis=0)
    pairs = itertools.product(np.flatnonzero(costs <= max(cost, costs.min())), range(len(costs)))
    return max(
        np.interp(cost, costs[[a, b]], accuracies[[a, b]]) for a, b in pairs if costs[a] <= costs[b]
    )


def budget(args):
    rows = []
    for name, amount in itertools.product(("medagents", "paretobandit"), (3e-4, 1e-3, 3e-3)):
        cases = [streams.variant(name, order, "hashed") for order in range(args.orders)]
        records = [
            case.evaluate("route", feedback="chosen", budget=amount, seed=seed).records["route"]
            for seed, case in enumerate(cases)
        ]
        accuracy = np.mean([np.nan_to_num(record.label) for record in records])
        spent = np.nanmean([record.cost for record in records])
        gap = 100 * (accuracy - best_mixture(cases[0], spent))
        figures = f"{100 * accuracy:.1f}", f"{spent / amount:.0%}", f"{gap:+.1f}"
        rows.append([f"{name}, ${amount}", *figures])
    header = ["budget", "`route`", "of the budget spent", "against the best mixture at that cost"]
    publish.table("mixtures", header, rows, args)


if __name__ == "__main__":
    publish.sections(__doc__, (saving, budget), orders=10)
