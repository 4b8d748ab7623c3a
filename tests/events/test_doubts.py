"""Tables that are easy to misread: each is read rightly, or doubted with flags that work."""

import json
import random
import re
import shlex
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest

from sigmamem_jax import SigmaMem
from sigmamem_jax.events import read_events, to_records

N = 40
_rng = random.Random(0)
TASKS = [f"Is claim {t} true?" for t in range(N)]
SMALL, LARGE, MID, FLAG = (_rng.sample([1] * k + [0] * (N - k), N) for k in (12, 30, 20, 36))
TRUTH, LETTERS = [bool(x) for x in SMALL], ["ABCD"[t % 4] for t in range(N)]
BOTH = {"small": 0.3, "large": 0.75}


def wide(**more):
    return pd.DataFrame({"question": TASKS, "small": SMALL, "large": LARGE} | more)


def long(label="correct", **more):
    cells = {"question": TASKS * 2, "model": ["small"] * N + ["large"] * N, label: SMALL + LARGE}
    return pd.DataFrame(cells | more)


def answers(gold, **peers):
    return pd.DataFrame({"question": TASKS, "gold": gold} | peers)


def with_row(frame, *row):
    return frame.to_csv(index=False) + ",".join(map(str, row)) + "\n"


def matrix(header, models=("acme/small-1b", "acme/large-70b")):
    rows = [header, *([name, *labels] for name, labels in zip(models, (SMALL, LARGE), strict=True))]
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def pivot():
    return long(cost=0.5).pivot(index="question", columns="model", values=["correct", "cost"])


def save(table, name="log.csv"):
    Path(name).write_text(table if isinstance(table, str) else table.to_csv(index=False), "utf-8")
    return name


def accuracies(records):
    rows = [{peer: entry["correct"] for peer, entry in r["peers"].items()} for r in records]
    return len(rows), pd.DataFrame(rows, dtype=float).mean().round(3).to_dict()


MODELS = {"acme/small-1b": 0.3, "acme/large-70b": 0.75}
PLAIN = {
    "a flag that follows from the peers": (wide(both=np.multiply(SMALL, LARGE)), BOTH),
    "measurements named as such": (wide(latency=np.linspace(0, 1, N)), BOTH),
    "peers named like settings": (
        wide(few_shot=MID, old_version=MID),
        BOTH | {"few_shot": 0.5, "old_version": 0.5},
    ),
    "a peer named like another's label": (
        wide(**{"small-Score": MID}),
        BOTH | {"small-Score": 0.5},
    ),
    "each peer's other figures": (wide(small_steps=range(N), large_steps=3), BOTH),
    "a row of means, by any name": (with_row(wide(), "Quote", 0.3, 0.75), BOTH),
    "a row of sums": (with_row(wide(), "Richtig", 12, 30), BOTH),
    "tasks named like footers": (wide(question=[f"Source: line {t}" for t in range(N)]), BOTH),
    "a task named like a total": (wide(question=[*TASKS[1:], "sum"]), BOTH),
    "a row a model": (matrix(["", *range(1, N + 1)]), MODELS),
    "a column named model": (matrix(["model", *TASKS], BOTH), BOTH),
    "two header rows": (pivot().swaplevel(axis=1).to_csv(), BOTH),
    "a pivot table": (pivot().to_csv(), BOTH),
    "the status of each call": (long("score", success=True), BOTH),
    "yes for True": (answers(TRUTH, a_pred="yes", b_pred="no"), {"a": 0.3, "b": 0.7}),
    "options with their text": (answers(LETTERS, a="A) Lima", b="B"), {"a": 0.25, "b": 0.25}),
    "worked answers": (
        answers(range(N), a=[f"Add 3, 4. The answer is {t or 9}." for t in range(N)], b_pred=7),
        {"a": 0.975, "b": 0.025},
    ),
    "letters for numbered options": (answers([0, 1, 2, 3] * 10, a_pred="A"), {"a": 0.25}),
    "sets": (
        answers(['["x", "y"]'] * N, a_pred='["y", "x"]', b_pred=["x", "['x', 'y']"] * 20),
        {"a": 1, "b": 0.5},
    ),
    "labels under the names of a battle": (
        wide(winner="x").rename(columns={"small": "model_a", "large": "model_b"}),
        {"model_a": 0.3, "model_b": 0.75},
    ),
}


@pytest.mark.parametrize("case", PLAIN)
def test_it_is_read_rightly_with_no_doubt(case, tmp_path):
    table, expected = PLAIN[case]
    stream = read_events(save(table, tmp_path / "log.csv"))
    assert (accuracies(to_records(stream)), stream.origin.doubts) == ((N, expected), ())


YES_NO = ["yes" if truth else "no" for truth in TRUTH]
DOUBTFUL = {  # with the flag that is right, and what it gives
    "always right": (wide(sane=1), "--ignore sane", BOTH),
    "never right": (wide(tiny=0), "--keep tiny", BOTH | {"tiny": 0}),
    "a flag": (wide(verified=FLAG), "--ignore verified", BOTH),
    "spelt otherwise": (wide(safe=np.bool(FLAG)), "--ignore safe", BOTH),
    "a leak": (wide(ceiling=np.maximum(SMALL, LARGE)), "--ignore ceiling", BOTH),
    "a measurement": (wide(overlap=np.linspace(0, 1, N)), "--ignore overlap", BOTH),
    "a peer named like a flag": (wide(n_gram=MID), "--keep n_gram", BOTH | {"n_gram": 0.5}),
    "a peer named like a role": (wide(agent=MID), "--keep agent", BOTH | {"agent": 0.5}),
    "two labels": (long("score", success=FLAG * 2), "--column correct=score", BOTH),
    "ticks": (wide().replace({0: "", 1: "✓"}), "--blank wrong", BOTH),
    "answers or labels": (
        answers(TRUTH, a=MID, b=LARGE),
        "--cells answers",
        {"a": np.equal(SMALL, MID).mean(), "b": np.equal(SMALL, LARGE).mean()},
    ),
    "labels against the gold answers": (
        answers(LETTERS, a_pred=LETTERS, a_correct=MID, b_pred="A", b_correct=MID),
        "--cells answers",
        {"a": 1, "b": 0.25},
    ),
    "a copy of the gold answers": (
        answers(LETTERS, a="A", key=LETTERS),
        "--ignore key",
        {"a": 0.25},
    ),
    "answers in another form": (
        answers(LETTERS, a_pred="A", b_pred=["first", "last"] * 20),
        "--ignore b",
        {"a": 0.25},
    ),
    "models down the side": (
        matrix(["", *(f"{w}{t}" for t, w in enumerate(LETTERS))]),
        "--rows peers",
        MODELS,
    ),
    "a total that does not add up": (
        with_row(wide().replace({1: 0.5}), "Average", 0.9, 0.1),
        "--ignore Average",
        {"small": 0.15, "large": 0.375},
    ),
}


@pytest.mark.parametrize("case", DOUBTFUL)
def test_a_doubt_comes_first_and_each_of_its_flags_gives_what_it_says(case, sigmamem):
    table, right, expected = DOUBTFUL[case]
    status, _, told = sigmamem(["convert", save(table)])
    offered = dict(re.findall(r"^  (--.*?)(?:, as it was read here,)? gives (.*)$", told, re.M))
    assert status == 0 and told.startswith("In doubt:") and right in offered and len(offered) == 2
    for flag, promised in offered.items():
        status, out, told = sigmamem(["convert", "log.csv", *shlex.split(flag)])
        events, found = accuracies(map(json.loads, out.splitlines()))
        assert status == 0 and promised.startswith(f"{events} events")
        assert all(
            found[p] == pytest.approx(int(x) / 100, abs=0.006)
            for p, x in re.findall(r"(\S+) (\d+)%", promised)
        )
        if flag == right:
            assert (events, found) == (N, expected) and "In doubt" not in told


def test_the_verdict_is_unknown_until_a_flag_settles_it(sigmamem):
    line = f"evaluate {save(wide(verified=1))} --rules beta,best_fixed"
    doubted, settled = (
        json.loads(sigmamem(f"{line} --json {f}")[1]) for f in ("", "--ignore verified")
    )
    assert doubted["verdict"] == {"beta": "unknown"} != settled["verdict"]
    assert doubted["notes"][0] == doubted["input"]["doubts"][0]
    assert sigmamem(line)[1].startswith("In doubt: This may be no peer")
    with pytest.warns(UserWarning, match="--ignore verified"):
        SigmaMem(["small"]).learn("log.csv")


@pytest.mark.parametrize(
    ("table", "said", "remedy"),
    [
        (
            wide(coder=[*MID[:16], *["refused"] * 24]),
            "line 18, column 'coder'.*--ignore",
            "--ignore coder",
        ),
        (wide().replace({1: 10}), "--scale 0:10", "--scale 0:10"),
        (wide().to_csv(index=False, sep="^"), "--delimiter", "--delimiter ^"),
        (long("ok?", fine=1), "--column correct=NAME", "--column correct=ok?"),
        (long().rename(columns={"question": "Frage"}), "--column task=NAME", "--column task=Frage"),
        (
            wide()
            .set_index("question")
            .T.mul(10)
            .rename_axis("model")
            .rename(columns=lambda q: "x" * len(q) + q.split()[2])
            .to_csv(),
            "--rows peers",
            "--rows peers --scale 0:10",
        ),
        (
            with_row(wide()[:0], "Zwischensumme", 5, 9) + wide().to_csv(index=False),
            "--ignore NAME",
            "--ignore Zwischensumme",
        ),
    ],
    ids=range(7),
)
def test_the_remedy_in_a_refusal_works(table, said, remedy, sigmamem):
    status, _, error = sigmamem(["convert", save(table)])
    assert status == 2 and re.search(said, error), error
    out = sigmamem(f"convert log.csv {remedy}")[1]
    assert accuracies(map(json.loads, out.splitlines())) == (N, BOTH)


def test_another_encoding_is_named(tmp_path):
    (path := tmp_path / "log.csv").write_text("question,a,b\nСколько будет два?,1,0\n", "cp1251")
    assert "--encoding" in read_events(path).origin.notes[0]
    assert read_events(path, encoding="cp1251").tasks == ["Сколько будет два?"]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_late_and_a_piece_may_end_within_one(encoding, tmp_path):
    for pad in ("", "x"):
        content = f"question,a\n{pad}{'x ' * 600_000},1\n{'café ' * 400_000}é,0\n"
        (path := tmp_path / "log.csv.gz").write_text(content, encoding)
        assert read_events(path).tasks[1].endswith("café é")


def test_folders_and_files_of_subjects_are_domains(tmp_path):
    for subject, part in (("Art", wide()[:20]), ("Law", wide()[20:])):
        (tmp_path / "wide").mkdir(exist_ok=True)
        save(part, tmp_path / "wide" / f"{subject}.csv")
        for peer in BOTH:
            (folder := tmp_path / "own" / peer / subject).mkdir(parents=True)
            replies = part[peer].map(["I weigh all four, and settle on option B.", "A"].__getitem__)
            own = part[["question"]].assign(answer="A", response=replies, option={"A": 0.1})
            own.to_json(folder / "output.json", orient="records")
    for folder in ("wide", "own"):
        stream = read_events(tmp_path / folder)
        assert (accuracies(to_records(stream)), {*stream.domains}) == ((N, BOTH), {"Art", "Law"})


def test_a_class_label_is_read_by_its_names(tmp_path):
    kind = datasets.ClassLabel(names=["correct", "incorrect"])
    data = datasets.Dataset.from_pandas(long().assign(correct=lambda t: 1 - t.correct))
    data = data.cast_column("correct", kind)
    data.to_parquet(tmp_path / "log.parquet")
    for source in (data, tmp_path / "log.parquet"):
        assert accuracies(to_records(read_events(source))) == (N, BOTH)


def test_a_chat_is_the_same_task_in_every_file_and_in_a_route(tmp_path):
    parts = [{"type": "image_url", "image_url": {}}, {"type": "text", "text": "And this?"}]
    turns = [("system", "Be kind"), ("user", "Why?"), ("assistant", "So."), ("user", parts)]
    chat = [{"role": role, "content": content} for role, content in turns]
    own = [{field: chat, "peers": {"a": {"correct": True}}} for field in ("task", "messages")]
    cells = pd.DataFrame({"messages": [chat, json.dumps(chat)], "a": [1, 0]})
    text = "Why?\n\u2029And this?"  # A paragraph separator marks the newest turn.
    for source in (own, cells, save(cells, tmp_path / "log.csv")):
        assert read_events(source).tasks == [text] * 2
    memory = SigmaMem(["a", "b"])
    memory.learn(wide().rename(columns={"small": "a", "large": "b"}))
    chatted, typed, other = (memory.explain(task) for task in (chat, text, TASKS[0]))
    assert chatted == typed != other


def test_propensities_seconds_and_spend_are_kept():
    frame = long(propensity=0.25, latency_ms=1500, spend=0.01)
    expected = {"correct": bool(SMALL[0]), "cost": 0.01, "propensity": 0.25, "seconds": 1.5}
    records = [*to_records(read_events(frame))]
    assert records[0]["peers"]["small"] == expected
    assert next(to_records(read_events(records, ignore="large")))["peers"] == {"small": expected}
