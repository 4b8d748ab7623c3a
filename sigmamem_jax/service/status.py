"""The status page. Its counts come from the decision log, so they outlast a restart."""

import datetime
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sigmamem_jax._base import columns
from sigmamem_jax._base.texts import money, shortened
from sigmamem_jax.report import baseline
from sigmamem_jax.report.page import Answer, Bars, Cell, Grid, Page, Section, render
from sigmamem_jax.storage.decision_log import DecisionLog, Totals

REFRESH_SECONDS = 15

_DAY = 86_400
_MINUTE = 60
_MAX_ROWS = 200
_MAX_BARS = 60
_BAR_MINUTES = (1, 2, 5, 10, 30)
_STUCK = ("overridden", "unmet")


@dataclass(frozen=True)
class Serving:
    """What the server knows, beyond its store."""

    now: float
    mode: str  # a sentence
    troubles: Sequence[tuple[float | None, str]]  # each with the time at which it began


@dataclass
class _Count:
    served: int = 0
    labels: int = 0
    right: float = 0
    failures: int = 0
    cost: float = 0
    timed: int = 0
    seconds: float = 0

    def add(self, totals: Totals) -> None:
        self.served += totals.served
        self.labels += totals.served_labels
        self.right += totals.served_right
        self.failures += totals.failures
        self.cost += totals.cost
        self.timed += totals.timed
        self.seconds += totals.seconds

    @property
    def accuracy(self) -> float | None:
        return self.right / self.labels if self.labels else None


def of_memory(summary: dict[str, Any], log: DecisionLog, serving: Serving) -> str:
    start = (serving.now - _DAY) // _MINUTE * _MINUTE + _MINUTE
    totals, overheads = log.totals(start, _MINUTE)
    whole = _Count(cost=sum(overheads.values()))
    for one in totals:
        whole.add(one)
    # A change is dated by the decision before the period's end, at which it was noticed.
    moments = log.times(change["event"] - 1 for change in summary["changes"])
    changes = [(moments.get(change["event"] - 1), change) for change in summary["changes"]]
    alarms = [
        *serving.troubles,
        *((at, columns.change(c)) for at, c in changes if _is_alarm(c, at, start)),
    ]
    if summary.get("budget_state") in _STUCK:
        alarms.append((None, columns.allowances(summary)[0]))
    sections = [
        _over_time(totals, overheads, start, serving.now),
        _peers(summary, totals),
        Section(
            "Changes",
            "Each peer's latest." if changes else "No peer has been seen to change.",
            lines=[
                _dated(at, columns.change(change)) + " That has ended." * change["ended"]
                for at, change in changes[:_MAX_ROWS]
            ],
        ),
    ]
    headline = (
        f"In the last 24 hours: {whole.served:,} served, {whole.labels:,} graded, "
        f"{whole.failures:,} failed calls, {money(whole.cost)} spent"
    )
    lead = [
        serving.mode,
        *columns.allowances(summary),
        f"{summary['pending']:,} wait for feedback.",
    ]
    if "gain" in summary:
        lead.append(
            "The saving and the gain count the routes that the baseline could have taken, since "
            "it was set."
        )
    if "judge" in summary:
        lead.append(
            f"The judge agreed with {summary['judge']['agreement']:.0%} of the "
            f"{summary['judge']['compared']:,} labels that a person also gave."
        )
    page = Page(
        about=_about(serving.now),
        headline=headline,
        answers=_against_baseline(summary),
        cautions=[_dated(*alarm) for alarm in alarms],
        sections=sections,
        lead=" ".join(lead),
        refresh=REFRESH_SECONDS,
    )
    return render(page)


def of_briefing(summary: dict[str, Any], now: float) -> str:
    def doubt(item: tuple[str, Mapping[str, Any]]) -> tuple[bool, float]:
        return item[1]["state"] == "retired", -item[1]["stale"]

    items = sorted(summary["items"].items(), key=doubt)
    rows = [(name, [*map(Cell, columns.of_item(status))]) for name, status in items[:_MAX_ROWS]]
    waiting = columns.waiting(summary)
    text = "The most doubtful come first. An abeyant item is too doubtful to serve."
    sections = [
        Section(
            "Items", text + _rest(len(items)), grids=[Grid(columns.ITEM, rows, explained=True)]
        ),
        Section(
            "Waiting",
            _rest(len(waiting)) if waiting else "No check or claim waits.",
            lines=waiting[:_MAX_ROWS],
        ),
    ]
    headline, lead = columns.briefing(summary)
    return render(Page(_about(now), headline, [], [], sections, lead, REFRESH_SECONDS))


def _is_alarm(change: Mapping[str, Any], moment: float | None, start: float) -> bool:
    is_recent = moment is not None and moment >= start
    return change["after"] < change["before"] and not change["ended"] and is_recent


def _against_baseline(summary: dict[str, Any]) -> list[Answer]:
    if "gain" not in summary:
        detail = "Set one with --baseline, to see what routing saves and gains."
        return [Answer("Saving and gain", "No baseline", "unknown", detail)]
    return baseline.answers(summary)


def _over_time(
    totals: list[Totals], overheads: Mapping[int, float], start: float, now: float
) -> Section:
    if not totals:
        return Section("Over time", "No decision has been made in the last 24 hours.")
    last = max(int((now - start) // _MINUTE), *(one.span for one in totals))
    first = min(last - _MAX_BARS // 4 + 1, *(one.span for one in totals))
    minutes = next(m for m in _BAR_MINUTES if last - first < m * _MAX_BARS)
    counts = [_Count() for _ in range(math.ceil((last - first + 1) / minutes))]
    for one in totals:
        counts[(one.span - first) // minutes].add(one)
    for span, overhead in overheads.items():
        if first <= span <= last:
            counts[(span - first) // minutes].cost += overhead
    times = [_clock(start + _MINUTE * (first + minutes * n), "%H:%M") for n in range(len(counts))]

    def bars(title: str, values: Iterable[float | None], shown: Any, top: float = 0) -> Bars:
        heights = list(values)
        top = top or max(height or 0 for height in heights)
        hints = [
            f"{at}: {'none' if h is None else shown(h)}"
            for at, h in zip(times, heights, strict=True)
        ]
        shares = [None if height is None else height / (top or 1) for height in heights]
        return Bars(title, shown(top), shares, hints, times[0], _clock(now, "%H:%M"))

    charts = [
        bars("Served", (count.served for count in counts), "{:,}".format),
        bars("Accuracy of those graded", (count.accuracy for count in counts), "{:.0%}".format, 1),
        bars("Failed calls", (count.failures for count in counts), "{:,}".format),
        bars("Spent", (count.cost for count in counts), money),
    ]
    width = "minute" if minutes == 1 else f"{minutes} minutes"
    return Section(
        "Over time", f"A bar for each {width}, by the time of the decision, in UTC.", bars=charts
    )


def _peers(summary: dict[str, Any], totals: list[Totals]) -> Section:
    counts = defaultdict[str, _Count](_Count, {name: _Count() for name in summary["by_peer"]})
    # A renamed peer is logged under both names, and goes by its latest.
    names = {one.serial: one.peer for one in sorted(totals, key=lambda one: one.latest)}
    for one in totals:
        counts[names[one.serial]].add(one)
    served = sum(count.served for count in counts.values())
    shadowed = any(recent["shadow_routes"] for recent in summary["recent"].values())
    rows = []
    for name in sorted(counts, key=lambda name: -counts[name].served)[:_MAX_ROWS]:
        count = counts[name]
        estimate = summary["by_peer"].get(name, {}).get("accuracy")
        cells = [
            f"{count.served:,}",
            f"{count.served / max(served, 1):.0%}",
            "" if count.accuracy is None else f"{count.accuracy:.1%} of {count.labels:,}",
            "" if estimate is None else f"{estimate:.1%}",
            f"{count.failures:,}",
            f"{1000 * count.seconds / count.timed:,.0f} ms" if count.timed else "",
            money(count.cost),
        ]
        if shadowed:
            cells.append(f"{summary['recent'].get(name, {}).get('shadow_routes', 0):,}")
        label = name if name in summary["by_peer"] else f"{name} (not in the pool)"
        rows.append((shortened(label, 200), [*map(Cell, cells)]))
    header = ["peer", "served", "share", "right in 24 hours", "estimate now", "failed calls"]
    header += ["mean latency", "spent", *["would have gone to it, of the last 1,024"] * shadowed]
    text = (
        "Counts are of the last 24 hours, on the tasks that each peer was given, so they are no "
        "ranking. The estimate is the memory's, which drops a peer's record when the peer changes."
    )
    return Section("Peers", text + _rest(len(counts)), grids=[Grid(header, rows)])


def _rest(count: int) -> str:
    if count <= _MAX_ROWS:
        return ""
    return f" The first {_MAX_ROWS} of {count:,} are shown, and /summary has them all."


def _about(now: float) -> str:
    moment = _clock(now, "%Y-%m-%d %H:%M:%S")
    return f"Server status at {moment} UTC. It refreshes every {REFRESH_SECONDS} seconds."


def _dated(moment: float | None, sentence: str) -> str:
    return sentence if moment is None else f"{_clock(moment, '%Y-%m-%d %H:%M')} UTC: {sentence}"


def _clock(moment: float, form: str) -> str:
    return datetime.datetime.fromtimestamp(moment, datetime.UTC).strftime(form)
