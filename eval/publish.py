"""Command-line options, paired tables, and writing them into the docs."""

import argparse
import sys
from pathlib import Path

import numpy as np
import streams

DOCS = Path(__file__).parents[1] / "docs"
sys.path.append(str(DOCS))
import marked  # noqa: E402


def options(description, orders):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--orders", type=int, default=orders, help="orders or seeds to average")
    parser.add_argument("--write", action="store_true", help="put the results in the docs")
    return parser.parse_args()


def table(name, header, rows, args):
    marked.table(name, header, rows, args.write)


def figure(name, made, args):
    path = (DOCS / "images" if args.write else Path("build")) / f"{name}.png"
    path.parent.mkdir(exist_ok=True)
    made.savefig(path, dpi=110)
    print(f"Wrote {path}")


def over_orders(label, run, orders):
    """Each rule's credit, [orders, events].

    `run(case, order)` gives the credits in one order, with NaN for events that do not count.
    """
    runs = []
    for order in range(orders):
        print(f"{label}, order {order}", end="\r", file=sys.stderr)
        case = streams.variant(label, order)
        runs.append({name: case.in_file_order(c) for name, c in run(case, order).items()})
    return {name: np.array([run[name] for run in runs]) for name in runs[0]}


def paired(name, columns, args):
    """Accuracies, each with its difference from the first rule's, paired by event."""
    rules = list(dict.fromkeys(rule for column in columns.values() for rule in column))
    rows = [
        [rule, *(_cell(column, rule, rules[0]) for column in columns.values())] for rule in rules
    ]
    table(name, ["", *columns], rows, args)


def _cell(column, rule, first):
    if rule not in column:
        return ""
    accuracy = f"{100 * np.nanmean(column[rule]):.1f}"
    if rule == first:
        return accuracy
    gaps = 100 * (column[rule] - column[first])
    gaps = gaps[:, ~np.isnan(gaps).all(axis=0)]
    # Both the events and the orders are samples: a rule that explores can lose a whole run.
    means = [np.nanmean(gaps, axis=axis) for axis in (0, 1)]
    variance = sum(m.var(ddof=1) / len(m) for m in means if len(m) > 1)
    gap = round(np.nanmean(gaps), 1)
    margin = round(1.96 * variance**0.5, 1)
    text = f"{accuracy} ({gap:+.1f} ±{margin:.1f})"
    return f"**{text}**" if gap > margin else text


def sections(description, functions, orders):
    """Run the functions that the command line names, or else all of them."""
    named = [function for function in functions if function.__name__ in sys.argv]
    sys.argv = [word for word in sys.argv if word not in {one.__name__ for one in named}]
    args = options(description, orders)
    for function in named or functions:
        function(args)
