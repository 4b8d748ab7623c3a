"""An evaluation's page."""

from typing import Any

import numpy as np

from sigmamem_jax.evaluation import CostCurve, Evaluation, metrics
from sigmamem_jax.events.origin import counted
from sigmamem_jax.report import charts, verdicts
from sigmamem_jax.report.page import Answer, Cell, Grid, Page, Section
from sigmamem_jax.report.peers import Pool
from sigmamem_jax.rule_names import MEANINGS
from sigmamem_jax.texts import shortened

_POINTS, _FEW_EVENTS = 200, 200
_CURVES = ("majority", "paper_route", "judge", "steered_with_g", "best_fixed", "vote", "route")


def page(result: Evaluation, curve: CostCurve | None) -> Page:
    stream, summary = result.stream, result.summary()
    best = shortened(summary.get("best_fixed", {}).get("peer", ""), 60)
    answers = [_answer(result, *one) for one in verdicts.comparisons(result.accuracy, best)]
    cautions = list(summary.get("notes", ()))
    if not best:
        cautions.insert(
            0, "There is no best single peer: none saw half the events, or best_fixed did not run."
        )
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
        verdicts.headline(answers, "your best single model" if best else "the simple rule"),
        answers,
        cautions,
        [section for section in sections if section],
    )


def _answer(result: Evaluation, title: str, rule: str, other: str, rival: str) -> Answer:
    own, theirs = result.credit(rule), result.credit(other)
    more = ""
    if len(own) >= _FEW_EVENTS:
        late = (own - theirs)[len(own) // 2 :].mean()
        more = f"In the second half, once it had learned: {verdicts.points(late)}."
    return verdicts.answer(
        title, metrics.difference(own, theirs), own.mean(), theirs.mean(), rival, more
    )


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
        leads = {name: (totals[name] - totals["best_fixed"])[clocks] for name in ours}
        text += " On the right is the lead so far over the best single peer."
    return Section("Learning", text, [charts.learning(clocks, recent, leads)])


def _rules(summary: dict[str, Any]) -> Section:
    versus, costs, rows = summary.get("versus_best_fixed", {}), summary.get("cost", {}), []
    for name, value in summary["accuracy"].items():
        low, high = summary["interval"][name].values()
        cells = [f"{value:.1%}", f"{100 * low:.1f} to {100 * high:.1f}"]
        if versus:
            gap = versus.get(name)
            cells.append(
                f"{verdicts.points(gap['value'])} ±{50 * (gap['high'] - gap['low']):.1f}"
                if gap
                else ""
            )
        if costs:
            cells.append(f"{costs[name]:.3g}" if name in costs else "")
        strong = name in ("route", "vote")
        rows.append((name, [*(Cell(text, strong=strong) for text in cells), Cell(MEANINGS[name])]))
    header = ["rule", "accuracy", "95% interval"]
    header += ["against best_fixed"] * bool(versus) + ["cost a task"] * bool(costs)
    text = "Differences are paired by event, so they are surer than the two intervals suggest."
    return Section("Every rule", text, grids=[Grid([*header, ""], rows, explained=True)])


def _calibration(result: Evaluation, summary: dict[str, Any]) -> Section | None:
    curves = {
        name: metrics.calibration_curve(record.confidence, record.label)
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
