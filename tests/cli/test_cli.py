import csv
import json
import subprocess
import sys
from unittest.mock import ANY

import numpy as np
import pytest

from sigmamem_jax.evaluation import evaluate
from sigmamem_jax.events import from_records, read_events, write_events
from tests import worlds

RECORDS = worlds.LOG


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_json_and_sheets_hold_what_the_library_gives(sigmamem, tmp_path):
    code, out, err = sigmamem(
        "evaluate log.jsonl --json --decay 0.5 --decisions d.csv --estimates e.csv"
    )
    expected = evaluate(from_records(RECORDS), decay=0.5, keep_estimates=True)
    assert (code, err) == (0, "")
    assert json.loads(out) == expected.summary() | {"input": ANY}
    assert (
        expected.accuracy["paper_route"] != evaluate(from_records(RECORDS)).accuracy["paper_route"]
    )
    for name in expected.records:
        assert [row[name] for row in rows(tmp_path / "d.csv")] == expected.choices(name)
    written = [float(row["probability"]) for row in rows(tmp_path / "e.csv")]
    np.testing.assert_allclose(written, expected.probabilities.ravel(), rtol=1e-5)


def test_chosen_feedback_logs_propensities_and_follows_the_seed(sigmamem, tmp_path):
    for name, seed in [("a", 1), ("b", 1), ("c", 2)]:
        sigmamem(f"evaluate log.jsonl --feedback chosen --seed {seed} --decisions {name}.csv")
    first, again, other = (rows(tmp_path / f"{name}.csv") for name in "abc")
    assert first == again != other
    assert all(row["vote"] == "" and 0 < float(row["route_propensity"]) <= 1 for row in first)


def test_the_tables_show_each_part_asked_for(sigmamem, tmp_path):
    np.save(tmp_path / "v.npy", np.eye(4)[worlds.specialists(100)[1]])
    code, out, _ = sigmamem(
        "evaluate log.jsonl --rules route,oracle --vectors v.npy --budget 2 --cost-curve "
        "--abstain-below 0.4"
    )
    assert code == 0
    for words in ["100 events, 4 peers", "d3", "route at a budget of", "route decided", "±"]:
        assert words in out


def test_users_text_stays_text(sigmamem, tmp_path):
    names = ["=1+1", "[red]x", "\x1b[2J", "\ud800"]
    peers = {name: {"correct": name == names[2], "answer": "-5"} for name in names}
    events = [{"id": "@x", "domain": name, "peers": peers} for name in names]
    write_events(from_records(events), "odd.jsonl")
    code, out, _ = sigmamem("evaluate odd.jsonl --feedback 0 --decisions d.csv")
    assert code == 0 and "[red]x" in out and "\\x1b[2J" in out and "\x1b" not in out
    second = rows(tmp_path / "d.csv")[1]
    assert (second["id"], second["route"], second["vote"]) == ("'@x", "'=1+1", "-5")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("bad.jsonl", "bad.jsonl, line 2: 'oops' is not valid JSON"),
        ("ungraded.jsonl", "no answer is graded"),
        ("nowhere.jsonl", "nowhere.jsonl: cannot read it"),
        ("log.jsonl --feedback some", "feedback is 'some'"),
        ("log.jsonl --decisions ./log.jsonl", "also uses that file"),
        ("log.jsonl --decisions no/d.csv", "a folder that exists"),
        ("log.jsonl --vectors pickled.npy", "no .npy file of numbers"),
        ("log.jsonl --vectors log.jsonl", "no .npy file of numbers"),
        ("log.jsonl --lineage x=z*", "no peer matches 'z*'"),
        ("log.jsonl --lineage x=a,b --lineage y=[bc]", "'b' is in two lineages"),
        ("log.jsonl --encoder .", "there is no config.json"),
    ],
)
def test_bad_input_gives_one_message_and_status_2(sigmamem, tmp_path, arguments, message):
    (tmp_path / "ungraded.jsonl").write_text('{"peers": {"a": {}}}\n')
    (tmp_path / "bad.jsonl").write_text('{"peers": {"a": {}}}\noops\n')
    np.save(tmp_path / "pickled.npy", np.array([{}] * 100))
    code, out, err = sigmamem(f"evaluate {arguments}")
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert len(read_events("log.jsonl")) == 100


@pytest.mark.slow
def test_the_demo_beats_its_best_model_and_exports_what_it_replays(sigmamem):
    found = json.loads(sigmamem("demo --json --out demo.jsonl")[1])
    assert found["accuracy"]["route"] > found["accuracy"]["best_fixed"] + 0.15
    assert json.loads(sigmamem("evaluate demo.jsonl --json --rules all,cascade")[1]) == found | {
        "input": ANY
    }
    assert "of the vote's cost" in sigmamem("demo")[1].replace("\n", " ").replace("  ", " ")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("imports", "unwanted"),
    [
        ("sigmamem_jax.cli.app", "jax"),
        ("sigmamem_jax.online", "flax optax orbax datasets matplotlib"),
        ("sigmamem_jax.evaluation", "flax optax orbax datasets matplotlib"),
    ],
)
def test_imports_stay_light(imports, unwanted):
    code = f"import sys, {imports}; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert imports in loaded.stdout.split()
    assert not set(unwanted.split()) & set(loaded.stdout.split())
