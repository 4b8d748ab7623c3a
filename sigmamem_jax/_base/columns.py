"""The table of rules, from a summary: the terminal and the page show the same columns."""

from collections.abc import Mapping
from typing import Any

from sigmamem_jax._base.texts import margin, money, points, shortened

Columns = dict[str, dict[str, str]]  # from a header to each rule's cell

PEER_HEADERS = ("always asking", "accuracy", "95% interval", "effective events")

_BUDGET_STATES = {
    "kept": "saved",
    "repaying": "overspent, which routes now repay",
    "overridden": "overspent. The baseline costs more and comes first, so that is not being repaid",
    "unmet": "overspent. That is not being repaid, since even the cheapest routes cost more",
}


def of_summary(found: Mapping[str, Any]) -> Columns:
    """Of an evaluation's, or of one of a simulation's `results`. Empty columns are left out."""
    versus = found.get("versus_first", {"rule": "", "differences": {}})

    def column(values: Mapping[str, Any], shown: Any) -> dict[str, str]:
        return {name: shown(value) for name, value in values.items()}

    columns = {
        "accuracy": column(found["accuracy"], _percent),
        "95% interval": column(found.get("interval", {}), _interval),
        f"against {versus['rule']}": column(versus["differences"], margin),
        "against the best peer": column(found.get("comparison", {}), margin),
        "verdict": found.get("verdict", {}),
        "cost a task": column(found.get("cost", {}), money),
        "calls a task": column(found.get("calls", {}), "{:.2f}".format),
        "regret": column(found.get("regret", {}), "{:,.0f}".format),
        "shortfall": column(found.get("shortfall", {}), "{:,.0f}".format),
        "events to recover": column(found.get("recovery", {}), _times),
    }
    columns |= {name: column(of, "{:.4g}".format) for name, of in found.get("metrics", {}).items()}
    return {header: cells for header, cells in columns.items() if cells}


def of_peers(found: Mapping[str, Any]) -> dict[str, list[str]]:
    """What always asking each peer would have scored on a log with propensities, best first."""
    estimates = sorted(
        found["off_policy"]["peers"].items(), key=lambda one: -(one[1]["value"] or 0)
    )
    return {
        name: [
            _percent(of["value"]),
            "" if of["value"] is None else _interval(of),
            f"{of['effective_events']:,.0f}",
            of.get("reason", ""),
        ]
        for name, of in estimates
    }


def against_baseline(found: Mapping[str, Any]) -> list[str]:
    """A sentence on any saving and one on the gain, from a memory's or an evaluation's summary."""
    if "gain" not in found:
        return []
    baseline = shortened(found["gain"].get("baseline") or found["settings"]["baseline"], 60)
    gain = _gain(found["gain"], baseline)
    if found.get("saving", {}).get("value") is None:
        return [gain]
    return [_saving(found["saving"], baseline), gain]


def _saving(found: Mapping[str, Any], baseline: str) -> str:
    side = "less" if found["value"] >= 0 else "more"
    return (
        f"Routing spent {money(found['spent'])}, where the baseline, {baseline}, would have cost "
        f"{money(found['baseline_cost'])}. That is {abs(found['value']):.1%} {side}. The 95% "
        f"interval of the saving runs from {points(found['low'])}% to {points(found['high'])}%."
    )


def _gain(found: Mapping[str, Any], baseline: str) -> str:
    lead = f"Against the baseline, {baseline}, "
    if found["value"] is None:
        return (
            f"{lead}the gain is unknown. It needs 30 graded routes, of which some went to another "
            f"peer. So far {found['graded']:,} are graded."
        )
    return (
        f"{lead}routing stands at {points(found['value'])} points on {found['graded']:,} graded "
        f"events. The 95% interval runs from {points(found['low'])} to {points(found['high'])}."
    )


def change(found: Mapping[str, Any]) -> str:
    """A sentence, from one of a memory's `changes`."""
    return (
        f"{shortened(found['peer'], 60)} {'fell' if found['after'] < found['before'] else 'rose'} "
        f"from {found['before']:.0%} to {found['after']:.0%} right, as noticed at event "
        f"{found['event']:,}."
    )


def allowances(found: Mapping[str, Any]) -> list[str]:
    """A sentence on a memory's budget, if it has one."""
    settings = found["settings"]
    if settings["budget"] is not None:
        lead = f"Its budget is {money(settings['budget'])} a task, with"
        return [f"{lead} {money(abs(found['balance']))} {_BUDGET_STATES[found['budget_state']]}."]
    if settings["give_up"] is None:
        return []
    source = "the baseline" if settings["baseline"] else "each task's likeliest peer"
    allowed = f"{100 * settings['give_up']:g}"
    unit = "point" if allowed == "1" else "points"
    return [f"For the sake of cost, it may fall {allowed} {unit} below {source}."]


def specialty(found: Mapping[str, Any]) -> str:
    side = "above" if found["gain"] > 0 else "below"
    return (
        f"{100 * abs(found['gain']):.0f} points {side} expected, at {found['accuracy']:.0%} right "
        f"on {found['labels']:,} tasks like these"
    )


def additions(found: Mapping[str, Any]) -> tuple[list[str], list[list[str]]]:
    """A header, and a row for each peer to keep, with what it adds to those above it."""
    is_priced = None not in found["costs"]
    rows = []
    for n, name in enumerate(found["peers"]):
        accuracy = found["accuracies"][n]
        gain = points(accuracy - found["accuracies"][n - 1]) if n else ""
        cost = [money(found["costs"][n])] if is_priced else []
        rows.append([shortened(name, 60), f"{accuracy:.1%}", gain, *cost])
    return ["adding", "accuracy together", "gain in points", *["cost a task"] * is_priced], rows


def spectra(found: Mapping[str, Any]) -> list[str]:
    """A sentence for each rule of a simulation whose matrices were kept."""
    return [
        f"In the matrices of {name}, the median peer's largest eigenvalue is "
        f"{of['median_largest']:.3g}. The noise floor is {of['noise_floor']:.3g}, and "
        f"{of['peers_clear_of_noise']:.0%} of the peers have one of over twice that."
        for name, of in found.get("spectrum", {}).items()
    ]


def _percent(value: float | None) -> str:
    return "unknown" if value is None else f"{value:.1%}"


def _interval(bounds: Mapping[str, float]) -> str:
    return f"{100 * bounds['low']:.1f} to {100 * bounds['high']:.1f}"


def _times(times: list[int | None]) -> str:
    return ", ".join("never" if t is None else f"{t:,}" for t in times)


ITEM = ("item", "state", "stale", "version", "text")


def of_item(status: Mapping[str, Any]) -> list[str]:
    return [
        status["state"],
        f"{status['stale']:.0%}",
        str(status["version"]),
        shortened(status["text"], 200),
    ]


def briefing(summary: Mapping[str, Any]) -> tuple[str, str]:
    served = f"{summary['in_service']:,} of {len(summary['items']):,} items are in service"
    spent = f"Steps: {summary['steps']:,}. Spent on checks in the last 100: {summary['spent']:g}"
    limit = "with no budget" if summary["budget"] is None else f"of {summary['budget']:g}"
    return served, f"{spent}, {limit}."


def waiting(summary: Mapping[str, Any]) -> list[str]:
    checks = [f"Check {c['number']}: {c['grade']} {c['item']}." for c in summary["pending"]]
    return checks + [
        f"Unconfirmed: {name} is {shortened(text, 200)!r}, says {', '.join(sources)}."
        for name, texts in summary["unconfirmed"].items()
        for text, sources in texts.items()
    ]
