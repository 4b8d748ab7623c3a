"""Command-line options, paired tables, and writing them into the docs."""

import argparse
import re
import sys
from pathlib import Path

import numpy as np
import streams

from sigmamem_jax.evaluation import metrics

DOCS = Path(__file__).parents[1] / "docs"


def options(description, orders):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--orders", type=int, default=orders, help="orders or seeds to average")
    parser.add_argument("--write", action="store_true", help="put the results in the docs")
    return parser.parse_args()


def table(name, header, rows, args):
    """Print it, and with --write put it between its markers in the docs."""
    lines = [header, ["---"] * len(header), *rows]
    text = "".join("| " + " | ".join(map(str, line)) + " |\n" for line in lines)
    print(text, flush=True)
    if args.write:
        marked = re.compile(rf"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)
        [page] = [page for page in DOCS.glob("*.md") if marked.search(page.read_text("utf-8"))]
        page.write_text(marked.sub(lambda m: m[1] + text + m[2], page.read_text("utf-8")), "utf-8")


def figure(name, made, args):
    path = (DOCS / "images" if args.write else Path("build")) / f"{name}.png"
    path.parent.mkdir(exist_ok=True)
    made.savefig(path, dpi=110)
    print(f"Wrote {path}")


def over_orders(label, run, orders):
    """Each rule's credit on each event, averaged over the orders.

    `run(case, order)` gives the credits in one order, with NaN for events that do not count.
    """
    runs = []
    for order in range(orders):
        print(f"{label}, order {order}", end="\r", file=sys.stderr)
        case = streams.variant(label, order)
        runs.append({name: case.in_file_order(c) for name, c in run(case, order).items()})
    stacks = {name: np.array([run[name] for run in runs]) for name in runs[0]}
    return {name: np.nanmean(s[:, ~np.isnan(s).all(axis=0)], axis=0) for name, s in stacks.items()}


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
    accuracy = f"{100 * column[rule].mean():.1f}"
    if rule == first:
        return accuracy
    gap = metrics.difference(column[rule], column[first])
    text = f"{accuracy} ({100 * gap.value:+.1f} ±{50 * (gap.high - gap.low):.1f})"
    return f"**{text}**" if gap.value > 0 else text
