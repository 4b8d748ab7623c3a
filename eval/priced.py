"""Labels that the memory chooses, beside as many chosen at random and twice as many."""

import numpy as np
import publish
import streams

from sigmamem_jax._base import statistics

STREAMS = {"llmrouter": ["route"], "mmlu_pro": ["route", "vote"], "zeroeval": ["route", "vote"]}
SHARES = (0.02, 0.05, 0.1)


def runs(name, share, orders):
    """For each way of choosing, a summary for each order."""
    found = {}
    for order in range(orders):
        case = streams.variant(name, order, "hashed")
        ways = {
            "random": {"feedback": share},
            "priced": {"label_budget": share},
            "priced, with a horizon": {"label_budget": share, "label_horizon": len(case.stream)},
            "random, twice as many": {"feedback": 2 * share},
        }
        for way, settings in ways.items():
            summary = case.evaluate(STREAMS[name], seed=order, **settings).summary()
            found.setdefault(way, []).append(summary)
    return found


def main():
    args, rows, errors = publish.options(__doc__, orders=10), [], []
    for name, rules in STREAMS.items():
        for share in SHARES:
            found = runs(name, share, args.orders)
            for rule in rules:
                random, *others = (
                    100 * np.array([s["accuracy"][rule] for s in way]) for way in found.values()
                )
                gaps = [statistics.mean(other - random) for other in others]
                cells = [f"{gap.value:+.1f} ±{gap.high - gap.value:.1f}" for gap in gaps]
                rows.append([f"{name}, {rule}", f"{share:.0%}", f"{random.mean():.1f}", *cells])
                means = [
                    np.mean([s["calibration_error"][rule] for s in way]) for way in found.values()
                ]
                errors.append(
                    [f"{name}, {rule}", f"{share:.0%}", *(f"{mean:.3f}" for mean in means[:3])]
                )
    rows, errors = (sorted(table, key=lambda row: row[0]) for table in (rows, errors))
    publish.table("priced", ["", "labels", *found], rows, args)
    publish.table("priced calibration", ["", "labels", *list(found)[:3]], errors, args)


if __name__ == "__main__":
    main()
