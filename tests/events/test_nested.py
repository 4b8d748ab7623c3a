"""Results files of many shapes: each is read rightly, or asks with flags that work as shown."""

import json
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

from sigmamem_jax.errors import InputError
from sigmamem_jax.events import read_events, to_records
from tests.events.test_doubts import BOTH, FLAG, LARGE, MID, SMALL, TASKS, N, accuracies, long, save

LABELS = {"small": SMALL, "large": LARGE}


def rows(peer, make):
    return [make(t, TASKS[t], bool(right)) for t, right in enumerate(LABELS[peer])]


def files(make, wrap=list, name="{}.json"):
    return {name.format(peer): wrap(rows(peer, make)) for peer in LABELS}


def write(contents):
    for name, content in contents.items():
        Path("runs", name).parent.mkdir(parents=True, exist_ok=True)
        is_table = isinstance(content, pd.DataFrame)
        text = content.to_csv(index=False) if is_table else json.dumps(content, indent=1)
        Path("runs", name).write_text(text, "utf-8")


def plain(t, task, right):
    return {"input": task, "success": right}


def with_tests(t, task, right):
    tests = {f"test_{t % 5}_{part}": "passed" if right or part else "failed" for part in (0, 1)}
    return {"task_id": f"job-{t}", "is_resolved": right, "checks": tests}


def annotated(t, task):
    said = ["Sad", *("Sad" if labels[t] else "Glad" for labels in LABELS.values())]
    annotations = [
        {"completed_by": who, "ground_truth": who == 1, "result": [{"value": {"choices": [mood]}}]}
        for who, mood in zip([1, {"email": "small"}, {"email": "large"}], said, strict=True)
    ]
    return {"id": t, "data": {"text": task}, "updated_by": 2, "annotations": annotations}


PLAIN = {
    "a list three levels down": files(plain, lambda r: {"run": {"data": {"cases": r, "n": N}}}),
    "a list beside a shorter one": files(plain, lambda r: {"steps": [{"a": 1}] * 3, "rows": r}),
    "a map by task": files(
        lambda t, task, right: (f"Toy/{t}", {"files": 1, "passed": right}),
        lambda pairs: {"date": "May", "eval": dict(pairs)},
    ),
    "a map by peer": {"all.json": {peer: rows(peer, plain) for peer in LABELS}},
    "a map by peer, of runs": {
        "all.json": {peer: {"accuracy": 0.5, "rows": rows(peer, plain)} for peer in LABELS}
    },
    "a list of runs": {
        "all.json": [{"model": p, "accuracy": 0.5, "rows": rows(p, plain)} for p in LABELS]
    },
    "each task's list of peers": {
        "all.json": [
            {"question": task, "tried": [{"model": p, "correct": LABELS[p][t]} for p in LABELS]}
            for t, task in enumerate(TASKS)
        ]
    },
    "subtests": files(with_tests, lambda r: {"id": "run", "results": r}, "{}/results.json"),
    "two columns of one label": files(
        lambda t, task, right: {"question_body": task, "graded": [right], "pass@1": 1.0 * right},
        name="{}/all.json",
    ),
    "a provider and the status of a call": files(
        lambda t, task, right: {
            "question": task,
            "provider": "acme",
            "success": right or t > 1,
            "judged": {"score": 1.0 * right},
        }
    ),
    "a reference answer": files(
        lambda t, task, right: {"query": task, "ref_answer": t + 2, "answer": t + 1 + right}
    ),
    "trials of one prompt": {"log.csv": long(result="Text.").drop(columns="question")},
    "a score just below zero": {"log.csv": long("score").astype({"score": float})},
    "numbered epochs": {"log.csv": pd.concat([long(epoch=1), long(epoch=2)])},
    "Label Studio": {"all.json": [annotated(t, task) for t, task in enumerate(TASKS)]},
}
PLAIN["a score just below zero"]["log.csv"].loc[SMALL.index(0), "score"] = -0.02


@pytest.mark.parametrize("case", PLAIN)
def test_it_is_read_rightly_with_no_flag(case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(PLAIN[case])
    stream = read_events("runs")
    assert (accuracies(to_records(stream)), stream.origin.doubts) == ((N, BOTH), ())


def test_one_run_with_subtests_is_one_peer():
    assert len(read_events(rows("small", with_tests)).peers) == 1


def verdict(t, task, right):
    word = "Correct Answer" if right else ("Incorrect Answer", "Refusal")[t % 2]
    return {"question": task, "label": word}


ASKED = {  # Each has a part of the flags that are right, which have to be among those shown.
    "a verdict in a list": (
        files(lambda t, task, right: {"id": t, "base": [["success" if right else "failed", 7]]}),
        "correct=base.0.0",
    ),
    "an answer in a list": (
        files(
            lambda t, task, right: {
                "question": task,
                "response_model": "writer",
                "label": "A>B" if t % 2 else "B>A",
                "judgments": [{"decision": "A>B" if t % 2 == right else "B>A"}],
            }
        ),
        "answer=judgments.0.decision",
    ),
    "verdicts in words": (files(verdict), "--labels"),
    "verdicts beside gold answers": (
        files(lambda *row: verdict(*row) | {"gold": "3 in all", "model_answer": "About three."}),
        "--labels",
    ),
    "scores of other things": (
        files(
            lambda t, task, right: {
                "input": task,
                "outputs": "Some.",
                "reading_level/v1/score": 5.5 + t % 7,
                "correctness/v1/score": 1 + 4 * right,
            }
        ),
        "correct=correctness/v1/score",
    ),
    "metrics in files of one shape": (
        files(lambda t, task, right: {"question": task, "faithful": right, "brief": MID[t]}),
        "correct=faithful",
    ),
    "a setting": (
        {"log.csv": pd.concat([long(mode="a"), long(mode="b")[:N].assign(correct=FLAG)])},
        "--keep mode",
    ),
}


@pytest.mark.parametrize("case", ASKED)
def test_it_asks_and_the_flags_that_it_shows_give_the_right_reading(case, sigmamem):
    contents, right = ASKED[case]
    write(contents)
    status, _, told = sigmamem("convert runs")
    assert status == 2 or told.startswith("In doubt")
    offered = re.findall(r"^  (--.*?)(?:, as it was read here,| gives|  \(it holds)", told, re.M)
    [flags] = [one for one in offered if right in one]
    status, out, told = sigmamem(["convert", "runs", *shlex.split(flags)])
    expected = {"small (mode=a)": 0.3, "small (mode=b)": 0.9, "large": 0.75}
    found = accuracies(map(json.loads, out.splitlines()))
    assert found == (N, expected if case == "a setting" else BOTH)
    assert "In doubt" not in told


@pytest.mark.parametrize("cell", ["-999", "no verdict"])
def test_a_stray_cell_is_mended_without_moving_the_rest(cell, sigmamem):
    table = long().astype({"correct": str})
    table.loc[0, "correct"] = cell
    status, _, error = sigmamem(["convert", save(table)])
    flag = re.search(r"--labels(=\S+=| '.*?')", error)[0]
    out = sigmamem(["convert", "log.csv", *shlex.split(flag)])[1]
    labels = [json.loads(line)["peers"]["small"]["correct"] for line in out.splitlines()]
    assert status == 2
    assert not labels[0]
    assert labels[1:] == SMALL[1:]


def test_rows_with_no_task_are_matched_by_order_when_asked(sigmamem):
    table = long(note=[f"text {i}" for i in range(2 * N)]).drop(columns="question")
    assert "--column id=." in sigmamem(["convert", save(table)])[2]
    out = sigmamem("convert log.csv --column id=")[1]
    assert accuracies(map(json.loads, out.splitlines())) == (N, BOTH)


def test_a_peers_own_prose_is_no_gold_answer_and_its_cost_is_found():
    def make(t, task, right):
        prose = f"I think aloud, and reach {t}."
        return {"input": task, "answer": prose, "pred": t, "correct": right, "model_cost": 0.5}

    stream = read_events(rows("small", make))
    assert set(stream.golds) == {None}
    assert set(stream.entries.cost) == {0.5}


def test_thousands_of_milliseconds():
    assert set(read_events(long(latency_ms="1,200")).entries.seconds) == {1.2}
    with pytest.raises(InputError, match="thousands or decimals"):
        read_events(long(seconds="1,200"))
