"""The headline is never a gain that is not there, and is "unknown" if the log cannot tell."""

import json
import re
import shlex
from collections import Counter

import numpy as np
import pytest
from scipy import stats

from sigmamem_jax import InputError, SigmaMem
from sigmamem_jax._base.texts import money
from sigmamem_jax.evaluation import evaluate
from sigmamem_jax.events import from_records, read_events, times, to_records, write_events
from tests import worlds
from tests.paths import FIXTURES
from tests.worlds import PEERS, answers_of, labels_of

BERT = str(FIXTURES / "tiny-bert")


def log_with_no_gain(kind, seed):
    """On a task that it has not seen, no choice beats always asking the best peer."""
    rng = np.random.default_rng(seed)
    count = int(rng.integers(40, 300))
    domains = rng.integers(4, size=count)
    domains = np.sort(domains) if "blocks" in kind else domains
    hard = rng.uniform(0.2, 0.7, 4)[domains, None]
    chances = hard + rng.uniform(0, 0.25, 4) * (seed % 2)
    if kind == "absences":
        chances[rng.random(chances.shape) < rng.uniform(0, 0.6, 4)] = np.nan
    elif kind == "blocks of absence":
        chances[(domains[:, None] + np.arange(4)) % 4 < 2] = np.nan
    elif kind == "one peer":  # a router that sends each domain to one peer, and explores
        asked = np.where(rng.random(count) < 0.2, rng.integers(4, size=count), domains)
        chances[asked[:, None] != np.arange(4)] = np.nan
    records = [r for r in worlds.records(chances, domains, seed=seed) if r["peers"]]
    if kind == "one label":
        for record, graded in zip(records, rng.choice(PEERS, count), strict=True):
            for name in set(PEERS) - {graded}:
                record["peers"][name]["correct"] = None
    if kind == "escalation":  # the others are asked only if the first is wrong
        records = [
            r | {"peers": {"a": r["peers"]["a"]}} if labels_of(r)["a"] else r for r in records
        ]
    if "repeats" in kind:
        order = np.repeat(np.arange(min(count, 60)), 5)
        order = rng.permutation(order) if "shuffled" in kind else order
        records = [records[t] | {"id": str(n)} for n, t in enumerate(order)]
    return records


KINDS = [
    *("coins", "repeats", "shuffled repeats", "absences", "blocks", "blocks of absence"),
    *("one peer", "one label", "escalation", "repeats in blocks"),
]


@pytest.mark.slow
def test_where_routing_cannot_gain_it_is_seldom_called_better():
    found = {kind: Counter() for kind in KINDS}
    for kind, verdicts in found.items():
        for seed in range(20):
            verdicts[evaluate(log_with_no_gain(kind, seed), rules="route").verdict["route"]] += 1
    assert sum(verdicts["better"] for verdicts in found.values()) <= 0.05 * 200, found
    assert max(verdicts["better"] for verdicts in found.values()) <= 2, found
    assert found["one peer"] == found["one label"] == {"unknown": 20}
    assert found["coins"]["unknown"] == found["repeats"]["unknown"] == 0


@pytest.mark.parametrize("kind", ["plain", "absences", "repeats", "grouped", "shared times"])
def test_a_real_gain_is_still_found(kind):
    chances, domains = worlds.specialists(600)
    if kind == "absences":
        chances[np.random.default_rng(1).random(chances.shape) < 0.2] = np.nan
    records = [r for r in worlds.records(chances, domains) if r["peers"]]
    records = {
        "repeats": records * 3,
        "grouped": sorted(records, key=lambda record: record["domain"]),
        "shared times": [r | {"time": t // 20} for t, r in enumerate(records)],
    }.get(kind, records)
    assert evaluate(records, rules="route").verdict == {"route": "better"}


def test_the_comparison_is_on_new_tasks_where_the_peer_was_present():
    chances = worlds.steady(300, [0.9, 0.3, 0.3, 0.3])
    chances[::3, 0] = np.nan
    records = worlds.records(chances)
    result = evaluate(records + records[:100], rules="route,best_fixed")
    summary, there = result.summary(), np.flatnonzero(np.arange(300) % 3)
    own = result.credit("route")[there]
    theirs = np.array([labels_of(records[t])["a"] for t in there], float)
    found, paired = summary["comparison"]["route"], stats.ttest_rel(own, theirs)
    assert (found["rival"], found["events"]) == ("a", 200) and "200 of 400" in found["reason"]
    assert found["value"] == summary["versus_best_fixed"]["route"]["value"] == (own - theirs).mean()
    assert found["low"] == pytest.approx(paired.confidence_interval().low, abs=0.01)
    assert summary["accuracy"]["route"] > summary["accuracy"]["best_fixed"] + 0.03


def test_a_task_that_is_a_topic_needs_its_repeats_counted():
    records = [r | {"task": r["domain"]} for r in worlds.records(*worlds.specialists(400))]
    summary = evaluate(records, rules="route").summary()
    assert summary["verdict"] == {"route": "unknown"}
    assert "--count-repeats" in summary["comparison"]["route"]["reason"]
    assert evaluate(records, rules="route", count_repeats=True).verdict == {"route": "better"}


def test_an_unknown_verdict_leads_the_terminal_and_the_page(sigmamem, tmp_path):
    write_events(from_records(log_with_no_gain("one peer", 0)), "one.jsonl")
    out = sigmamem("evaluate one.jsonl --rules route --report r.html")[1]
    for text in (out, (tmp_path / "r.html").read_text("utf-8")):
        assert re.search("Unknown: this cannot.*No event has labels for two", text, re.DOTALL)


def weekly(weeks=30, size=30):
    """Each week has one lucky peer, which says nothing of the next week."""
    lucky = np.repeat(np.random.default_rng(0).integers(4, size=weeks), size)
    records = worlds.records(np.where(lucky[:, None] == np.arange(4), 0.95, 0.3))
    days = np.datetime64("2024-01-06") + 7 * (np.arange(len(records)) // size)
    return [record | {"time": str(day)} for record, day in zip(records, days, strict=True)]


def test_a_gain_from_labels_of_the_same_time_is_no_gain():
    summary = evaluate(weekly(), rules="route").summary()
    assert summary["verdict"] == {"route": "unknown"} and "--delay" in summary["notes"][0]
    assert evaluate(weekly(), rules="route", delay=0).verdict == {"route": "better"}
    late = evaluate(weekly(), rules="route", delay="7d").summary()
    assert late["verdict"]["route"] in ("level", "worse") and "notes" not in late


def test_a_gain_from_grouping_alone_is_no_gain():
    records = [r | {"time": None, "domain": r["time"]} for r in weekly()]
    assert evaluate(records, rules="route").verdict == {"route": "unknown"}
    timed = evaluate([r | {"time": t} for t, r in enumerate(records)], rules="route").summary()
    assert timed["verdict"] == {"route": "better"} and "shuffle" not in json.dumps(timed)


@pytest.mark.slow
@pytest.mark.parametrize("feedback", ["full", "chosen"])
def test_late_labels_are_replayed_as_the_live_memory_takes_them(feedback):
    records = worlds.records(*worlds.specialists(200))
    result = evaluate(records, feedback=feedback, delay=9, keep_estimates=True)
    memory, made, votes = SigmaMem(PEERS, feedback=feedback), [], []
    for t, record in enumerate(records):
        made.append(memory.route(record["task"]))
        if feedback == "full":
            votes.append(memory.vote(record["task"], answers_of(record), join=made[-1].id).answer)
        if t >= 9:
            labels, old = labels_of(records[t - 9]), made[t - 9]
            memory.feedback(old.id, labels if votes else {old.peer: labels[old.peer]})
    found = [[one.estimates[peer].probability for peer in PEERS] for one in made]
    np.testing.assert_allclose(found, result.probabilities, atol=1e-3)
    assert not votes or np.mean(np.array(votes) == result.choices("vote")) > 0.99


def test_no_rule_sees_a_label_before_it_arrives():
    records, altered = weekly(4), weekly(4)
    for record in altered[30:]:
        record["peers"] = {p: e | {"correct": not e["correct"]} for p, e in record["peers"].items()}
    first, second = (evaluate(r, delay="2w", keep_estimates=True) for r in (records, altered))
    for name in first.verdict:
        assert first.choices(name)[:90] == second.choices(name)[:90]
    assert (first.probabilities != second.probabilities).any(axis=1).argmax() == 90
    assert first.choices("beta")[90:] != second.choices("beta")[90:]


@pytest.mark.parametrize(
    ("delay", "message"), [("7d", "needs a time"), (-1, "such as"), ("x", "7d")]
)
def test_a_bad_delay_is_refused(delay, message):
    with pytest.raises(InputError, match=message):
        evaluate(worlds.LOG, delay=delay)


@pytest.mark.parametrize(
    "written",
    ["2024-03-{:02}T10:00:00+02:00", "2024/03/{:02} 10:00", "17100000{:02}000", "202403{:02}"],
)
def test_a_newest_first_table_is_learned_oldest_first(written, sigmamem, tmp_path):
    days = range(28, 0, -1)
    rows = [
        f"{written.format(d)},task {d},{p},{(d > 14) == (p == 'new')}"
        for d in days
        for p in ("new", "old")
    ]
    (tmp_path / "log.csv").write_text("\n".join(["timestamp,question,model,correct", *rows]))
    np.save("vectors.npy", np.array([[d, 1.0] for d in days]))
    assert "oldest first" in sigmamem("learn store log.csv --feedback full")[1]
    assert SigmaMem.load("store").route("q").peer == "new"
    result = evaluate("log.csv", rules="beta", vectors=np.load("vectors.npy"))
    assert result.stream.tasks[:2] == ["task 1", "task 2"] and result.vectors(0, 2)[
        :, 0
    ].tolist() == [1, 2]
    assert times.REORDERED in result.summary()["notes"]


def test_durations_and_unclear_dates_do_not_reorder_a_log(tmp_path):
    (path := tmp_path / "log.csv").write_text("task,time,a,b\nx,3.5,1,0\ny,0.2,0,1\n")
    assert read_events(path).times == []
    path.write_text("task,date,a,b\nx,04/03/2024,1,0\ny,03/04/2024,0,1\n")
    stream, _ = times.in_order(read_events(path))
    assert (
        stream.tasks == ["x", "y"] and "'04/03/2024', so times were not" in stream.origin.notes[-1]
    )


def test_times_are_written_back_unless_the_events_are_shuffled():
    stream = from_records(weekly(2))
    assert next(to_records(stream))["time"] == "2024-01-06"
    assert "time" not in next(to_records(stream.shuffled()))


def test_the_remedy_for_tasks_that_are_cut_short_works(sigmamem):
    plain = worlds.records(*worlds.specialists(100))
    preamble = "".join(f"Rule {n}: be polite, and keep it short.\n" for n in range(40))
    write_events(from_records(r | {"task": preamble + r["task"]} for r in plain), "long.jsonl")
    summary = json.loads(sigmamem(f"evaluate long.jsonl --encoder {BERT} --rules route --json")[1])
    reason = summary["comparison"]["route"]["reason"]
    assert summary["verdict"] == {"route": "unknown"} and "cut 100% of the tasks" in reason
    assert (
        sigmamem(
            [
                "convert",
                "long.jsonl",
                "--out",
                "short.jsonl",
                *shlex.split(reason.partition("Add ")[2]),
            ]
        )[0]
        == 0
    )
    assert read_events("short.jsonl").tasks == [record["task"] for record in plain]


def test_a_longer_limit_is_part_of_an_encoders_name(tmp_path):
    [note] = evaluate(worlds.LOG, rules="route", encoder=f"{BERT}:8").summary()["notes"]
    longer = re.search(r"--encoder (\S+:32) reads more", note)[1]
    SigmaMem(PEERS, encoder=longer).save(tmp_path)
    assert SigmaMem.load(tmp_path).route("task").peer in PEERS


def test_the_headline_says_what_matching_the_best_peer_costs():
    domains = np.random.default_rng(0).integers(2, size=2000)
    chances = np.where(domains[:, None] == 0, [0.2, 0.2, 0.2, 0.9], [0.97, 0.2, 0.2, 0.9])
    stream = worlds.stream(chances, domains, costs=[1e-6, 2e-6, 2e-6, 1e-4])
    sentence = evaluate(stream, rules="route", cost_curve=True).summary()["cost_to_match"]
    found = re.fullmatch(
        r"Routing matches the accuracy of d for (0\.0000\d+) .* its 0\.0001, with --budget \S+\.",
        sentence,
    )
    assert 4e-5 < float(found[1]) < 6e-5


def test_a_cost_curve_that_a_baseline_overrides_says_so():
    domains = np.zeros(2000, int)
    stream = worlds.stream(np.tile([0.2, 0.2, 0.2, 0.9], (2000, 1)), domains, costs=[1, 2, 2, 100])
    summary = evaluate(stream, rules="route", baseline="d", cost_curve=[2]).summary()
    assert summary["cost_curve"][0]["cost"] > 50
    assert any("the baseline comes before a budget" in note for note in summary["notes"])


def test_money_is_written_as_people_write_it():
    assert money(12.352) == "12.35"
    amounts = [0, 1.234e-5, 0.5, 12.3, 15, 1234.5, 2.5e7]
    assert [*map(money, amounts)] == [
        "0",
        "0.0000123",
        "0.50",
        "12.30",
        "15",
        "1,234",
        "25,000,000",
    ]
