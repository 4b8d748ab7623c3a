"""An evaluation's page."""

from typing import Any

import numpy as np
from jaxtyping import Float

from sigmamem_jax._base import columns, statistics
from sigmamem_jax._base.texts import points
from sigmamem_jax.evaluation import CostCurve, Evaluation
from sigmamem_jax.events.origin import counted
from sigmamem_jax.policies import registry
from sigmamem_jax.report import baseline, charts
from sigmamem_jax.report.page import Answer, Cell, Grid, Page, Section
from sigmamem_jax.report.peers import Pool

_POINTS = 200
_FEW_EVENTS = 200
_CURVES = ("majority", "paper_route", "judge", "steered_with_g", "best_fixed")


def page(result: Evaluation, curve: CostCurve | None) -> Page:
    stream = result.stream
    summary = result.summary()
    answers = [_answer(summary, *one) for one in registry.titles(result.rules).items()]
    cautions = list(summary.get("notes", ()))
    if len(stream) < _FEW_EVENTS:
        cautions.append(
            "The memory starts empty, and needs some hundreds of events to show its worth."
        )
    about = f"{counted(len(stream), 'event')}, {counted(len(stream.peers), 'peer')}"
    read = Section("What was read", "", lines=stream.origin.sentences())
    if "off_policy" in summary:  # charts of the logged labels would show who got the hard tasks
        parts = [_rules(result, summary), _estimates(summary), *[read] * bool(read.lines)]
        return Page(about, summary["headline"], answers, cautions, parts)
    if not _trusted(result):
        # The peers' own labels still stand, unless they were read in doubt or are of other tasks.
        *_, everyone = Pool(stream, None, np.arange(len(stream))).sections()
        return Page(
            about, summary["headline"], answers, cautions, [everyone, *[read] * bool(read.lines)]
        )
    answers[:0] = baseline.answers(summary)
    pool = Pool(stream, result.vectors, np.arange(len(stream)), shares=_shares(result))
    *about_peers, everyone = pool.sections()
    styles = charts.styles({name: entry.builtin for name, entry in result.rules.items()})
    sections = [
        _learning(result, styles),
        _rules(result, summary),
        *about_peers,
        _calibration(result, summary, styles),
        _costs(pool, summary, curve, {name: styles[name] for name in _leading(result)}),
        everyone,
        read if read.lines else None,
    ]
    return Page(
        about,
        summary["headline"],
        answers,
        cautions,
        [section for section in sections if section],
        summary.get("cost_to_match", ""),
    )


def _answer(summary: dict[str, Any], title: str, rule: str) -> Answer:
    found = summary["comparison"][rule]
    verdict = summary["verdict"][rule]
    figure = "Unknown" if verdict == "unknown" else f"{points(found['value'])} points"
    return Answer(title if title == rule else title.capitalize(), figure, verdict, found["reason"])


def _leading(result: Evaluation) -> list[str]:
    """The default rules, and the user's."""
    return [name for name in _trusted(result) if result.rules[name].builtin in registry.LEADING]


def _trusted(result: Evaluation) -> list[str]:
    """The rules whose figures a verdict stands behind. Nothing is shown of any other."""
    known = [name for name, verdict in result.verdict.items() if verdict != "unknown"]
    titled = registry.titles(result.rules).values()
    if titled and not set(titled) & set(known):
        return []
    return [name for name in result.rules if name in known or name not in result.verdict]


def _shares(result: Evaluation) -> Float[np.ndarray, " peers"] | None:
    route = result.name_of("route")
    if route not in _trusted(result):
        return None
    choice = result.records[route].choice
    return np.bincount(choice[choice >= 0], minlength=len(result.stream.peers)) / len(choice)


def _learning(result: Evaluation, styles: charts.Styles) -> Section | None:
    few = len(result.rules) <= len(_CURVES) and bool(registry.compared(result.rules))
    others = (n for n, e in result.rules.items() if e.builtin in _CURVES or (few and e.make))
    names = [n for n in dict.fromkeys([*others, *_leading(result)[::-1]]) if n in _trusted(result)]
    events = len(result.stream)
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
    fixed = result.name_of("best_fixed")
    if fixed:
        ours = [fixed, *_leading(result)]
        best = result.records[fixed]
        theirs = np.where(best.choice >= 0, best.label, np.nan)
        for name in ours:
            judged = result.comparer.judged(result.records[name].label, theirs)
            gaps = np.where(judged, result.credit(name) - theirs, 0)
            leads[name] = np.append(0, gaps.cumsum())[clocks]
        text += f" The second chart is the lead so far over {fixed}, on the events that can tell."
    shown = {"recent accuracy, %": recent, "right answers ahead": leads}
    pictures = [charts.learning(clocks, of, label, styles) for label, of in shown.items() if of]
    return Section("Learning", text, pictures)


def _rules(result: Evaluation, summary: dict[str, Any]) -> Section:
    shown = columns.of_summary(summary)
    rows = []
    for name, entry in result.rules.items():
        cells = (Cell(of.get(name, ""), strong=name in _leading(result)) for of in shown.values())
        if name not in _trusted(result) and "off_policy" not in summary:
            cells = (Cell("unknown" if header == "verdict" else "") for header in shown)
        rows.append((name, [*cells, Cell(entry.meaning)]))
    text = (
        "Accuracy is over all events. Differences are paired, on the events that can tell: where "
        "the best peer and another were graded, and the task is new."
    )
    text = "These are doubly robust estimates." if "off_policy" in summary else text
    return Section("Every rule", text, grids=[Grid(["rule", *shown, ""], rows, explained=True)])


def _estimates(summary: dict[str, Any]) -> Section:
    rows = [(name, [*map(Cell, cells)]) for name, cells in columns.of_peers(summary).items()]
    text = "The effective events are how many fully graded ones would be as informative."
    grid = Grid([*columns.PEER_HEADERS, ""], rows, explained=True)
    return Section("Every peer", text, grids=[grid])


def _calibration(
    result: Evaluation, summary: dict[str, Any], styles: charts.Styles
) -> Section | None:
    curves = {
        name: statistics.calibration_curve(record.confidence, record.label)
        for name, record in result.records.items()
        if record.confidence is not None and name in _trusted(result)
    }
    if not curves:
        return None
    errors = " and ".join(
        f"{100 * summary['calibration_error'][n]:.1f} points for {n}" for n in curves
    )
    text = f"On the line, a decision is right as often as it claims. The mean gap is {errors}."
    return Section(
        "Calibration", text, [charts.calibration(curves[name], styles[name]) for name in curves]
    )


def _costs(
    pool: Pool, summary: dict[str, Any], curve: CostCurve | None, styles: charts.Styles
) -> Section | None:
    names = pool.stream.peers
    means = pool.stream.mean_costs()
    peers = {
        names[p]: (means[p], pool.accuracies[p])
        for p in np.flatnonzero(means >= 0)
        if pool.counts[p]
    }
    if not peers:
        return None
    spent = summary.get("cost", {})
    rules = {n: (spent[n], summary["accuracy"][n]) for n in styles if n in spent}
    lines = {"route": (curve.costs, curve.accuracies)} if curve else {}
    found = summary.get("cascade_curve")
    if found:
        lines["cascade"] = tuple(np.array([p[key] for p in found]) for key in ("cost", "accuracy"))  # type: ignore[assignment]
    text = "Up and to the left is better. A vote pays for every peer."
    return Section("Accuracy against cost", text, [charts.costs(peers, rules, lines, styles)])
