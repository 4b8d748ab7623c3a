"""A log gives the same events in any shape of table, however it was saved."""

import bz2
import csv
import gzip
import io
import json
import lzma
import random

import datasets
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from sigmamem_jax.errors import InputError
from sigmamem_jax.events import read_events, to_records
from sigmamem_jax.events.readers import tables

WORDS = ["café", "a,b", 'say "hi"', "x;y", "two\nlines", "tab\there", "€5", "what", "is", "it"]
SPELLINGS = [("1", "0"), ("TRUE", "FALSE"), ("yes", "no"), ("1.0", "0.0"), ("Pass", " fail ")]
SPELLINGS += [("100%", "0%"), ("WAHR", "FALSCH"), ("+1", "-1")]


def drawn(rng, halves=True):
    """Tasks, and each peer's label on each. The first task has a right peer and a wrong one."""
    peers = rng.sample(["small", "Large 2.5", "org/coder-7b", "seed-1.6"], rng.randint(2, 4))
    options = [1, 1, 1, 0, 0, 0, None] + [0.5] * halves
    log = {
        f"q{t} {' '.join(rng.choices(WORDS, k=3))}": {p: rng.choice(options) for p in peers}
        for t in range(rng.randint(5, 12))
    }
    for labels in list(log.values())[:3]:
        labels.update({peer: i % 2 for i, peer in enumerate(peers)})
    return log


def labels(stream):
    return {r["task"]: {p: e["correct"] for p, e in r["peers"].items()} for r in to_records(stream)}


def wide(log, written=lambda label: label):
    peers = list(next(iter(log.values())))
    return [
        ["task", *peers],
        *([task, *(written(row[p]) for p in peers)] for task, row in log.items()),
    ]


def long(log, written=lambda label: label):
    rows = (
        [task, peer, written(label)] for task, row in log.items() for peer, label in row.items()
    )
    return [["question", "model", "is_correct"], *rows]


def text(rows, **dialect):
    csv.writer(file := io.StringIO(), **dialect).writerows(rows)
    return file.getvalue()


def read(tmp_path, content, name="log.csv", **options):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_events(tmp_path / name, **options)


@pytest.mark.parametrize("seed", range(10))
def test_a_table_as_people_save_it_reads_like_the_clean_one(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "_BATCH_CELLS", 16)
    for rng in map(random.Random, range(30 * seed, 30 * seed + 30)):
        (right, wrong), separator = rng.choice(SPELLINGS), rng.choice(",;\t")
        log = drawn(rng, halves=wrong != "-1")
        written = {1: right, 0: wrong, 0.5: "0.5", None: rng.choice(["", "NA", "#N/A", "nan"])}
        if separator == ";":
            written = {label: cell.replace(".", ",") for label, cell in written.items()}
        shape = rng.choice([wide, long])
        header, *rows = shape(log, written.get)
        cased = 1 if shape is wide else 3
        header[:cased] = map(rng.choice([str.upper, str.title, " {} ".format]), header[:cased])
        if rng.random() < 0.3:
            header, rows = ["", *header], [[i, *row] for i, row in enumerate(rows)]
        blank = rng.choice([[], [""] * len(header)])
        rows.insert(rng.randrange(len(rows)), rng.choice([blank, header]))
        title = rng.choice([[], [["Results, May"], blank], [["Model results", *blank[1:]]]])
        content = text([*title, header, *rows, blank], delimiter=separator, lineterminator="\n")
        content = content.replace("\n", rng.choice(["\n", "\r\n", "\r"]))
        encoded = content.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252", "utf-32"]))
        stream = read(
            tmp_path, rng.choice([bytes, gzip.compress, bz2.compress, lzma.compress])(encoded)
        )
        assert list(labels(stream).items()) == list(log.items()), content


@pytest.mark.parametrize("shape", [wide, long])
def test_every_container_gives_the_same_events(shape, tmp_path, monkeypatch):
    header, *rows = shape(log := drawn(random.Random(1)))
    records = [dict(zip(header, row, strict=True)) for row in rows]
    arrow, book = pa.Table.from_pylist(records), openpyxl.Workbook()
    for row in [["A title"], [], header, *rows]:
        book.active.append(row)
    book.create_sheet("Notes").append(["Graded in May"])
    book.save(tmp_path / "a.xlsx")
    pa.parquet.write_table(arrow, tmp_path / "no-suffix")
    pd.DataFrame(records).to_feather(tmp_path / "a.feather")
    datasets.DatasetDict(test=datasets.Dataset(arrow)).save_to_disk(tmp_path / "saved")
    (tmp_path / "a.json").write_text(json.dumps(records, indent=1))
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    asked = []
    monkeypatch.setattr(
        datasets, "load_dataset", lambda *name: asked.append(name) or datasets.Dataset(arrow)
    )
    objects = [records, arrow, pd.DataFrame(records).set_index(header[0]), datasets.Dataset(arrow)]
    for source in [
        *tmp_path.iterdir(),
        *objects,
        io.StringIO(text([header, *rows])),
        "owner/log:v2",
    ]:
        assert labels(read_events(source)) == log, source
    assert asked == [("owner/log", "v2")]


@pytest.mark.parametrize(
    "pattern",
    [
        "{peer}.csv",
        "{peer}/{part}.csv",
        "{part}/{peer}.csv",
        "{peer}_{part}.csv",
        "run-{part}-{peer}.csv",
    ],
)
@pytest.mark.parametrize("ids", ["none", "shared", "row numbers"])
def test_a_file_or_folder_for_each_model_is_joined_on_the_task(pattern, ids, tmp_path):
    rng = random.Random(0)
    log = {f"task number {t}": {p: rng.randint(0, 1) for p in ("a", "b.1", "c")} for t in range(12)}
    parts = {"x": list(log)[:6], "y_pro": list(log)[6:]} if "part" in pattern else {"": list(log)}
    for peer in ("a", "b.1", "c"):
        for part, tasks in parts.items():
            order = rng.sample(tasks, len(tasks))
            id = {"none": lambda _: "", "shared": tasks.index, "row numbers": order.index}[ids]
            rows = [[id(task), task, log[task][peer], rng.random()] for task in order]
            (path := tmp_path / pattern.format(peer=peer, part=part)).parent.mkdir(exist_ok=True)
            path.write_text(text([["id", "prompt", "correct", "latency"], *rows]))
    (tmp_path / "README.md").write_text("Notes")
    (tmp_path / "config.json").write_text('{"temperature": 0}')
    stream = read_events(tmp_path)
    assert labels(stream) == log and len(stream) == 12
    assert all(name in " ".join(stream.origin.notes) for name in ("README", "config", "latency"))


@pytest.mark.parametrize(
    ("x", "y", "peers"),
    [
        ("gpt-4o_x gpt-4o-mini_x", "gpt-4o_y gpt-4o-mini_y", "gpt-4o gpt-4o-mini"),
        ("a_it_x b_it_x c_it_x", "a_it_y_pro b_it_y_pro", "a_it b_it c_it"),
        ("x_a x_b", "y_a y_b, z_a", "a b"),
        ("llama-8b_x llama-70b_x", "qwen-8b_y qwen-70b_y", None),
        ("x_llama-8b x_llama-70b", "y_qwen-8b y_qwen-70b", None),
        ("llama-8b", "qwen-8b", None),
    ],
)
def test_file_names_are_parted_only_where_topics_share_a_peer(x, y, peers, tmp_path):
    for topic, names in enumerate([x, *y.split(",")]):
        for name in names.split():
            rows = [[f"task {t} of {topic}", t % 2] for t in range(6)]
            (tmp_path / f"{name}.csv").write_text(text([["prompt", "correct"], *rows]))
    assert list(read_events(tmp_path).peers) == sorted((peers or f"{x} {y}").split())


GRADED = {"one two": {"a": True, "b": False}, "three four": {"a": None, "b": True}}


@pytest.mark.parametrize(
    ("content", "gold"),
    [
        ('task,gold,a,b\none two,1000,"1,000",B\nthree four,B,,(b)\n', None),
        ("task,a_pred,b_pred,answer\none two,x,y,X\nthree four,,y,y\n", None),
        ("task,a,b\none two,x,y\nthree four,,y\n", "task,truth\nthree four,y\none two,x\n"),
        (
            "id,worker,label\n1,a,0\n1,b,1\n2,a,\n2,b,1\n",
            "id,text,label\n1.0,one two,0\n2,three four,1",
        ),
        (
            "task,model,pred,label\none two,a,1,1\none two,b,0,1\n"
            "three four,a,,0\nthree four,b,0,0",
            None,
        ),
        (
            '{"task": "one two", "scores": {"a": 1, "b": 0}}\n'
            '{"task": "three four", "scores": {"b": 1}}',
            None,
        ),
        (
            "sep=;\ntask;a;b;oracle;is_hard\none two;1;0;1;0\nthree four;;1;1;1\nTotal;1;1;2;1\n",
            None,
        ),
        ('task\ta\tb\tnote\none two\t1\t0\t"odd" quotes\nthree four\t\t1\t"\n', None),
    ],
    ids=range(8),
)
def test_answers_are_graded_and_other_columns_are_no_peers(content, gold, tmp_path):
    assert labels(read(tmp_path, content, gold=gold and io.StringIO(gold))) == GRADED


@pytest.mark.parametrize(
    ("content", "message", "options", "expected"),
    [
        (
            "task,a,b\nx y,1,0\nz w,7,10",
            r"line 3, column 'a'.*--scale",
            {"scale": (0, 10)},
            [0.1, 0, 0.7, 1],
        ),
        ("task,a,b\nx y,1,-1\nz w,0,1", "outside 0 to 1", {"scale": (-1, 1)}, [1, 0, 0.5, 1]),
        ("task,a,b,x\nx y,1,0,3\nz w,0,1,4", "column 'x'.*--ignore", {"ignore": "X"}, [1, 0, 0, 1]),
        ("task,gold,a,b\nx y,1,1,0\nz w,0,0,0", "--cells", {"cells": "answers"}, [1, 0, 1, 1]),
        (
            "task,gold,a,b\nx y,no,yes,no\nz w,yes,no,no",
            "--cells",
            {"cells": "labels"},
            [1, 0, 0, 0],
        ),
        ("task,worker,label\n1,a,1\n1,b,0", "--gold", {"columns": {"correct": "label"}}, [1, 0]),
        (
            "q,who,ok\nx y,a,1\nx y,b,0",
            None,
            {"columns": {"task": "q", "peer": "who", "correct": "ok"}},
            [1, 0],
        ),
        ("task,a,best\nx y,1,0", None, {"peer_columns": ["a", "b*"]}, [1, 0]),
    ],
    ids=range(8),
)
def test_an_ambiguity_is_named_and_a_flag_settles_it(content, message, options, expected, tmp_path):
    if message:
        with pytest.raises(InputError, match=rf"log\.csv.*{message}"):
            read(tmp_path, content)
    assert read(tmp_path, content, **options).entries.label.tolist() == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("task,a,b\nx,1,0\ny,1,maybe\nz,0,1", "line 3, column 'b': 'maybe' is no label"),
        ("task,a,b\nx,1,0\ny, z,1,0", "line 3: it has 4 cells"),
        ('task,a,b\nx,1,0\n"y,1,0\nz,1,1', "line 3: a quotation mark"),
        ("task,a,a\nx,1,0", "two columns are named 'a'"),
        ("x,1,0\ny,0,1", "no header"),
        ("task,a,b\n", "no events"),
        ("task,model,answer\nx,a,B", "--gold FILE"),
        ("task,model,correct\nx,a,1\n,b,0", "line 3: the row names no task"),
        ('task,model,correct,cost\nx,a,1,"1,200"', "thousands or decimals"),
        ('[{"task": "x", "a": 1},\n{"task": "y", "a": 0}', "line 2.*not valid JSON"),
        (b"\x80\x04K\x01.", "pickle"),
        (b"PAR1 and no more", "damaged"),
        (b"PK\x03\x04 and no more", "damaged"),
    ],
    ids=range(13),
)
def test_a_fault_names_its_place(content, message, tmp_path):
    with pytest.raises(InputError, match=rf"log\.csv.*{message}"):
        read(tmp_path, content)


def test_repeats_and_conflicts_are_reported(tmp_path):
    merged = read(tmp_path, "id,model,correct\n1,a,1\n1,b,1\n1,a,0\n1,b,1\n")
    assert merged.entries.label.tolist() == [0.5, 1]
    assert "merged: 2" in merged.origin.notes[0] and "1 case, such as 'a'" in merged.origin.notes[1]
    kept = read(tmp_path, "id,a,b\n1,1,0\n2,1,1\n1,0,0\n")
    assert len(kept) == 3 and "id: 1" in kept.origin.notes[0] and "conflict" in kept.origin.notes[1]
    with pytest.raises(InputError, match=r"line 3: the gold answer of '1' is 'y'.*line 2"):
        read(tmp_path, "id,model,answer\n1,a,x\n", gold=io.StringIO("id,gold\n1,x\n1,y\n"))


def test_a_mostly_empty_table_has_absent_peers(tmp_path):
    stream = read(tmp_path, "task,a,b,c\nx y,1,,\nz w,,0,\nu v,,,1\n")
    assert labels(stream) == {"x y": {"a": 1}, "z w": {"b": 0}, "u v": {"c": 1}}


@pytest.mark.parametrize("seed", range(4))
def test_a_damaged_file_is_read_or_refused_and_nothing_else(seed, tmp_path):
    rng = random.Random(seed)
    header, *rows = long(drawn(rng))
    frame = pd.DataFrame(rows, columns=header)
    frame.to_excel(workbook := io.BytesIO())
    wholes = [frame.to_csv().encode(), frame.to_json(orient="records").encode(), frame.to_parquet()]
    refused = 0
    for whole in [*wholes, workbook.getvalue(), gzip.compress(wholes[0])] * 15:
        at = rng.randrange(len(whole))
        harmed = whole[:at] + rng.choice([b"", rng.randbytes(1) + whole[at + 1 :]])
        try:
            assert len(read(tmp_path, harmed))
        except InputError as error:
            refused += 1
            assert "log.csv" in str(error)
    assert refused > 30


CLEAN = "question,a,b\none two,1,0\nthree four,,1\n"


@pytest.mark.parametrize(
    "content",
    [
        *(
            CLEAN + footer
            for footer in (",1,0.5", "Grand Total,1,1\n% correct,100%,50%", "Exported 2024-01-01,,")
        ),
        *(
            pd.read_csv(io.StringIO(CLEAN)).to_json(orient=way)
            for way in ("columns", "index", "split", "table")
        ),
        "question,a,b,both_correct,max,pass_rate,a_f1,top_p\n"
        "one two,1,0,0,1,.5,.3,.9\nthree four,,1,0,1,1,.2,.9",
        "text,y_true,a_pred,a_score,b_pred,b_score\n"
        "one two,x,x,.6,z,.9\nthree four,z,timeout,.1,z,.7",
        "question,system,correct\none two,a,1\none two,b,0\nthree four,a,\nthree four,b,1",
        "question,A,B,answer,a,b\none two,12,15,A,1,0\nthree four,7,9,B,,1",
        json.dumps(
            {
                "question": list(GRADED),
                "gold": [["x", "w"], ["z", "v"]],
                "a_pred": ["w", None],
                "b_pred": ["z", "v"],
            }
        ),
    ],
    ids=range(12),
)
def test_footers_leaks_and_confidences_are_not_taken_for_results(content, tmp_path):
    assert labels(read(tmp_path, content)) == GRADED


def test_side_files_and_a_column_of_errors(tmp_path):
    (tmp_path / "by_topic.csv").write_text("category,a,b\nmath,0.9,0.5")
    (tmp_path / "costs.csv").write_text("question,a,b\none two,0.1,0.2")
    read(tmp_path, CLEAN)
    assert len(stream := read_events(tmp_path)) == 2 and labels(stream) == GRADED
    failures = "question,model,failed\nx y,a,TRUE\nx y,b,0"
    with pytest.raises(InputError, match="--scale 1:0"):
        read(tmp_path, failures)
    assert labels(read(tmp_path, failures, columns={"correct": "failed"}, scale=(1, 0))) == {
        "x y": {"a": 0, "b": 1}
    }


def test_an_answer_that_all_share_is_the_gold_one(tmp_path):
    stream = read(tmp_path, "question,model,answer,correct\nx y,a,4,1\nx y,b,4,0")
    assert stream.golds == ["4"] and (stream.entries.answer < 0).all()
