"""Other tools' logs: real samples, their ordinary variants, and the limits on any input."""

import gzip
import io
import json
import shutil
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from sigmamem_jax.errors import InputError
from sigmamem_jax.events import from_records, limits, read_events, remarks, to_records
from sigmamem_jax.events.readers import files
from tests import worlds

zipfile = files._zipfile()
SAMPLES = {
    "wide_routellm_gsm8k.csv": (61, 2, [33, 48]),
    "wide_routerbench_arc.csv": (23, 11, [22]),
    "per_model_mmlu_pro_Yi-6B.json": (63, 1, [19]),
    "lm_eval_*": (3, 2, [1, 2]),
    "inspect_arc_qwen.json": (3, 1, [1]),
    "promptfoo_results.json": (3, 1, [2]),
    "crowd_long_dog_*": (807, 109, []),
}


def right(stream):
    counts = np.bincount(stream.entries.peer, np.nan_to_num(stream.entries.label))
    return dict(zip(stream.peers, counts, strict=True))


def read(value, **options):
    return read_events(io.StringIO(json.dumps(value)), **options)


@pytest.mark.parametrize("pattern", SAMPLES)
def test_a_real_sample_is_read_rightly_however_it_is_saved_again(pattern, public, tmp_path):
    paths, (events, peers, best) = sorted(public("formats").glob(pattern)), SAMPLES[pattern]
    stream = read_events(*paths)
    assert (len(stream), len(stream.peers)) == (events, peers)
    assert sorted(right(stream).values())[peers - len(best) :] == best
    for encoding in ("utf-8-sig", "utf-16"):
        for path in paths:
            content = path.read_text("utf-8")
            if path.suffix == ".csv":
                frame = pd.read_csv(path, keep_default_na=False, dtype=str)
                frame = frame.replace(r"^(\d+)\.(\d+(e-\d+)?)$", r"\1,\2", regex=True)
                content = "A title\n\n" + frame.to_csv(sep=";", index=False)
            elif path.suffix == ".json":
                content = json.dumps(
                    json.loads(content), indent=1 if encoding == "utf-16" else None
                )
            (tmp_path / path.name).write_text(content, encoding, newline="\r\n")
        assert list(to_records(read_events(tmp_path))) == list(to_records(stream))


def test_the_details_of_the_real_samples(public):
    folder = public("formats")
    bench = read_events(folder / "wide_routerbench_arc.csv")
    assert (bench.entries.cost > 0).all() and bench.tasks[0].startswith("George wants")
    assert (read_events(folder / "per_model_mmlu_pro_Yi-6B.json").entries.answer < 0).sum() == 3
    harness = read_events(*folder.glob("lm_eval_samples*"))
    assert right(harness) == {"gemma3:12b-u1": 1, "gemma3:12b-it-q4_K_M": 2}
    assert harness.tasks[0].startswith("Two trains")
    crowd = read_events(
        folder / "crowd_long_dog_answer.csv", gold=folder / "crowd_long_dog_truth.csv"
    )
    assert (len(crowd.entries.label), crowd.entries.label.sum()) == (8070, 5620)
    assert not any(crowd.tasks)
    assert read_events(folder / "inspect_popularity.eval").ids[-1].endswith("/10")


def test_inspect_logs_are_joined_and_epochs_averaged(tmp_path):
    def sample(id, value):
        asked = [
            {"role": "system", "content": "Be brief"},
            {"role": "user", "content": [{"text": f"Q {id}"}]},
        ]
        return {
            "id": id,
            "input": asked,
            "scores": {"first": {"value": value}, "other": {"value": 1}},
        }

    header = {"version": 2, "eval": {"model": "a", "task": "t"}}
    samples = [
        sample(*pair) for pair in [(1, "C"), (2, "P"), (3, float("nan")), (4, "N"), (1, "I")]
    ]
    (tmp_path / "a.json").write_text(json.dumps(header | {"samples": samples}))
    with zipfile.ZipFile(tmp_path / "b.eval", "w", zipfile.ZIP_ZSTANDARD) as archive:
        archive.writestr("header.json", json.dumps(header | {"eval": {"model": "b", "task": "t"}}))
        for id in (2, 1):
            archive.writestr(f"samples/{id}_epoch_1.json", json.dumps(sample(id, "C")))
    stream, nan = read_events(tmp_path), np.nan
    assert stream.tasks == ["Q 1", "Q 2", "Q 3", "Q 4"]
    np.testing.assert_equal(stream.table().labels, [[0.5, 1], [0.5, 1], [nan, nan], [0, nan]])
    assert right(read_events(tmp_path, metric="other")) == {"a": 4, "b": 2}


def test_the_harness_counts_a_question_once_whatever_its_filters(tmp_path):
    rows = [
        {"doc_id": id, "doc": {"question": f"Q {id}"}, "filtered_resps": ["7"], "filter": filter}
        | {"metrics": ["exact_match"], "exact_match": float(filter == "loose" or id)}
        for filter in ("strict", "loose")
        for id in (0, 1)
    ]
    (folder := tmp_path / "org__a").mkdir()
    (folder / "samples_my_task_2025-01-01T10-00-00.1.jsonl").write_text(
        "\n".join(map(json.dumps, rows))
    )
    shutil.copytree(folder, tmp_path / "b")
    (tmp_path / "b/results_2025-01-01T10-00-00.1.json").write_text(
        '{"results": {}, "n-shot": {}, "model_name": "bee"}'
    )
    stream = read_events(tmp_path)
    assert (right(stream), stream.domains) == ({"bee": 1, "org/a": 1}, ["my_task"] * 2)
    assert right(read_events(tmp_path, metric="exact_match,loose"))["bee"] == 2


def test_promptfoo_parts_providers_and_does_not_grade_an_outage():
    rows = [
        {
            "testIdx": 0,
            "promptIdx": n,
            "provider": {"id": "x", "label": label},
            "vars": {"q": "Why"},
        }
        | {"success": not reason, "failureReason": reason}
        for n, (label, reason) in enumerate([("", 0), ("", 1), ("named", 2)])
    ]
    [record] = to_records(read({"results": {"results": rows}}))
    found = {peer: entry["correct"] for peer, entry in record["peers"].items()}
    assert found == {"x #1": True, "x #2": False, "named": None}
    with pytest.raises(InputError, match="result 2: this is not as promptfoo writes it"):
        read({"results": {"results": [rows[0], rows[1] | {"vars": 5}]}})


def test_released_records():
    first = {"id": 1, "uid": "u", "problem": "P", "answer": "4", "task_type": "math"}
    first |= {
        "peer_correct": {"peer_0": 0.5, "peer_1": 0.6},
        "peer_metadata": {"peer_0": {"model": "m"}},
    }
    second = first | {"uid": "v", "correctness_by_peer": {"peer_0": 1, "peer_1": 0}}
    stream = read([first, second])
    assert (stream.ids, stream.peers, stream.golds) == (["u", "v"], ("m", "peer_1"), ["4", "4"])
    assert stream.table().labels.tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    ("limit", "content", "message"),
    [
        ("FREE_BYTES", gzip.compress(b"\n" * 20_000_000), "decompresses to over"),
        ("LINE_CHARACTERS", b"task,a\n" + b"x" * 20_000_000, "line 2: the line is over"),
        ("LINE_CHARACTERS", b'[{"a": "' + b"x" * 20_000_000, "no JSON value ends within"),
        ("DOCUMENT_CHARACTERS", b'{\n"a": "' + b"x" * 20_000_000, "no JSON value ends within"),
        ("COLUMNS", b"task" + b",a" * 2000, "over 1,000 columns"),
        (
            "PEERS",
            b"id,model,correct\n" + b"".join(b"1,p%d,1\n" % p for p in range(2000)),
            "over 1,000 peers",
        ),
        ("CELLS", pd.DataFrame({"task": ["x"] * 2000}).to_parquet(), "over 1,000 cells"),
    ],
    ids=range(7),
)
def test_past_a_limit_a_file_is_refused_in_bounded_memory(
    limit, content, message, tmp_path, monkeypatch
):
    monkeypatch.setattr(limits, limit, 1000)
    (tmp_path / "log").write_bytes(content)
    tracemalloc.start()
    with pytest.raises(InputError, match=message):
        read_events(tmp_path / "log")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16_000_000


def test_a_zip_bomb_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FREE_BYTES", 1000)
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/workbook.xml", " " * 5_000_000)
    with pytest.raises(InputError, match="decompresses to over"):
        read_events(tmp_path / "a.xlsx")


@pytest.mark.parametrize("named", [True, False])
def test_grouping_is_noticed_by_domain_or_by_words(named):
    records = worlds.records(*worlds.specialists(300))
    grouped = sorted(records, key=lambda record: record["domain"])
    for order, expected in ((records, False), (grouped, True)):
        stream = from_records(r if named else r | {"domain": None} for r in order)
        assert remarks.is_grouped(stream) == expected


def test_the_commands_say_what_they_read_and_convert_loses_nothing(sigmamem, tmp_path):
    rows = [
        {"Prompt": r["task"], "Subject": r["domain"], "notes": "x"} | worlds.labels_of(r)
        for r in sorted(worlds.LOG, key=lambda record: record["domain"])
    ]
    pd.DataFrame(rows).to_csv("wide.csv", index=False)
    code, out, _ = sigmamem("evaluate wide.csv --rules beta")
    said = out[: out.index("Accuracy")]
    assert code == 0 and "add --shuffle" in out
    assert all(words in said for words in ("wide table", "task: Prompt", "notes", "100 events"))
    shuffled = json.loads(sigmamem("evaluate wide.csv --rules beta --shuffle --json")[1])
    assert "notes" not in shuffled
    assert sigmamem("convert wide.csv --shuffle --out e.jsonl.gz")[0] == 0
    assert (
        json.loads(sigmamem("evaluate e.jsonl.gz --rules beta --json")[1])["accuracy"]
        == shuffled["accuracy"]
    )
    assert sigmamem("convert log.jsonl")[1] == (tmp_path / "log.jsonl").read_text()
    assert (
        json.loads(sigmamem("learn store wide.csv --peer-columns a,b,c,d --json")[1])["learned"]
        == 100
    )
    assert "no table has a column 'q'" in sigmamem("convert wide.csv --column task=q")[2]
