"""`sigmamem demo`."""

import json
from collections import Counter, defaultdict
from pathlib import Path
from typing import Annotated

from rich.table import Table
from typer import Option

from sigmamem_jax.cli import arguments, process, tables, terminal
from sigmamem_jax.cli.options import AsJson


def demo(
    out: Annotated[
        Path | None, Option(metavar="OUT.jsonl", help="Also write the events, to try evaluate on.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Replay a small bundled stream of real models' answers. Needs no network."""
    arguments.check_outputs([out], [])
    process.prepare()
    process.compile_quickly()
    from sigmamem_jax import evaluation, events

    stream = events.demo_stream()
    if out:
        events.write_events(stream, out)
    with terminal.progress() as progress:
        result = evaluation.evaluate(stream, rules="all,cascade", progress=progress)
    summary = result.summary()
    if as_json:
        print(json.dumps(summary))
        return
    console = terminal.console()
    console.print(
        "Four small open models answered generated tasks, and a program graded them. The memory "
        "starts empty, reads each task's text, and learns whom to ask. Costs are in GFLOPs.\n"
    )
    tables.print_summary(console, summary, result.rules)
    accuracy = summary["accuracy"]
    cost = summary["cost"]
    console.print(
        f"\nThe cascade asked {summary['calls']['cascade']:.1f} of the 4 models a task. It scored "
        f"{accuracy['cascade']:.1%} against the vote's {accuracy['vote']:.1%}, and saved "
        f"{1 - cost['cascade'] / cost['vote']:.0%} of the vote's cost."
    )
    console.print()
    console.print(_favourites(stream.domains, result.choices("route")))
    console.print("\nNext: sigmamem demo --out demo.jsonl, then sigmamem evaluate demo.jsonl")


def _favourites(domains: list[str | None], routes: list[str | None]) -> Table:
    asked: dict[str, Counter[str | None]] = defaultdict(Counter)
    for domain, peer in zip(domains, routes, strict=True):
        asked[str(domain)][peer] += 1
    table = tables.table("never told the domain", "  route mostly asked", "  share")
    for domain, counts in sorted(asked.items()):
        [(peer, count)] = counts.most_common(1)
        table.add_row(domain, peer, f"{count / counts.total():.0%}")
    return table
