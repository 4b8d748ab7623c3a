"""The page answers first, shows true figures, and keeps users' text as text."""

import base64
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
import scipy.stats

from sigmamem_jax._base import statistics
from sigmamem_jax.evaluation import evaluate
from sigmamem_jax.events import from_records, write_events
from sigmamem_jax.report import of_evaluation, of_simulation, write_report
from sigmamem_jax.report.peers import Pool
from sigmamem_jax.simulation import World, simulate
from tests import worlds


class Parsed(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.addresses = set(), "", []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        assert not any(name.startswith("on") for name, _ in attributes)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data + " "

    def drawn(self):
        pictures = [a.partition(",")[2] for a in self.addresses if a.startswith("data:")]
        return " ".join(
            t for p in pictures for t in ElementTree.fromstring(base64.b64decode(p)).itertext()
        )


def test_the_answer_follows_the_paired_difference():
    cases = {
        "Yes: routing and voting beat": worlds.stream(*worlds.specialists(600)),
        "Not clearly": worlds.stream(worlds.steady(100, [1, 1, 1, 1])),
    }
    for headline, stream in cases.items():
        result = evaluate(stream)
        page = of_evaluation.page(result, None)
        gap = result.accuracy["route"] - result.accuracy["best_fixed"]
        assert page.headline.startswith(headline)
        assert page.answers[0].figure == f"{100 * gap:+.1f} points"
    poor = evaluate(worlds.stream(worlds.steady(300, [0.9, 0.2, 0.2, 0.2])), feedback=0.0)
    assert of_evaluation.page(poor, None).headline.startswith("No:")


def test_the_figures_about_peers_are_those_of_a_plain_count():
    chances, domains = worlds.specialists(600)
    stream = worlds.stream(chances, domains)
    labels, result = stream.table().labels, evaluate(stream, rules="beta")
    by_domain, _, errors, *_ = Pool(stream, result.vectors, np.arange(600)).sections()
    order = [worlds.PEERS.index(name) for name, _ in by_domain.grids[0].rows]
    cells = [[float(cell.text) for cell in row] for _, row in by_domain.grids[0].rows]
    expected = np.array([labels[domains == d].mean(axis=0) for d in range(4)]).T
    np.testing.assert_allclose(cells, 100 * expected[order], atol=0.51)
    cells = [[float(cell.text or 100) for cell in row] for _, row in errors.grids[0].rows]
    np.testing.assert_allclose(cells, 100 * np.corrcoef(labels[:, order].T), atol=0.51)


def test_an_unknown_verdict_shows_no_figure_of_a_rule():
    chances, domains = worlds.specialists(400)
    alone = np.where(domains[:, None] == np.arange(4), chances, np.nan)
    page = of_evaluation.page(evaluate(worlds.stream(alone, domains)), None)
    assert page.headline.startswith("Unknown")
    assert [section.title for section in page.sections] == ["Every peer"]


def test_each_gain_has_its_cost_and_the_quoted_budget_gives_the_quoted_saving():
    stream = worlds.stream(*worlds.specialists(400), costs=[1, 2, 3, 4])
    result = evaluate(stream, cost_curve=True)
    page = of_evaluation.page(result, result.cost_curve)
    rival = 1 + worlds.PEERS.index(result.summary()["comparison"]["vote"]["rival"])
    assert f"It costs 10 a task, {10 / rival:.2g} times as much." in page.answers[1].detail
    [everyone] = [section.grids[0] for section in page.sections if section.title == "Every peer"]
    for name, (*_, cost, share) in everyone.rows:
        assert cost.text == str(1 + worlds.PEERS.index(name))
        assert share.text == f"{result.choices('route').count(name) / 400:.1%}"
    spent, budget = re.search(r"for ([\d.]+) a task.* --budget ([\d.]+)\.$", page.lead).groups()
    again = evaluate(stream, rules="route", budget=float(budget))
    assert again.summary()["cost"]["route"] == pytest.approx(float(spent), abs=0.01)


def test_a_doubt_keeps_its_lines(sigmamem, tmp_path):
    rows = "".join(f"task {t},{t % 2},{t % 3 // 2},1\n" for t in range(40))
    (tmp_path / "log.csv").write_text(f"question,small,large,sane\n{rows}")
    sigmamem("evaluate log.csv --rules beta,best_fixed --report r.html")
    text = Parsed(tmp_path / "r.html").text
    assert "--ignore sane" in text
    assert "\\n" not in text


@pytest.mark.slow
def test_a_sweep_names_its_best_setting_and_allows_for_the_pick():
    world = World(peers=4, events=600)
    result = simulate(world, rules="paper_route", sweep={"decay": [0.1, 0.999, 1.0]}, seeds=4)
    means = [result.accuracy["paper_route"][runs].mean() for _, runs in result.groups()]
    page = of_simulation.page(result)
    assert np.argmax(means) > 0
    assert f"{[0.1, 0.999, 1][np.argmax(means)]}." in page.headline
    assert "within noise, allowing for the 3 settings tried" in page.lead


def test_users_text_stays_text_and_the_page_needs_nothing_else(sigmamem, tmp_path):
    names = [
        "<script>alert(1)</script>",
        '" onclick="x',
        "$x$ $\\frac$",
        "[red]=1+1 模型\x00\ud800",
    ]
    records = [
        r
        | {"task": f"{r['task']} <img src=x>", "domain": f"<i>{r['domain']}"}
        | {"peers": dict(zip(names, r["peers"].values(), strict=True))}
        for r in worlds.records(*worlds.specialists(400), costs=[1, 2, 3, 4])
    ]
    write_events(from_records(records), "odd.jsonl")
    code, out, _ = sigmamem("evaluate odd.jsonl --report r.html")
    page = Parsed(tmp_path / "r.html")
    assert code == 0 and "[red]=1+1" in out and not {"script", "i", "link"} & page.tags
    assert all(address.startswith(("data:image/svg", "#")) for address in page.addresses)
    for name in (*names[:3], "[red]=1+1 模型\\x00\\ud800"):
        assert name in page.text and name in page.drawn()
    assert "<img src=x>" in page.text and "route, by budget" in page.drawn()
    titles = "Yes.*Learning.*by domain.*over time.*errs with"
    titles += ".*to keep.*Specialists.*Calibration.*against cost"
    assert re.search(titles, page.text, re.DOTALL)


@pytest.mark.parametrize(("events", "peers"), [(1, 1), (60, 5000)])
def test_the_page_stays_small_at_any_size(events, peers, tmp_path):
    right = np.random.default_rng(0).random((events, peers)) < 0.6
    records = [
        {"peers": {f"p{p}": {"correct": c} for p, c in enumerate(row.tolist())}} for row in right
    ]
    write_report(evaluate(from_records(records), rules="beta,best_fixed"), tmp_path / "r.html")
    assert (tmp_path / "r.html").stat().st_size < 800_000
    assert ("best 25 and the worst 5 of 5,000" in Parsed(tmp_path / "r.html").text) == (peers > 1)


@pytest.mark.slow
def test_a_simulation_has_the_same_page(sigmamem, tmp_path):
    line = "simulate shift --peers 7 --events 700 --rules paper_route --rank 4 --report r.html"
    assert sigmamem(line)[0] == 0
    text = Parsed(tmp_path / "r.html").text
    for words in ("the best single peer", "events to recover", "Peers by domain", "errs with"):
        assert words in text


def test_the_interval_over_seeds_is_students():
    runs = np.array([0.1, 0.4, 0.2])
    assert statistics.mean(runs)[1:] == pytest.approx(
        scipy.stats.ttest_1samp(runs, 0).confidence_interval()
    )
