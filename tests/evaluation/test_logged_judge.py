"""A judge's scores from the log, and the script for the published streams."""

import json

import numpy as np
import published_streams
import pytest

from sigmamem_jax import SigmaMem
from sigmamem_jax.evaluation import evaluate
from sigmamem_jax.events import from_records, read_events, to_records
from tests import worlds


def test_logged_scores_select_as_the_live_memory_does(tmp_path):
    rng, records = np.random.default_rng(0), worlds.records(worlds.steady(60, [0.6] * 4))
    memory, top, with_g, rows = (
        SigmaMem(worlds.PEERS, feedback="full"),
        [],
        [],
        ["id,model,correct,j"],
    )
    for record in records:
        scores = {p: e["correct"] + rng.normal() for p, e in record["peers"].items()}
        for peer, entry in record["peers"].items():
            entry["judge_score"] = scores[peer]
            rows.append(f"{record['id']},{peer},{entry['correct']},{scores[peer]}")
        made = memory.select(record["task"], scores=scores)
        memory.feedback(made.id, worlds.labels_of(record))
        top.append(max(scores, key=scores.get))
        with_g.append(made.peer)
    (tmp_path / "log.csv").write_text("\n".join(rows))
    table = read_events(tmp_path / "log.csv", columns={"judge_score": "j"})
    for stream in (from_records(to_records(from_records(records))), table):
        result = evaluate(stream)
        assert (result.choices("judge"), result.choices("judge_with_g")) == (top, with_g)
    assert top != with_g


def test_the_published_streams_script_warms_beta_and_resets_it_for_each_file(tmp_path):
    rng, labels = np.random.default_rng(0), {}
    for name in ("mixed_train/train.jsonl", *published_streams.FILES):
        labels[name] = rng.random((40, 4)) < rng.random(4)
        keyed = ({f"peer_{p}": bool(y) for p, y in enumerate(row)} for row in labels[name])
        lines = (
            {"uid": f"{name}{t}", "problem": f"task {t}", "correctness_by_peer": of}
            for t, of in enumerate(keyed)
        )
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("\n".join(map(json.dumps, lines)))
    training, *tests = labels.values()
    expected = []
    for test in tests:
        counts, earned = np.ones((2, 4)), []
        for row in (*training, *test):
            earned.append(row[(counts[0] / counts.sum(axis=0)).argmax()])
            counts = 0.9 * counts + [row, ~row]
        expected.append(100 * np.mean(earned[40:]))
    found = {name: figures for name, *figures in published_streams.rows(tmp_path)}
    assert [*map(float, found["`beta`, warmed"])] == pytest.approx(expected, abs=0.01)
    assert found["published: Beta"] == [51.43, 58.18, 67.26, 75.23]
