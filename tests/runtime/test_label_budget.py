"""A label budget: its pace, and live against replay."""

import json

import numpy as np
import pytest

from sigmamem_jax import InputError, SigmaMem
from sigmamem_jax.evaluation import evaluate
from sigmamem_jax.events import from_records
from tests import worlds

CHANCES = worlds.steady(3000, [0.8, 0.75, 0.4, 0.3])
RECORDS = worlds.records(CHANCES)


def test_it_keeps_to_the_budget_and_picks_a_fair_sample():
    stream = from_records(RECORDS)
    graded = evaluate(stream, label_budget=0.2).records["route"].graded
    assert (graded.cumsum() <= np.ceil(0.2 * np.arange(1, 3001))).all() and graded.sum() > 590
    assert stream.table().labels[graded].mean(axis=0) == pytest.approx(CHANCES[0], abs=0.05)


def test_labels_that_were_not_bought_change_nothing():
    records = RECORDS[:300]
    first = evaluate(from_records(records), label_budget=0.2).records
    flipped = [
        r
        if graded and t < 200
        else r | {"peers": {p: e | {"correct": not e["correct"]} for p, e in r["peers"].items()}}
        for t, (r, graded) in enumerate(zip(records, first["route"].graded, strict=True))
    ]
    second = evaluate(from_records(flipped), label_budget=0.2).records
    until = 201 + first["route"].graded[200:].argmax()  # with the first bought label that differs
    for name in ("route", "vote"):
        for field in ("choice", "confidence", "graded"):
            ours, theirs = (getattr(records[name], field) for records in (first, second))
            np.testing.assert_array_equal(ours[:until], theirs[:until])
    assert (first["route"].confidence != second["route"].confidence).any()


def test_a_horizon_spends_the_same_budget_earlier(sigmamem):
    graded = (
        evaluate(from_records(RECORDS), label_budget=0.1, label_horizon=3000).records["vote"].graded
    )
    assert 290 < graded.sum() <= 300 and graded[:1500].sum() == pytest.approx(225, abs=8)
    assert (
        json.loads(sigmamem("evaluate log.jsonl --label-budget 1 --json")[1])["graded"]["vote"] == 1
    )
    assert sigmamem("evaluate log.jsonl --label-budget 0.1 --feedback 0.5")[0] == 2


@pytest.mark.slow
@pytest.mark.parametrize("feedback", ["full", "chosen"])
def test_the_live_memory_buys_what_a_replay_buys_across_a_restart(feedback, tmp_path):
    settings = {"feedback": feedback, "label_budget": 0.3, "seed": 4}
    memory, bought, routes = SigmaMem(worlds.PEERS, **settings), [], []
    for t, record in enumerate(RECORDS[:100]):
        made, labels = memory.route(record["task"]), worlds.labels_of(record)
        if feedback == "full":
            memory.vote(record["task"], worlds.answers_of(record), join=made.id)
        worth = memory.worth_grading(made.id)
        if t == 50:
            memory.save(tmp_path)
            memory = SigmaMem.load(tmp_path)
        assert memory.worth_grading(made.id) == worth
        if worth:
            memory.feedback(
                made.id, labels if feedback == "full" else {made.peer: labels[made.peer]}
            )
        bought.append(bool(worth))
        routes.append(made.confidence)
    replayed = evaluate(from_records(RECORDS[:100]), rules="route,vote", **settings).records[
        "route"
    ]
    assert bought == replayed.graded.tolist()
    np.testing.assert_allclose(routes, replayed.confidence, atol=1e-3)
    with pytest.raises(InputError, match="no label budget"):
        SigmaMem(worlds.PEERS).worth_grading(made.id)
