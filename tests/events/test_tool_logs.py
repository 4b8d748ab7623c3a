"""Each tool's log, with the fields that its source writes, and the flags that work on them all."""

import hashlib
import io
import json

import pandas as pd
import pytest

from sigmamem_jax.errors import InputError
from sigmamem_jax.events import limits, read_events, to_records

DATE = "2026-01-01T10-00-00.1"


def write(folder, **files):
    """Each value as JSON, or a tuple as JSON lines."""
    for name, value in files.items():
        (path := folder / name).parent.mkdir(exist_ok=True, parents=True)
        path.write_text("\n".join(map(json.dumps, value if type(value) is tuple else [value])))
    return folder


def of(stream, field="correct"):
    return [{p: e.get(field) for p, e in r["peers"].items()} for r in to_records(stream)]


def inspect_log(grade, **settings):
    content = [
        {"type": "reasoning", "reasoning": "Hm", "signature": "x"},
        {"type": "text", "text": "4"},
    ]
    sample = {"id": 1, "input": "2 + 2?", "scores": {"match": {"value": grade}}}
    sample |= {
        "output": {"choices": [{"message": {"content": content}}]},
        "metadata": {"area": "sums"},
    }
    sample |= {"model_usage": {"m": {"total_cost": 0.01}, "grader": {"total_cost": 1}}}
    run = {"task": "t", "model": "m", "model_generate_config": settings}
    return {"version": 2, "eval": run, "samples": [sample]}


def test_inspect_parts_settings_and_leaves_out_the_grader_and_the_reasoning(tmp_path):
    logs = {
        "a.json": inspect_log("C", effort="high", seed=1),
        "b.json": inspect_log("I", effort="low"),
    }
    listing = {name: log | {"samples": None} for name, log in logs.items()}
    write(
        tmp_path, **logs, **{"logs.json": listing, "eval-set.json": {"eval_set_id": 1, "tasks": []}}
    )
    stream = read_events(tmp_path)
    assert of(stream) == [{"m (effort=high)": True, "m (effort=low)": False}]
    assert ({*stream.entries.cost}, {*stream.entries.response}) == ({0.01}, {"4"})

    columns = {"peer": "eval.model_generate_config.effort", "domain": "metadata.area"}
    stream = read_events(tmp_path, columns=columns, ignore="low")
    assert (of(stream), stream.domains) == ([{"high": True}], ["sums"])
    with pytest.raises(InputError, match=r"no field 'area'\. Choose from .*'metadata\.area'"):
        read_events(tmp_path, columns={"domain": "area"})
    with pytest.raises(InputError, match=r"no metric is named 'f1'\. Choose from \['match'\]"):
        read_events(tmp_path, metric="f1")


def test_the_harness_with_revisions_mixed_tasks_one_stem_and_normalised_likelihoods(tmp_path):
    options = {f"gen_args_{i}": {"arg_1": text} for i, text in enumerate([" no", " certainly"])}
    choice = {"doc": {"question": "Which?"}, "target": "1", "filter": "none", "arguments": options}
    choice |= {
        "filtered_resps": [["-2", "False"], ["-3", "False"]],
        "metrics": ["acc_norm"],
        "acc_norm": 1,
    }
    sums = {"doc_id": 0, "doc": {"question": "2 + 2?"}, "filtered_resps": ["4"], "metrics": ["em"]}
    for revision, ids in (("old", (2, 3)), ("new", (3, 2))):
        others = ({"doc_id": id, "doc": {"question": f"Q{n}"}} for n, id in enumerate(ids))
        results = {"results": {}, "n-shot": {}, "model_name": "m"}
        files = {
            f"any_{DATE}.json": results
            | {"config": {"model_args": f"pretrained=m,revision={revision}"}},
            f"samples_choice_{DATE}.jsonl": tuple(
                choice | x for x in ({"doc_id": 0}, {"doc_id": 1}, *others)
            ),
            f"samples_sums_{DATE}.jsonl": (
                sums | {"filter": "strict", "em": 0},
                sums | {"filter": "loose", "em": 1},
            ),
        }
        write(tmp_path / revision, **files)
    stream = read_events(tmp_path, metric="em,loose")
    assert of(stream) == [{"m (revision=new)": True, "m (revision=old)": True}] * 5
    assert [{*row.values()} for row in of(stream, "answer")] == [{"1"}] * 4 + [{"4"}]


def test_promptfoo_merges_repeats_hides_the_expected_answer_and_knows_no_price_of_0(tmp_path):
    case = {
        "vars": {"q": "2 + 3?", "want": "5"},
        "assert": [{"type": "equals", "value": "{{want}}"}],
    }
    broken = {"gradingResult": {"componentResults": [{"metadata": {"graderError": True}}]}}
    rows = [
        {
            "testIdx": n,
            "provider": {"id": peer},
            "testCase": case,
            "vars": case["vars"],
            "cost": cost,
        }
        | {"prompt": {"raw": "Say 2 + 3?"}, "success": n == 0, **(broken if n == cost == 1 else {})}
        for n in (0, 1)
        for peer, cost in (("a", 1), ("b", 0))
    ]
    stream = read_events(write(tmp_path, **{"r.json": {"results": {"results": rows}}}))
    assert (stream.tasks, of(stream), of(stream, "cost")) == (
        ["2 + 3?"],
        [{"a": 1, "b": 0.5}],
        [{"a": 1, "b": None}],
    )


@pytest.mark.parametrize(
    "content",
    [
        "q,[a] {{q}},[b] {{q}}\nWhy?,[PASS] So,[FAIL] No\nHow?,[ERROR] 500,[PASS] Thus\n",
        "Description,q,[a] {{q}},Status,Score,[b] {{q}},Status,Score\n"
        "x,Why?,So,PASS,1,No,FAIL,0\ny,How?,,ERROR,0,Thus,PASS,1\n",
        json.dumps(
            {
                "results": [
                    {"provider": {"id": peer}, "vars": {"q": q}, "success": right is True}
                    | {"error": "500" * (right is None)}
                    for q, labels in (("Why?", (True, False)), ("How?", (None, True)))
                    for peer, right in zip("ab", labels, strict=True)
                ]
            }
        ),
    ],
    ids=["older CSV", "CSV", "version 2"],
)
def test_promptfoos_other_exports(content):
    stream = read_events(io.StringIO(content))
    assert (stream.tasks, of(stream)) == (["Why?", "How?"], [{"a": 1, "b": 0}, {"a": None, "b": 1}])


def test_helm_takes_labels_from_its_statistics_and_not_from_a_calls_success(tmp_path):
    for model, match in (("a", 1), ("b", 0)):
        instance = {"id": "id0", "input": {"text": "Why?"}}
        instance["references"] = [{"output": {"text": "So"}, "tags": ["correct"]}]
        state = {"instance": instance, "output_mapping": {"A": "So"}}
        state["result"] = {"success": True, "completions": [{"text": " A"}]}
        stats = [
            {"name": {"name": n}, "mean": x} for n, x in (("num_tokens", 9), ("exact_match", match))
        ]
        plain = {"instance_id": "id0", "train_trial_index": 0, "stats": stats}
        files = {
            "scenario_state.json": {"adapter_spec": {"model": model}, "request_states": [state]},
            "per_instance_stats.json": [plain, plain | {"perturbation": {"name": "typos"}}],
            "display_predictions.json": [plain | {"stats": {"exact_match": 0.5}}],
        }
        write(tmp_path / f"mmlu:subject=law,model={model}", **files)
    [record] = to_records(stream := read_events(tmp_path))
    assert (record["task"], record["domain"], record["gold"]) == ("Why?", "mmlu:subject=law", "So")
    assert (of(stream), stream.answers) == ([{"a": True, "b": False}], ["So"])


@pytest.mark.parametrize(
    "verdicts",
    [
        {"winner": ["model_a", "model_b", "tie (bothbad)"]},
        {"winner_model_a": [1, 0, 0], "winner_model_b": [0, 1, 0], "winner_tie": [0, 0, 1]},
        {
            "g1_winner": ["model_a", "model_b", "model_a"],
            "g2_winner": ["model_a", "model_b", "model_b"],
        },
    ],
    ids=["Arena", "columns", "MT-Bench"],
)
def test_a_battle_is_an_event_and_a_tie_is_half(verdicts):
    frame = pd.DataFrame({"prompt": "Why?", "model_a": "x", "model_b": ["y", "z", "y"]} | verdicts)
    for source in (frame, io.StringIO(frame.to_csv(index=False))):
        assert of(read_events(source)) == [{"x": 1, "y": 0}, {"x": 0, "z": 1}, {"x": 0.5, "y": 0.5}]


def test_alpaca_eval_compares_the_models_that_met_one_reference():
    row = {"instruction": "Why?", "generator_1": "base", "annotator": "judge"}
    rows = [row | {"generator_2": m, "preference": p} for m, p in (("a", 2), ("b", 1.25), ("c", 0))]
    assert of(read_events(rows)) == [{"a": 1, "b": 0.25, "c": 0.5}]


@pytest.mark.parametrize("costs", [(-1, 0), (0, 1)], ids=["rewards", "losses"])
def test_vowpal_wabbit_gives_the_chosen_label_and_every_propensity(costs):
    row = {"a": [2, 1], "p": [0.8, 0.2], "_labelIndex": 1}
    row["c"] = {"user": {"topic": "law"}, "_multi": [{"_tag": "x"}, {"i": {"id": "y"}}]}
    stream = read_events([row | {"_label_cost": cost} for cost in costs])
    assert (of(stream), stream.tasks[0]) == ([{"x": None, "y": 1}, {"x": None, "y": 0}], "law")
    assert of(stream, "propensity") == [{"x": 0.2, "y": 0.8}] * 2


def test_a_list_of_failures_and_a_remark_before_json_are_refused():
    with pytest.raises(InputError, match="lists only failures"):
        read_events([{"accuracy": 0.5, "correct_count": 1, "total_count": 2}, {"id": 1}])
    with pytest.raises(InputError, match="line 1: '# May' is not valid JSON"):
        read_events(io.StringIO('# May\n{"task": "x", "a": 1}\n'))


def test_a_long_array_is_streamed(monkeypatch):
    rows = [{"task": f"task é {t}", "a": t % 2, "b": 0.5} for t in range(300)]
    monkeypatch.setattr(limits, "LINE_CHARACTERS", 1000)
    stream = read_events(io.StringIO(json.dumps(rows, ensure_ascii=False)))
    assert [{"task": t} | row for t, row in zip(stream.tasks, of(stream), strict=True)] == rows


def digest(stream):
    fields = stream.peers, stream.ids, stream.tasks, stream.domains, stream.golds
    entries = [of(stream, field) for field in ("correct", "answer", "response", "cost")]
    return hashlib.sha256(json.dumps([fields, entries]).encode()).hexdigest()[:12]


# Digests of what the first release read.
RELEASED = {
    "wide_routellm*": "d67dbb13ff0a",
    "wide_routerbench*": "895507cd1384",
    "per_model*": "05bd4c0b74fe",
    "lm_eval_*": "aeb415f9c3f0",
    "inspect_arc*": "5617ae9a2289",
    "inspect_pop*": "7b6f57caf0d2",
    "promptfoo*": "5b9a915c8505",
    "crowd*": "ffbf7d3539b7",
}


@pytest.mark.parametrize("pattern", RELEASED)
def test_a_public_file_reads_as_it_first_did(pattern, public):
    stream = read_events(*sorted(public("formats").glob(pattern)))
    assert (digest(stream), stream.origin.doubts) == (RELEASED[pattern], ())


@pytest.mark.parametrize(
    ("scenario", "main"),
    [
        ("gsm:", "final_number_exact_match"),
        ("narrative_qa:", "f1_score"),
        ("legalbench:subset=proa,", "quasi_exact_match"),
        ("mmlu:subject=law,", "exact_match"),
    ],
)
def test_helms_label_is_the_scenarios_main_metric(scenario, main, tmp_path):
    names = "quasi_exact_match exact_match_indicator exact_match f1_score final_number_exact_match"
    stats = [{"name": {"name": name}, "mean": int(name == main)} for name in names.split()]
    files = {
        "run_spec.json": {"name": f"{scenario}model=a", "adapter_spec": {"model": "a"}},
        "per_instance_stats.json": [{"instance_id": "0", "train_trial_index": 0, "stats": stats}],
    }
    write(tmp_path / "run", **files)
    assert of(read_events(tmp_path)) == [{"a": True}]


def test_inspect_parts_runs_by_the_settings_in_their_plans(tmp_path):
    logs = {
        f"{effort}.json": inspect_log(grade) | {"plan": {"config": {"reasoning_effort": effort}}}
        for effort, grade in (("high", "C"), ("low", "I"))
    }
    write(tmp_path, **logs)
    expected = {"m (reasoning_effort=high)": True, "m (reasoning_effort=low)": False}
    assert of(read_events(tmp_path)) == [expected]


def test_vowpal_wabbits_dropped_events_and_costs_of_zero():
    row = {"a": [1], "p": [1.0], "c": {"_multi": [{"_tag": "x"}]}}
    # Of 100 rewards and 100 misses, four misses in five were dropped.
    log = [row | {"_label_cost": -1}] * 100 + [row | {"_label_cost": 0, "pdrop": 0.8}] * 20
    assert read_events(log).entries.label.mean() == 0.5
    with pytest.raises(InputError, match="--scale=-1:0 if every action was right"):
        read_events(log[100:])
    assert read_events(log[100:], scale=(-1, 0)).entries.label.mean() == 1


def test_battles_may_have_capitals_in_their_header():
    battle = {"Prompt": "Why?", "Model_A": "x", "Model_B": "y", "Winner": "Model_B"}
    assert of(read_events([battle])) == [{"x": 0, "y": 1}]
