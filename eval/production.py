"""The cascade, exploring, a baseline, budgets and another router's log, with the hashed encoder.

Name the sections to run, as in `production.py cascade`. Each order of a stream has its own seed.
"""

from dataclasses import replace

import numpy as np
import publish
import streams

from sigmamem_jax import SigmaMem
from sigmamem_jax._base import statistics
from sigmamem_jax.evaluation import scoring
from sigmamem_jax.events import from_records, to_records
from sigmamem_jax.policies import registry
from sigmamem_jax.policies.registry import RULES
from sigmamem_jax.runtime.replay import replay

SHUFFLED = ("llmrouter", "mmlu_pro", "zeroeval", "medagents", "paretobandit", "swebench_agents")


def cases(name, args):
    return ((order, streams.variant(name, order, "hashed")) for order in range(args.orders))


def accuracies(case):
    return np.nan_to_num(case.stream.table().labels).mean(axis=0)


def percent(values):
    return f"{100 * np.mean(values):.1f}"


def fixed_cascade(case, calls):
    """FrugalGPT's shape: a fixed chain, learned on the first fifth, that stops when two agree."""
    table, fit = case.stream.table(), len(case.stream) // 5
    labels, groups = np.nan_to_num(table.labels), table.groups
    top = np.argsort(-labels[:fit].mean(axis=0))[:6]
    costs = np.where(np.isnan(table.costs), 1, table.costs)

    def run(a, b, c):
        agree = (groups[:, a] == groups[:, b]) & (groups[:, a] >= 0)
        spent = costs[:, a] + costs[:, b] + ~agree * costs[:, c]
        return np.where(agree, labels[:, a], labels[:, c]), 3 - agree, spent

    chains = [run(a, b, c) for a in top for b in top for c in top if a < b and c not in (a, b)]
    within = [chain for chain in chains if chain[2][:fit].mean() <= calls]
    best = (
        max(within, key=lambda chain: chain[0][:fit].mean())
        if within
        else min(chains, key=lambda chain: chain[2].mean())
    )
    return [values.mean() for values in best]


def cascade(args):
    rows = []
    for name, calls in (("mmlu_pro", 4), ("zeroeval", 3), ("medagents", None)):
        whole = streams.load(name, "hashed")
        best = accuracies(whole).argmax()
        unit = 1 if calls else whole.stream.mean_costs()[best]
        budget, found = calls or 0.55 * unit, []
        for order, case in cases(name, args):
            ways = {}, {"budget": budget}, {"budget": budget, "feedback": "chosen"}
            runs = [case.evaluate("cascade", seed=order, **way).summary() for way in ways]
            keys = "accuracy", "calls", "calls" if calls else "cost"
            found.append(
                [[r[k]["cascade"] for k in keys] for r in runs] + [fixed_cascade(case, budget)]
            )
        cells = [
            f"{100 * right:.1f} at {asked:.1f} calls"
            + f", {spent / unit:.0%} of its cost" * (not calls)
            for right, asked, spent in np.mean(found, axis=0)
        ]
        rows.append([name, percent(accuracies(whole)[best]), *cells])
    header = ["best model", "no budget", "with the budget", "only those asked are graded"]
    publish.table("cascade", ["", *header, "a fixed chain"], rows, args)


def few_labels(args):
    """Only the first so many events are graded, and the 2,300 after the first 1,000 are scored."""
    counts = 10, 30, 100, 300, 1000, 3300
    rows = []
    for name in ("mmlu_pro", "medagents"):
        found = []
        for order, case in cases(name, args):
            # The graded events come just before the scored ones, which are the same for each count.
            parts = [case.take(np.arange(max(1000 - count, 0), 3300)) for count in counts]
            found.append([after_labels(*pair, order) for pair in zip(parts, counts, strict=True)])
        for rule, column in zip(("vote", "cascade"), np.transpose(found), strict=True):
            rows.append([f"{name}, `{rule}`", *map(percent, column)])
    publish.table("few-labels", ["graded events", *counts[:-1], "all"], rows, args)


def after_labels(case, count, seed):
    blocks = replace(case.blocks(seed=seed), graded=np.arange(len(case.stream)) < count)
    running = {name: RULES[name] for name in ("vote", "cascade")}
    lineup = registry.lineup(running, registry.Options(chosen=False))
    card = scoring.Scorecard(case.stream, running)
    for block, decided in replay(lineup.rules, blocks, chosen=False):
        card.add(block.table, lineup.named(decided))
    return [np.nan_to_num(record.label[-2300:]).mean() for record in card.records().values()]


def subsets(args):
    """The vote learns from half of the events in full, and then hears a few peers at random."""
    rows = []
    for name in ("mmlu_pro", "zeroeval", "medagents"):
        case, rng, errors = streams.load(name, "hashed"), np.random.default_rng(0), []
        for size in (1, 2, 3):
            records, half = list(to_records(case.stream)), len(case.stream) // 2
            for record in records[half:]:
                kept = rng.permutation(list(record["peers"]))[:size]
                record["peers"] = {peer: record["peers"][peer] for peer in kept}
            found = replace(case, stream=from_records(records)).evaluate("vote").records["vote"]
            sums = statistics.calibration_sums(found.confidence[half:], found.label[half:])
            errors.append(f"{statistics.calibration_error(sums):.3f}")
        rows.append([name, *errors])
    publish.table("subsets", ["", "one answer", "two", "three"], rows, args)


def exploring(args):
    columns = []
    for name in SHUFFLED:
        case = streams.load(name, "hashed")
        runs = [
            case.evaluate("route", feedback="chosen", seed=s).summary() for s in range(args.orders)
        ]
        error = np.mean([run["calibration_error"]["route"] for run in runs])
        columns.append(
            [
                percent([run["accuracy"]["route"] for run in runs]),
                percent(accuracies(case).max()),
                f"{error:.3f}",
            ]
        )
    names = "`route`", "the best model, in hindsight", "calibration error"
    publish.table("exploring", ["", *SHUFFLED], list(zip(names, *columns, strict=True)), args)


def baseline(args):
    rows = []
    for name in (*SHUFFLED, "demo"):
        whole, cells = streams.load(name, "hashed"), []
        ranked = np.argsort(-accuracies(whole))
        for peer, graded in ((ranked[0], 1), (ranked[0], 0.05), (ranked[len(ranked) // 2], 1)):
            settings = {
                "baseline": whole.stream.peers[peer],
                "graded": graded,
                "feedback": "chosen",
            }
            gains = (
                np.array(
                    [
                        case.evaluate("route", seed=order, **settings).accuracy["route"]
                        for order, case in cases(name, args)
                    ]
                )
                - accuracies(whole)[peer]
            )
            cells.append(f"{100 * gains.mean():+.1f} (worst {100 * gains.min():+.1f})")
        rows.append([name, *cells])
    header = ["", "the best peer", "the same, 5% graded", "the median peer"]
    publish.table("baseline", header, rows, args)


def budgets(args):
    case, test, rows = streams.load("paretobandit", "hashed"), slice(1785, None), []
    table = case.stream.table()
    for budget, published in ((0.000235, 85.9), (0.000664, 89.8), (0.001878, 91.7)):
        runs = [
            case.evaluate("route", feedback="chosen", budget=budget, seed=seed).records["route"]
            for seed in range(args.orders)
        ]
        afforded = table.labels[test].mean(axis=0)[table.costs[test].mean(axis=0) <= budget].max()
        spent = np.mean([run.cost[test] for run in runs]) / budget
        rows.append(
            [
                f"${budget}",
                percent([run.label[test] for run in runs]),
                f"{spent:.0%}",
                published,
                percent(afforded),
            ]
        )
    header = [
        "budget",
        "`route`",
        "of the budget spent",
        "ParetoBandit, published",
        "the best model within it",
    ]
    publish.table("budgets", header, rows, args)


def hidden(case, seed, explores=0.2):
    """The log of a router that sends the harder half of the domains to the strongest model."""
    stream, rng = case.stream, np.random.default_rng([1, seed])
    labels, domains = np.nan_to_num(stream.table().labels), np.array(stream.domains)
    ease = {domain: labels[domains == domain].mean() for domain in set(domains)}
    ranked, peers = np.argsort(-labels.mean(axis=0)), len(stream.peers)
    hard = np.array([ease[domain] for domain in domains]) < np.median(list(ease.values()))
    usual = np.where(hard, ranked[0], ranked[peers // 2])
    asked = np.where(rng.random(len(usual)) < explores, rng.integers(peers, size=len(usual)), usual)
    chances = explores / peers + (1 - explores) * (asked == usual)
    records = [
        {"task": task, "peers": {stream.peers[p]: {"correct": float(row[p]), "propensity": chance}}}
        for task, row, p, chance in zip(stream.tasks, labels, asked, chances, strict=True)
    ]
    return replace(case, stream=from_records(records)), labels


def logs(args):
    rows = []
    for name in ("llmrouter", "zeroeval", "medagents", "mmlu_pro"):
        covered = {"route": [], "peers": []}
        for seed in range(5 * args.orders):
            log, labels = hidden(streams.variant(name, seed, "hashed").take(np.arange(2816)), seed)
            result = log.evaluate("route")
            found, chosen = result.summary()["off_policy"], result.records["route"].choice
            truths = labels.mean(axis=0), [labels[np.arange(len(chosen)), chosen].mean()]
            estimates = found["peers"].values(), [found["route"]]
            for key, *pair in zip(("peers", "route"), estimates, truths, strict=True):
                covered[key] += [
                    np.nan if one["value"] is None else one["low"] <= truth <= one["high"]
                    for one, truth in zip(*pair, strict=True)
                ]
        cells = (
            f"{np.nanmean(c):.0%} ({np.isnan(c).mean():.0%} unknown)"
            for c in map(np.float64, covered.values())
        )
        rows.append([name, *cells])
    publish.table("coverage", ["", "`route`", "single peers"], rows, args)


def learning(args):
    found = []
    for order, case in cases("llmrouter", args):
        log, labels = hidden(case, order)
        memory, best = SigmaMem(seed=order), labels[:4000].mean(axis=0).argmax()
        memory.learn(first := log.stream.take(np.arange(4000)))
        standing, earned = list(memory.standings().values())[best].accuracy, []
        for task, row in zip(case.stream.tasks[4000:], labels[4000:], strict=True):
            made = memory.route(task)
            earned.append(row[memory.peers.index(made.peer)])
            memory.feedback(made.id, earned[-1])
        rest = np.mean(earned), labels[4000:, best].mean(), log.stream.entries.label[4000:].mean()
        raw = np.nanmean(first.table().labels[:, best])
        found.append([*rest, labels[:4000, best].mean(), standing, raw])
    names = (
        "`route` on the rest",
        "the best model on the rest",
        "the logging router on the rest",
        "the best model's true accuracy on the log's tasks",
        "its standing",
        "the mean of its logged labels",
    )
    publish.table(
        "learning",
        ["", "accuracy"],
        list(zip(names, map(percent, np.transpose(found)), strict=True)),
        args,
    )


if __name__ == "__main__":
    parts = cascade, few_labels, subsets, exploring, baseline, budgets, logs, learning
    publish.sections(__doc__, parts, orders=10)
