"""Accuracy on the public streams, with the hashed encoder, in file order."""

import pytest

from sigmamem_jax.evaluation import evaluate
from sigmamem_jax.events import from_records, to_records

pytestmark = pytest.mark.slow


@pytest.mark.slow
def test_mmlu_pro(real_stream):
    summary = evaluate(real_stream("mmlu_pro")).summary()
    found = summary["accuracy"]
    assert (summary["events"], summary["peers"]) == (11_873, 29)
    # From an independent implementation, whose encoder and way of breaking ties differ.
    for name, figure, tolerance in [
        ("best_fixed", 0.700, 0.001),
        ("oracle", 0.946, 0.001),
        ("beta", 0.655, 0.01),
        ("majority", 0.600, 0.01),
        ("paper_route", 0.623, 0.01),
        ("paper_vote", 0.349, 0.025),
    ]:
        assert found[name] == pytest.approx(figure, abs=tolerance), name
    assert found["route"] >= 0.699
    assert found["vote"] >= 0.728
    assert max(summary["calibration_error"].values()) < 0.03


def test_llmrouter_with_full_and_with_chosen_feedback(real_stream):
    stream = real_stream("llmrouter")
    assert evaluate(stream, rules="route").accuracy["route"] >= 0.676
    assert evaluate(stream, rules="route", feedback="chosen").accuracy["route"] >= 0.643


@pytest.mark.slow
def test_ten_copies_of_a_weak_peer_hardly_move_the_vote(real_stream):
    stream = real_stream("zeroeval")
    weak = stream.peers[stream.table().labels.mean(axis=0).argmin()]
    copied = from_records(
        r | {"peers": r["peers"] | {f"copy {i}": r["peers"][weak] for i in range(10)}}
        for r in to_records(stream)
    )
    before, after = (evaluate(s, rules="vote,majority").accuracy for s in (stream, copied))
    assert before["vote"] >= 0.804
    assert after["vote"] > before["vote"] - 0.005
    assert after["majority"] < before["majority"] - 0.05
