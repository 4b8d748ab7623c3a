"""An evaluation's page."""

from typing import Any

import numpy as np

from sigmamem_jax._base import statistics
from sigmamem_jax._base.texts import margin, money, points
from sigmamem_jax.evaluation import CostCurve, Evaluation
from sigmamem_jax.events.origin import counted
from sigmamem_jax.report import charts
from sigmamem_jax.report.page import Answer, Cell, Grid, Page, Section
from sigmamem_jax.report.peers import Pool
from sigmamem_jax.rule_names import MEANINGS, titled

_POINTS, _FEW_EVENTS = 200, 200
_CURVES = ("majority", "paper_route", "judge", "steered_with_g", "best_fixed", "vote", "route")


def page(result: Evaluation, curve: CostCurve | None) -> Page:
    stream, summary = result.stream, result.summary()
    answers = [_answer(summary, *one) for one in titled(result.verdict).items()]
    cautions = list(summary.get("notes", ()))
    if len(stream) < _FEW_EVENTS:
        cautions.append(
            "The memory starts empty, and needs some hundreds of events to show its worth."
        )
    pool = Pool(stream, result.vectors, np.arange(len(stream)))
    *about_peers, everyone = pool.sections()
    sections = [
        _learning(result),
        _rules(summary),
        *about_peers,
        _calibration(result, summary),
        _costs(pool, summary, curve),
        everyone,
    ]
    if lines := stream.origin.sentences():
        sections.append(Section("What was read", "", lines=lines))
    return Page(
        f"{counted(len(stream), 'event')}, {counted(len(stream.peers), 'peer')}",
        summary["headline"],
        answers,
        cautions,
        [section for section in sections if section],
        summary.get("cost_to_match", ""),
    )


def _answer(summary: dict[str, Any], title: str, rule: str) -> Answer:
    found, verdict = summary["comparison"][rule], summary["verdict"][rule]
    figure = "Unknown" if verdict == "unknown" else f"{points(found['value'])} points"
    return Answer(title.capitalize(), figure, verdict, found["reason"])


def _learning(result: Evaluation) -> Section | None:
    names, events = [name for name in _CURVES if name in result.records], len(result.stream)
    window = max(events // 8, min(events, 10))
    clocks = np.unique(np.linspace(window // 2 or 1, events, _POINTS).astype(int))
    if not names or len(clocks) < 2:
        return None
    totals = {name: np.append(0, result.credit(name).cumsum()) for name in names}
    starts = (clocks - window).clip(0)
    recent = {n: 100 * (t[clocks] - t[starts]) / (clocks - starts) for n, t in totals.items()}
    leads: dict[str, Any] = {}
    text = "Each rule starts empty, and decides before it learns. "
    text += f"Accuracy is over the last {window:,} events."
    if "best_fixed" in totals:
        ours = [name for name in ("best_fixed", "vote", "route") if name in totals]
        best = result.records["best_fixed"]
        theirs = np.where(best.choice >= 0, best.label, np.nan)
        for name in ours:
            judged = result.comparer.judged(result.records[name].label, theirs)
            gaps = np.where(judged, result.credit(name) - theirs, 0)
            leads[name] = np.append(0, gaps.cumsum())[clocks]
        text += " On the right is the lead so far over best_fixed, on the events that can tell."
    return Section("Learning", text, [charts.learning(clocks, recent, leads)])


def _rules(summary: dict[str, Any]) -> Section:
    versus, costs, rows = summary.get("comparison", {}), summary.get("cost", {}), []
    for name, value in summary["accuracy"].items():
        low, high = summary["interval"][name].values()
        cells = [f"{value:.1%}", f"{100 * low:.1f} to {100 * high:.1f}"]
        if versus:
            cells += [margin(versus.get(name, {})), summary["verdict"].get(name, "")]
        if costs:
            cells.append(money(costs[name]) if name in costs else "")
        strong = name in ("route", "vote")
        rows.append((name, [*(Cell(text, strong=strong) for text in cells), Cell(MEANINGS[name])]))
    header = ["rule", "accuracy", "95% interval"]
    header += ["against the best peer", "verdict"] * bool(versus) + ["cost a task"] * bool(costs)
    text = (
        "Accuracy is over all events. Differences are paired, on the events that can tell: where "
        "the best peer and another were graded, and the task is new."
    )
    return Section("Every rule", text, grids=[Grid([*header, ""], rows, explained=True)])


def _calibration(result: Evaluation, summary: dict[str, Any]) -> Section | None:
    curves = {
        name: statistics.calibration_curve(record.confidence, record.label)
        for name, record in result.records.items()
        if record.confidence is not None and not np.isnan(record.label).all()
    }
    if not curves:
        return None
    errors = " and ".join(
        f"{100 * summary['calibration_error'][n]:.1f} points for {n}" for n in curves
    )
    text = f"On the line, a decision is right as often as it claims. The mean gap is {errors}."
    return Section("Calibration", text, [charts.calibration(curves)])


def _costs(pool: Pool, summary: dict[str, Any], curve: CostCurve | None) -> Section | None:
    names, means = pool.stream.peers, pool.stream.mean_costs()
    peers = {
        names[p]: (means[p], pool.accuracies[p])
        for p in np.flatnonzero(means >= 0)
        if pool.counts[p]
    }
    if not peers:
        return None
    spent = summary.get("cost", {})
    rules = {n: (spent[n], summary["accuracy"][n]) for n in ("route", "vote") if n in spent}
    line = (curve.costs, curve.accuracies) if curve else None
    text = "Up and to the left is better. A vote pays for every peer."
    return Section("Accuracy against cost", text, [charts.costs(peers, rules, line)])
