"""The default vote."""

import numpy as np
import pytest

from sigmamem_jax.evaluation import evaluate
from sigmamem_jax.events import from_records
from sigmamem_jax.policies import tally
from sigmamem_jax.policies.default.voting import Voter
from tests import worlds


def with_copies(chances, events):
    """Peers c and d repeat whatever b says."""
    records = worlds.records(worlds.steady(events, chances))
    for record in records:
        record["peers"] |= {"c": record["peers"]["b"], "d": record["peers"]["b"]}
    return from_records(records)


@pytest.mark.parametrize("feedback", ["full", 0.2])
def test_three_copies_do_not_outvote_a_better_peer(feedback):
    found = evaluate(with_copies([0.8, 0.6], 2000), feedback=feedback).accuracy
    assert found["majority"] < 0.63
    assert found["vote"] > found["best_fixed"] - 0.02


def test_three_independent_peers_do_and_it_nears_the_bayes_rule():
    chances = np.array([0.75, 0.6, 0.6, 0.6])
    records = worlds.records(worlds.steady(3000, chances))
    weights = np.log(5 * chances / (1 - chances))
    answers = np.array([[entry["answer"] for entry in r["peers"].values()] for r in records])
    support = (answers[:, :, None] == answers[:, None, :]) @ weights
    bayes = np.mean(
        answers[np.arange(3000), support.argmax(axis=1)] == [r["gold"] for r in records]
    )
    summary = evaluate(from_records(records)).summary()
    assert summary["accuracy"]["vote"] > bayes - 0.01 > summary["accuracy"]["best_fixed"] + 0.04
    assert summary["calibration_error"]["vote"] < 0.03


def test_a_peer_that_erred_in_company_long_ago_is_forgiven():
    voter = Voter(rank=2)
    # It was wrong 100 times, always with three others, so each label is 1/4 and each outcome -1/2.
    errors = tally.of_sums([tally.Sums(np.float32([[-50]]), np.float32([[100]]))])
    state = voter.tick(voter.init(1)._replace(errors=errors), 20_000)
    [left] = tally.read(state.errors)
    weight = 100 * 0.9998**20_000
    assert left.rates(0.5, 1) == pytest.approx((weight / 4 + 0.5) / (weight + 1), rel=1e-3)


def test_the_only_answer_wins_however_little_its_peer_is_trusted():
    records = worlds.records(worlds.steady(300, [0.9, 0.8, 0.7, 0.02]))
    records.append({"peers": {"d": {"answer": "alone", "correct": False}}})
    found = evaluate(from_records(records))
    assert found.choices("vote")[-1] == "alone"
    assert 0 < found.records["vote"].confidence[-1] < 0.3


def test_a_declared_lineage_counts_once_before_any_label():
    answers = {"a": "X", "b": "Y", "c": "Y", "d": "Y"}
    stream = from_records(
        [{"peers": {p: {"answer": a, "correct": a == "X"} for p, a in answers.items()}}] * 2
    )
    plain = evaluate(stream, rules="vote", feedback=0)
    assert plain.choices("vote") == ["Y", "Y"]
    declared = evaluate(stream, rules="vote", feedback=0, lineages=dict.fromkeys("bcd", "one"))
    assert declared.records["vote"].confidence[0] < 0.5 < plain.records["vote"].confidence[0]


def test_it_follows_each_domains_specialist():
    assert evaluate(worlds.stream(*worlds.specialists(1500))).credit("vote")[500:].mean() > 0.87


def test_it_learns_that_a_kind_of_answer_is_never_right():
    records = worlds.records(worlds.steady(1500, [0.9, 0.7, 0.7, 0.7]))
    for record in records[::3]:
        record["peers"] |= {p: {"correct": False, "answer": "I cannot say"} for p in "abc"}
    assert evaluate(from_records(records)).choices("vote")[750:].count("I cannot say") < 25


def test_its_confidence_holds_when_several_different_answers_are_right():
    rng = np.random.default_rng(0)
    stream = from_records(
        {
            "peers": {
                p: {"correct": y, "answer": f"proof {p}"} for p, y in zip("abcd", row, strict=True)
            }
        }
        for row in rng.random((1500, 4)) < 0.9
    )
    assert evaluate(stream).records["vote"].confidence[500:].mean() == pytest.approx(0.9, abs=0.03)


def test_an_ungraded_speaker_earns_the_label_of_those_who_agree():
    peers = {"a": {"answer": "1,000"}, "d": {"answer": "7", "correct": False}}
    peers |= {p: {"answer": "1,000", "correct": True} for p in "bc"}
    assert evaluate(from_records([{"peers": peers}])).accuracy["majority"] == 1
