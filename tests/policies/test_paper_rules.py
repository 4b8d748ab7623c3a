"""The published rules and the baselines, against plain loops."""

from collections import defaultdict

import numpy as np
import pytest

from sigmamem_jax.evaluation import evaluate
from sigmamem_jax.events import from_records
from sigmamem_jax.runtime.blocks import stream_blocks
from tests import worlds


def pick(scores, t):
    """The first key with the top score, or the (t mod n)-th if all tie; None at a near-tie."""
    keys, values = list(scores), np.array(list(scores.values()))
    if np.ptp(values) == 0:
        return keys[t % len(keys)]
    return keys[values.argmax()] if np.diff(np.sort(values))[-1] > 1e-5 else None


@pytest.mark.parametrize("feedback", ["full", "chosen"])
def test_they_match_float64_loops(feedback):
    chances, domains = worlds.specialists(300)
    chances[::3, 1] = np.nan
    records = worlds.records(chances, domains)
    for record in records[::5]:
        record["peers"]["c"]["correct"] = None
    stream = from_records(records)
    result = evaluate(stream, rules="paper", feedback=feedback)
    found = {name: result.choices(name) for name in result.records}

    matrices, counts, compared = np.zeros((4, 16, 16)), np.ones((4, 2)), defaultdict(int)
    for block in stream_blocks(stream):
        if block.change is not None:
            turn = block.change.rotation[:16, :16]
            matrices = turn @ matrices @ turn.T
        for t, coordinates in enumerate(
            block.batch.tasks.coordinates[: len(block.table.labels)], block.start
        ):
            direction = coordinates[:16] / np.linalg.norm(coordinates[:16])
            entries = records[t]["peers"]
            index = {name: worlds.PEERS.index(name) for name in entries}
            scores = {name: direction @ matrices[p] @ direction for name, p in index.items()}
            signed, heads = defaultdict(float), defaultdict(int)
            for name, entry in entries.items():
                signed[entry["answer"]] += scores[name]
                heads[entry["answer"]] += 1
            means = {name: counts[p, 0] / counts[p].sum() for name, p in index.items()}
            rules = {"paper_route": scores, "beta": means, "paper_vote": signed, "majority": heads}
            for rule in rules.keys() & found.keys():
                if (expected := pick(rules[rule], t)) is not None:
                    assert found[rule][t] == expected, (rule, t)
                    compared[rule] += 1

            matrices *= 0.877
            for name, p in index.items():
                if (y := entries[name]["correct"]) is None:
                    continue
                if feedback == "full" or found["paper_route"][t] == name:
                    matrices[p] += 0.42 * (2 * y - 1) * np.outer(direction, direction)
                if feedback == "full" or found["beta"][t] == name:
                    counts[p] = 0.9 * counts[p] + [y, 1 - y]
    assert len(compared) == (4 if feedback == "full" else 2)
    assert min(compared.values()) > 200


def test_rules_take_turns_while_nothing_is_known():
    stream = worlds.stream(worlds.steady(8, [0.5] * 4))
    result = evaluate(stream, feedback=0)
    for rule in ["route", "paper_route", "beta"]:
        assert result.choices(rule) == worlds.PEERS * 2


def test_an_absent_peer_is_never_chosen_though_every_score_is_negative():
    chances = worlds.steady(60, [1, 0, 0, 0])
    chances[40:, 0] = np.nan
    result = evaluate(worlds.stream(chances))
    for rule in ["route", "paper_route", "beta"]:
        assert result.choices(rule)[39] == "a"
        assert set(result.choices(rule)[40:]) <= {"b", "c", "d"}


def test_a_lone_answer_wins_every_vote_and_no_answer_gives_none():
    def event(answer):
        silent = {name: {"correct": False} for name in "abc"}
        return {"peers": silent | {"d": {"correct": False, "answer": answer}}}

    result = evaluate(from_records([event("B")] * 5 + [event(None)]))
    for rule in ["vote", "paper_vote", "majority"]:
        assert result.choices(rule) == ["B"] * 5 + [None]
