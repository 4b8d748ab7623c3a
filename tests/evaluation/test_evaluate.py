"""What holds for every rule, and the figures that an evaluation reports."""

import copy

import jax
import numpy as np
import pytest
from scipy import stats

from sigmamem_jax._base import statistics
from sigmamem_jax.errors import InputError
from sigmamem_jax.evaluation import evaluate
from sigmamem_jax.events import from_records
from sigmamem_jax.nn import load_encoder
from sigmamem_jax.policies import registry
from sigmamem_jax.runtime.blocks import stream_blocks
from tests import worlds

RECORDS = worlds.records(*worlds.specialists(700), costs=[1, 2, 3, 4])
STREAM = from_records(RECORDS)
SETTINGS = [{}, {"feedback": 0.5}, {"feedback": "chosen"}, {"budget": 2.0, "rules": "route"}]


def decisions(records, stop=None, **settings):
    result = evaluate(from_records(records), keep_estimates=True, **settings)
    made = {"probabilities": result.probabilities.tolist()}
    for name in result.records.keys() - {"oracle", "best_fixed"}:
        made[name] = result.choices(name)
        if result.records[name].confidence is not None:
            made[f"{name} confidence"] = result.records[name].confidence.tolist()
    return {name: values[:stop] for name, values in made.items()}


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
@pytest.mark.parametrize("t", [0, 45, 63, 64, 530])
def test_no_decision_sees_its_own_label_or_anything_later(t, settings):
    altered = copy.deepcopy(RECORDS[: t + 1]) + worlds.records(
        *worlds.specialists(90, seed=1), seed=1, costs=[9, 1, 1, 5]
    )
    for entry in altered[t]["peers"].values():
        entry["correct"], entry["cost"] = not entry["correct"], 50
    assert decisions(altered, t + 1, **settings) == decisions(RECORDS, t + 1, **settings)


def test_the_next_decision_does_see_that_label():
    altered = copy.deepcopy(RECORDS)
    altered[45]["peers"]["a"]["correct"] ^= True
    assert decisions(altered)["probabilities"][46] != decisions(RECORDS)["probabilities"][46]


@pytest.mark.parametrize("rule", ["route", "paper_route", "beta"])
def test_with_chosen_feedback_other_peers_labels_change_nothing(rule):
    first = evaluate(STREAM, rules=rule, feedback="chosen").choices(rule)
    altered = copy.deepcopy(RECORDS)
    for record, chosen in zip(altered, first, strict=True):
        for name, entry in record["peers"].items():
            entry["correct"] ^= name != chosen
    assert evaluate(from_records(altered), rules=rule, feedback="chosen").choices(rule) == first


@pytest.mark.parametrize("settings", SETTINGS[::2], ids=str)
def test_domain_gold_and_the_order_of_peers_change_nothing(settings):
    altered = [{"task": r["task"], "peers": dict(reversed(r["peers"].items()))} for r in RECORDS]
    assert decisions(altered, **settings) == decisions(RECORDS, **settings)


def test_a_batch_equals_its_events_one_by_one():
    rule = registry.default(registry.Options(chosen=False), ["route", "vote"])
    step, state = jax.jit(rule.step), rule.init(4)
    for block in list(stream_blocks(STREAM))[:2]:
        batch = jax.tree.map(lambda x: jax.numpy.asarray(x[:32]), block.batch)
        together, decided = step(state, batch)
        for t in range(32):
            state, one = step(state, jax.tree.map(lambda x, t=t: x[t : t + 1], batch))
            for name in ["route", "vote"]:
                assert abs(one[name].confidence[0] - decided[name].confidence[t]) < 1e-4
        for a, b in zip(jax.tree.leaves(state), jax.tree.leaves(together), strict=True):
            np.testing.assert_allclose(a, b, atol=1e-3, rtol=1e-3)
        state = jax.jit(rule.refresh)(state)


def test_the_summary_matches_counts_made_by_hand():
    result = evaluate(STREAM)
    summary = result.summary()
    labels = np.array([[entry["correct"] for entry in r["peers"].values()] for r in RECORDS])
    routed = np.array(
        [r["peers"][p]["correct"] for r, p in zip(RECORDS, result.choices("route"), strict=True)]
    )
    voted = np.array(result.choices("vote")) == STREAM.golds
    expected = {"route": routed, "vote": voted, "oracle": labels.any(axis=1)}
    expected["best_fixed"] = labels[:, labels.sum(axis=0).argmax()]
    for name, right in expected.items():
        assert summary["accuracy"][name] == pytest.approx(right.mean())
        interval = stats.binomtest(right.sum(), 700).proportion_ci(method="wilson")
        assert [*summary["interval"][name].values()] == pytest.approx(list(interval))
        in_domain = right[np.array(STREAM.domains) == "d2"]
        assert summary["by_domain"]["d2"]["accuracy"][name] == pytest.approx(in_domain.mean())
    paired = stats.ttest_rel(routed * 1.0, expected["best_fixed"] * 1.0).confidence_interval()
    gap = summary["versus_best_fixed"]["route"]
    assert [gap["low"], gap["high"]] == pytest.approx(list(paired), abs=1e-3)
    assert summary["cost"]["vote"] == 10


def test_calibration_error():
    probabilities, labels = np.array([0.95, 0.91, 0.2, 0.5]), np.array([1, 0, 1, np.nan])
    sums = statistics.calibration_sums(probabilities, labels)
    assert statistics.calibration_error(sums) == pytest.approx((0.86 + 0.8) / 3)


def test_rules_that_do_not_apply_are_left_out():
    routes = ["route", "paper_route", "beta", "best_fixed", "oracle"]
    assert list(evaluate(STREAM, feedback="chosen").accuracy) == routes
    lone = from_records({"peers": {name: {"correct": True}}} for name in "abcd")
    assert list(evaluate(lone, rules="paper").accuracy) == ["paper_route", "beta", "oracle"]


def test_notes_say_what_the_figures_hide():
    chances = worlds.steady(10, [1, 0, 0, 0])
    chances[:2, 0] = np.nan
    records = [r | {"task": None, "id": "same"} for r in worlds.records(chances)]
    records[9]["peers"]["a"]["correct"] = None
    summary = evaluate(from_records(records)).summary()
    assert summary["accuracy"]["best_fixed"] == 0.7
    assert summary["best_fixed"] == {"peer": "a", "missed_events": 2}
    notes = " ".join(summary["notes"])
    for words in ["task-blind", "missed 2 of 10", "no label earn nothing: route 1", "id: 9"]:
        assert words in notes


def test_own_vectors_of_any_width_take_the_place_of_text():
    chances, domains = worlds.specialists(700)
    blank = from_records({"peers": record["peers"]} for record in RECORDS)
    assert evaluate(blank, vectors=np.eye(4)[domains]).accuracy["route"] > chances.max() - 0.05
    assert evaluate(blank).accuracy["route"] < 0.55


@pytest.mark.slow
def test_an_encoder_of_ones_own_needs_only_encode_and_progress_is_reported():
    class Own:
        def encode(self, texts):
            return load_encoder().encode(texts)

    news = []
    found = evaluate(STREAM, rules="route", encoder=Own(), progress=news.append)
    assert found.choices("route") == evaluate(STREAM, rules="route").choices("route")
    assert {one.stage: (one.done, one.total) for one in news} == {
        "encode": (700, 700),
        "replay": (700, 700),
    }


@pytest.mark.slow
def test_70_000_peers():
    first = {"peers": {f"p{p}": {"correct": p == 5, "answer": str(p)} for p in range(70_000)}}
    result = evaluate(from_records([first, first]), rank=2, rules="route,vote,paper_route")
    assert [result.choices(name)[1] for name in result.records] == ["p5", "5", "p5"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rules": "rout"}, "no rule 'rout'"),
        ({"rules": "vote", "feedback": "chosen"}, "votes need answers and feedback on all"),
        ({"feedback": 50}, "such as 0.1"),
        ({"decay": float("nan")}, "decay is nan"),
        ({"rank": 100_000}, "from 1 to 256"),
        ({"seed": -1}, "seed is -1"),
        ({"budget": 1, "give_up": 0.1}, "Give one"),
        ({"budget": 1, "rules": "paper"}, "budget is for route"),
        ({"abstain_below": 0.5, "rules": "paper"}, "abstain_below is for route or vote"),
        ({"lineages": {"a": "x"}, "feedback": "chosen"}, "lineages is for vote"),
        ({"decay": 0.5, "rules": "route"}, "decay is for paper_route"),
        ({"decay": [0.5, 0.9]}, "Give a number"),
        ({"vectors": np.ones((700, 8)), "encoder": "hashed"}, "place of an encoder"),
        ({"give_up": 2}, "0.02 for two points"),
        ({"abstain_below": 70}, "0.7 for 70%"),
        ({"lineages": {"z": "x"}}, "'z', which is no peer"),
        ({"vectors": np.ones((3, 8))}, "events=700"),
        ({"vectors": np.full((700, 2), np.nan)}, r"vectors\[0, 0\] is nan"),
        ({"vectors": np.full((700, 2), "x")}, "real numbers"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        evaluate(STREAM, **settings)
