"""An evaluation's summary as tables for the terminal."""

from collections import defaultdict
from typing import Any

from rich.console import Console
from rich.table import Table

from sigmamem_jax._base.texts import margin, money, printable
from sigmamem_jax.rule_names import HINDSIGHT, JUDGED, LEARNED, is_route, titled

_MAX_DOMAINS = 40
_ROUTES = tuple(filter(is_route, LEARNED))
_VOTES = tuple(name for name in LEARNED if not is_route(name))


def print_summary(out: Console, summary: dict[str, Any]) -> None:
    size = f"{summary['events']:,} events, {summary['peers']:,} peers"
    out.print(printable(summary["headline"]), style="bold", soft_wrap=True)
    reasons = defaultdict(list)
    for title, name in titled(summary.get("verdict", ())).items():
        reasons[summary["comparison"][name]["reason"]].append(title)
    for reason, titles in reasons.items():
        out.print(printable(f"For {' and '.join(titles)}: {reason}"), soft_wrap=True)
    if "cost_to_match" in summary:
        out.print(printable(summary["cost_to_match"]), soft_wrap=True)
    out.print(f"\n{size}. Accuracy in percent, with 95% intervals.\n")
    out.print(_overall(summary))
    for title, rules in (("routing", _ROUTES + HINDSIGHT), ("voting", _VOTES), ("judging", JUDGED)):
        shown = [rule for rule in rules if rule in summary["accuracy"]]
        if shown and len(summary.get("by_domain", ())) > 1:
            out.print()
            out.print(_by_domain(title, summary["by_domain"], shown))
    if "cost_curve" in summary:
        out.print()
        out.print(_cost_curve(summary["cost_curve"]))
    if lines := _remarks(summary):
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


def _overall(summary: dict[str, Any]) -> Table:
    versus, costs = summary.get("comparison"), summary.get("cost")
    headers = (
        ["accuracy", "interval"]
        + ["against the best peer", "verdict"] * bool(versus)
        + ["cost a task"] * bool(costs)
    )
    made = table("rule", *(f"  {header}" for header in headers))
    order = (*_ROUTES, *_VOTES, *JUDGED, *HINDSIGHT)
    for name in sorted(summary["accuracy"], key=order.index):
        low, high = summary["interval"][name].values()
        row = [
            name,
            f"{100 * summary['accuracy'][name]:.1f}",
            f"  {100 * low:.1f} to {100 * high:.1f}",
        ]
        if versus:
            row += [margin(versus.get(name, {})), summary["verdict"].get(name, "")]
        if costs:
            row.append(money(costs[name]) if name in costs else "")
        made.add_row(*row, style="bold" if name in ("route", "vote") else None)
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


def _cost_curve(points: list[dict[str, float]]) -> Table:
    made = table("route at a budget of", "  cost a task", "  accuracy")
    for point in points:
        made.add_row(money(point["budget"]), money(point["cost"]), f"{100 * point['accuracy']:.1f}")
    return made


def _remarks(summary: dict[str, Any]) -> list[str]:
    lines = []
    if best := summary.get("best_fixed"):
        lines.append(f"best_fixed is {best['peer']}, chosen in hindsight.")
    if errors := summary.get("calibration_error"):
        listed = ", ".join(f"{name.replace('_', ' ')} {e:.3f}" for name, e in errors.items())
        lines.append(f"Calibration error: {listed}.")
    for share in list(summary.get("graded", {}).values())[:1]:
        lines.append(f"The memory had {share:.1%} of events graded. Other rules got theirs by lot.")
    for name, part in summary.get("abstention", {}).items():
        right = part["accuracy_when_decided"]
        then = "" if right is None else f", and was right on {right:.1%} of those"
        lines.append(
            f"{name} decided {part['coverage']:.1%} of events{then}. The rest count as wrong above."
        )
    if len(summary.get("by_domain", ())) > _MAX_DOMAINS:
        lines.append(f"The {_MAX_DOMAINS} largest domains are shown; --json has them all.")
    return lines + list(summary.get("notes", ()))
