"""Reading the event format, and what counts as one answer."""

import gzip
import json
import re

import numpy as np
import pytest

from sigmamem_jax import events
from sigmamem_jax.errors import InputError
from sigmamem_jax.events import canonical, from_records, limits, read_events, to_records

RECORDS = [
    {
        "id": "q1",
        "task": "Café 十七乘二十三? \u2028",
        "domain": "math",
        "gold": "391",
        "peers": {
            "large": {"correct": True, "answer": "391", "response": "{391}", "cost": 0.5},
            "small": {"correct": 0.75, "answer": "2024-01-01"},
        },
    },
    {"id": "q2", "task": "", "peers": {"coder": {"correct": None}, "small": {"correct": False}}},
]
TEXT = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)
GOOD = '{"peers": {"a": {"correct": true}}}'


def read(tmp_path, content):
    path = tmp_path / "events.jsonl"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_events(path)


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        TEXT.rstrip("\n"),
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        "\n" + TEXT.replace("\n", " \n\n"),
        TEXT.encode("utf-8-sig"),
        "\ufeff" + TEXT.replace("\n", "\n\ufeff"),
        TEXT.encode("utf-16"),
        gzip.compress(TEXT.encode(), mtime=0),
        gzip.compress(TEXT.encode("utf-16"), mtime=0),
        TEXT.replace("null", "NaN").replace("true", "1.0").replace("false", "0"),
        TEXT.replace('"391"', "391"),
        TEXT.encode("utf-16-le"),
        json.dumps(RECORDS),
        json.dumps({"events": RECORDS}, indent=2),
        "".join(json.dumps(record, indent=2) + "\n" for record in RECORDS),
    ],
    ids=range(16),
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(tmp_path, content):
    assert list(to_records(read(tmp_path, content))) == RECORDS


def test_writing_and_reading_lose_nothing_and_files_are_joined_in_order(tmp_path):
    paths = tmp_path / "a.jsonl.gz", tmp_path / "b.jsonl"
    for record, path in zip(RECORDS, paths, strict=True):
        events.write_events(from_records([record]), path)
    assert list(to_records(read_events(*paths))) == RECORDS


def test_a_table_tells_absent_from_ungraded_from_wrong():
    stream = from_records(RECORDS)
    assert stream.peers == ("coder", "large", "small")
    table = stream.table()
    assert table.present.tolist() == [[False, True, True], [True, False, True]]
    np.testing.assert_array_equal(table.labels, [[np.nan, 1, 0.75], [np.nan, np.nan, 0]])
    assert list(to_records(stream.take(np.array([1, 1, 0])))) == [RECORDS[i] for i in (1, 1, 0)]


def test_an_answer_is_spoken_for_by_its_commonest_spelling():
    answers = {"a": "paris", "b": "Paris", "c": " ", "d": "Paris", "e": "Rome", "f": None}
    stream = from_records([{"peers": {name: {"answer": a} for name, a in answers.items()}}])
    assert stream.table().groups.tolist() == [[1, 1, -1, 1, 4, -1]]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"peers": ', "not valid JSON"),
        (GOOD + GOOD, "Extra data at column 36"),
        ("[1, 2]", "not an event"),
        ('{"task": "x"}', '"peers" is missing'),
        ('{"peers": {}}', "at least one peer"),
        ('{"peers": {"a": true}}', "peer 'a': found True"),
        ('{"peers": {"": {}}}', "not blank"),
        ('{"peers": {"a": {"correct": 7}}}', "peer 'a': the label is 7"),
        ('{"peers": {"a": {"correct": -1}}}', "the label is -1"),
        ('{"peers": {"a": {"correct": "false"}}}', "without quotation marks"),
        ('{"peers": {"a": {"Correct": true}}}', 'no "correct" among'),
        ('{"peers": {"a": {"cost": -2}}}', "the cost is -2"),
        ('{"peers": {"a": {"cost": Infinity}}}', "the cost is inf"),
        ('{"peers": {"a": {"correct": true}, "a": {"correct": false}}}', "'a' appears twice"),
        ('{"task": ["x"], "peers": {"a": {}}}', "Write it as text"),
        ('{"id": ' + "9" * 5000 + "}", "too many digits"),
        ("[" * 100_000, "nested over 100"),
        ('{"peers": {"a": {"answer": ' + "[" * 101 + "]" * 101 + "}}}", "nested over 100"),
    ],
    ids=range(18),
)
def test_a_bad_line_gives_its_file_number_and_cause(tmp_path, line, cause):
    with pytest.raises(InputError, match=r"events\.jsonl, line 3: .*" + re.escape(cause)):
        read(tmp_path, f"{GOOD}\n\n{line}\n{GOOD}")


def test_unreadable_files_are_named(tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"missing\.jsonl: cannot read"):
        read_events(tmp_path / "missing.jsonl")
    with pytest.raises(InputError, match="has no events"):
        read(tmp_path, "\n")
    with pytest.raises(InputError, match="cut short or damaged"):
        read(tmp_path, gzip.compress(TEXT.encode())[:-12])
    monkeypatch.setattr(limits, "LINE_CHARACTERS", 50)
    with pytest.raises(InputError, match="line 1: the line is over 50"):
        read(tmp_path, TEXT)


SAME = [
    ["1,000", "1000.0", " $1000 ", "1e3", "+1000", "１０００", "1000."],
    ["(b)", "B.", "b", "B)", "(B)."],
    ["-5", "−5", "-$5", "$-5.00"],
    ["0", "-0", "0.0"],
    [".5", "0.50"],
    ["New  York.", "new york"],
    ["2024-01-01"],
    ["2024"],
    ["1,5"],
    ["15"],
    ["007"],
    ["7"],
    ["2²"],
    ["22"],
    ["qozx", "QOZX"],
    ["qoZx"],
    ["Straße", "STRASSE"],
    ["'abc'"],
    ["'ABC'"],
    ["123456789012345678901234567890123"],
    ["123456789012345678901234567890124"],
]


def test_spellings_of_one_answer_meet_and_different_answers_do_not():
    forms = [{canonical(spelling) for spelling in spellings} for spellings in SAME]
    assert [len(form) for form in forms] == [1] * len(SAME)
    assert len(set.union(*forms)) == len(SAME)
    assert canonical("2024-01-01") == "2024-01-01"
    assert canonical("  ") is None


def test_the_demo_stream_is_graded_against_its_gold_answers():
    stream = events.demo_stream()
    assert (len(set(stream.tasks)), len(stream.peers), len(set(stream.domains))) == (2000, 4, 6)
    for record in to_records(stream):
        for entry in record["peers"].values():
            assert entry["correct"] == (entry.get("answer") == record["gold"])
            assert entry.get("answer", "") in entry["response"].lower()
