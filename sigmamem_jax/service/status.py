"""The status page."""

from collections.abc import Mapping, Sequence
from typing import Any

from sigmamem_jax._base import columns
from sigmamem_jax._base.texts import money, printable
from sigmamem_jax.report.page import Cell, Grid, Page, Section, render

_MAX_ROWS = 200


def page(summary: dict[str, Any], seconds: Mapping[str, float], troubles: Sequence[str]) -> str:
    recent = summary["recent"]
    total = sum(of["routes"] for of in recent.values())
    shadowed = any(of["shadow_routes"] for of in recent.values())
    rows = []
    for name in sorted(recent, key=lambda name: -recent[name]["routes"])[:_MAX_ROWS]:
        of = recent[name]
        standing = summary["by_peer"][name]
        taken = seconds.get(printable(name))
        cells = [
            f"{of['routes']:,}",
            f"{of['routes'] / max(total, 1):.0%}",
            *[f"{of['shadow_routes']:,}"] * shadowed,
            "" if of["accuracy"] is None else f"{of['accuracy']:.1%} of {of['labels']:,}",
            "" if standing["accuracy"] is None else f"{standing['accuracy']:.1%}",
            "" if taken is None else f"{1000 * taken:,.0f} ms",
            money(of["spent"]) if of["spent"] else "",
        ]
        rows.append((name, [*map(Cell, cells)]))
    header = ["peer", "routes", "share", *["would have gone to it"] * shadowed]
    header += ["recent accuracy", "long-run accuracy", "mean latency", "spent"]
    text = (
        "Over the last 1,024 events. A peer's accuracy is on the tasks that it was given, so it is "
        "no ranking. Latency is that of the proxy's calls since the server started."
    )
    lead = (
        " ".join(columns.against_baseline(summary))
        if "gain" in summary
        else "No baseline is set, so no gain is measured."
    )
    sections = [
        Section("Peers", text, grids=[Grid(header, rows)]),
        Section(
            "Changes",
            "" if summary["changes"] else "No peer has been seen to change.",
            lines=[*map(columns.change, summary["changes"])],
        ),
    ]
    headline = f"{summary['events']:,} events, of which {summary['pending']:,} wait for feedback"
    about = " ".join(["Server status.", *columns.allowances(summary)])
    return render(Page(about, headline, [], troubles, sections, lead))


def of_briefing(summary: dict[str, Any]) -> str:
    rows = [(name, [*map(Cell, columns.of_item(of))]) for name, of in summary["items"].items()]
    grid = Grid(columns.ITEM, rows[:_MAX_ROWS], explained=True)
    waiting = columns.waiting(summary)
    sections = [
        Section("Items", "An abeyant item is too doubtful to serve.", grids=[grid]),
        Section(
            "Waiting", "" if waiting else "No check or claim waits.", lines=waiting[:_MAX_ROWS]
        ),
    ]
    headline, lead = columns.briefing(summary)
    return render(Page("Server status.", headline, [], [], sections, lead))
