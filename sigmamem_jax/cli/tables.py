"""An evaluation's summary as tables for the terminal."""

from collections import defaultdict
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.table import Table

from sigmamem_jax._base import columns
from sigmamem_jax._base.texts import joined, money, printable

if TYPE_CHECKING:
    from sigmamem_jax.policies.registry import Entries

_MAX_DOMAINS = 40
_GROUPS = {"routing": ("route", "hindsight"), "voting": ("vote",), "judging": ("judge",)}
_ORDER = ("route", "vote", "judge", "hindsight")


def print_summary(out: Console, summary: dict[str, Any], rules: "Entries") -> None:
    from sigmamem_jax.policies import registry

    size = f"{summary['events']:,} events, {summary['peers']:,} peer" + "s" * (
        summary["peers"] != 1
    )
    out.print(printable(summary["headline"]), style="bold", soft_wrap=True)
    reasons = defaultdict(list)
    for title, name in registry.titles(rules).items():
        reasons[summary["comparison"][name]["reason"]].append(title)
    for reason, titles in reasons.items():
        out.print(printable(f"For {joined(titles)}: {reason}"), soft_wrap=True)
    if "cost_to_match" in summary:
        out.print(printable(summary["cost_to_match"]), soft_wrap=True)
    for line in columns.against_baseline(summary):
        out.print(printable(line), soft_wrap=True)
    out.print(f"\n{size}. Accuracy in percent and differences in points, with 95% intervals.\n")
    order = sorted(rules, key=lambda name: _ORDER.index(rules[name].kind))
    leading = [name for name in rules if rules[name].builtin in registry.LEADING]
    out.print(of_rules(summary, order, leading))
    for title, kinds in _GROUPS.items():
        shown = [name for name in order if rules[name].kind in kinds]
        if shown and len(summary.get("by_domain", ())) > 1:
            out.print()
            out.print(_by_domain(title, summary["by_domain"], shown))
    for name, key in (("route", "cost_curve"), ("cascade", "cascade_curve")):
        if key in summary:
            out.print()
            out.print(_cost_curve(name, summary[key]))
    if "off_policy" in summary:
        out.print()
        out.print(_of_peers(summary))
    lines = _remarks(summary)
    if lines:
        out.print()
    for line in lines:
        out.print(printable(line), soft_wrap=True)


def table(first: str, *others: str) -> Table:
    """A plain table: text in the first column, and figures in the rest."""
    made = Table(box=None, pad_edge=False, collapse_padding=True, header_style="bold")
    made.add_column(first, overflow="fold")
    for header in others:
        made.add_column(header, justify="right", no_wrap=True)
    return made


def of_rules(summary: dict[str, Any], order: list[str], bold: list[str]) -> Table:
    shown = columns.of_summary(summary)
    made = table("rule", *(f"  {printable(header)}" for header in shown))
    for name in order:
        cells = (f"  {of.get(name, '')}" for of in shown.values())
        made.add_row(name, *cells, style="bold" if name in bold else None)
    return made


def _by_domain(title: str, domains: dict[str, Any], rules: list[str]) -> Table:
    made = table(title, "events", *rules)
    largest = sorted(domains, key=lambda domain: -domains[domain]["events"])[:_MAX_DOMAINS]
    for domain in sorted(largest):
        part = domains[domain]
        margins = {rule: 50 * (of["high"] - of["low"]) for rule, of in part["interval"].items()}
        cells = [f"{100 * part['accuracy'][rule]:.1f} ±{margins[rule]:.1f}" for rule in rules]
        made.add_row(printable(domain), f"{part['events']:,}", *cells)
    return made


def _of_peers(summary: dict[str, Any]) -> Table:
    first, *others = columns.PEER_HEADERS
    made = table(first, *(f"  {header}" for header in others))
    made.add_column()
    for name, (*figures, reason) in list(columns.of_peers(summary).items())[:_MAX_DOMAINS]:
        made.add_row(printable(name), *figures, reason)
    return made


def _cost_curve(name: str, points: list[dict[str, float]]) -> Table:
    made = table(f"{name} at a budget of", "  cost a task", "  accuracy")
    for point in points:
        made.add_row(money(point["budget"]), money(point["cost"]), f"{100 * point['accuracy']:.1f}")
    return made


def _remarks(summary: dict[str, Any]) -> list[str]:
    lines = []
    best = summary.get("best_fixed")
    if best:
        lines.append(f"best_fixed is {best['peer']}, chosen in hindsight.")
    errors = summary.get("calibration_error")
    if errors:
        listed = ", ".join(f"{name.replace('_', ' ')} {e:.3f}" for name, e in errors.items())
        lines.append(f"Calibration error: {listed}.")
    for share in list(summary.get("graded", {}).values())[:1]:
        lines.append(f"The rules learned from {share:.1%} of the events, picked at random.")
    for name, part in summary.get("abstention", {}).items():
        right = part["accuracy_when_decided"]
        then = "" if right is None else f", and was right on {right:.1%} of those"
        lines.append(
            f"{name} decided {part['coverage']:.1%} of events{then}. The rest count as wrong above."
        )
    if len(summary.get("by_domain", ())) > _MAX_DOMAINS:
        lines.append(f"The {_MAX_DOMAINS} largest domains are shown; --json has them all.")
    return lines + list(summary.get("notes", ()))
