import json
import subprocess
import sys

import pytest

from sigmamem_jax import SigmaMem
from tests import worlds
from tests.worlds import PEERS

COMMAND = [sys.executable, "-m", "sigmamem_jax"]


def test_the_commands_do_what_the_object_does(sigmamem):
    def run(line):
        code, out, err = sigmamem(f"{line} --json")
        assert (code, err) == (0, "")
        return json.loads(out)

    memory = SigmaMem(feedback="full")
    memory.learn(worlds.LOG)
    assert run("learn store log.jsonl --feedback full")["learned"] == 100
    routed, expected = run("route store d2w1 --top 2"), memory.route("d2w1", top=2)
    assert (routed["id"], *routed["peers"]) == (expected.id, *expected.peers)
    assert routed["confidence"] == expected.confidence
    assert run("inspect store --pending")["ids"] == [expected.id]
    voted = run(f"vote store d2w1 a=1 b=2 c=2.0 --join {expected.id}")
    assert voted["answer"] == memory.vote("d2w1", {"a": 1, "b": 2, "c": 2}, join=expected.id).answer
    assert run(f"feedback store {expected.id} a=no b=0.5 c=null")["new_labels"] == 2
    memory.feedback(expected.id, {"a": False, "b": 0.5})
    assert (
        run("inspect store --task d2w1")["estimates"]["a"] == memory.explain("d2w1")["a"].summary()
    )
    assert run("inspect store b")["accuracy"] == memory.standings()["b"].accuracy
    changed = run("peers store --remove a --rename b=z --add e --cost e=3 --lineage x=c,e")[
        "by_peer"
    ]
    assert list(changed) == ["c", "d", "e", "z"] and changed["e"]["cost"] == 3
    assert run("peers store")["by_peer"] == changed
    assert [one["lineage"] for one in changed.values()] == ["x", None, "x", None]
    assert run("budget store 2")["settings"]["budget"] == 2
    assert run("budget store none")["settings"]["budget"] is None


def test_names_and_tasks_stay_text_in_the_terminal(sigmamem):
    name = "[red]x\x1b[2J"
    sigmamem(f"init store {name} b c d")
    for line in ("peers store", f"route store task --available {name}", f"inspect store {name}"):
        assert "[red]x\\x1b[2J" in sigmamem(line)[1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("route nowhere task", "no memory is saved there"),
        ("peers nowhere --add a", "no memory is saved there"),
        ("budget store 1 --give-up 0.1", "both given"),
        ("init store a", "a store there already"),
        ("feedback store 7-00 a=true", "no decision '7-00'"),
        ("feedback store 7-00 a=maybe", "the label of 'a' is 'maybe'"),
        ("vote store task z=1", "no peer 'z'"),
        ("learn store log.jsonl --feedback full", "keeps the head and the feedback mode"),
    ],
)
def test_a_bad_command_changes_nothing(sigmamem, tmp_path, line, message):
    sigmamem("init store a b c d")
    before = (tmp_path / "store" / "sigmamem.json").read_text()
    code, out, err = sigmamem(line)
    assert (code, out) == (2, "") and message in err
    assert (tmp_path / "store" / "sigmamem.json").read_text() == before


@pytest.mark.slow
def test_two_writers_that_are_killed_lose_no_acknowledged_feedback(tmp_path):
    memory = SigmaMem(PEERS, feedback="full")
    ids = [made.id for made in memory.route_many([f"task {t}" for t in range(6)])]
    memory.save(tmp_path)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    writers = {
        p: subprocess.Popen([*COMMAND, "feedback", tmp_path, "--json"], **pipes) for p in "ab"
    }
    try:
        for id in ids:
            for peer, writer in writers.items():
                print(json.dumps({"id": id, "labels": {peer: True}}), file=writer.stdin)
            for writer in writers.values():
                assert json.loads(writer.stdout.readline()) == {"id": id, "new_labels": 1}
    finally:
        for writer in writers.values():
            writer.kill()
            writer.communicate()
    labels = [record.evidence for record in SigmaMem.load(tmp_path).standings().values()]
    assert labels == pytest.approx([6, 6, 0, 0], abs=0.01)


@pytest.mark.slow
def test_lines_before_a_bad_one_are_answered_and_kept(tmp_path):
    SigmaMem(PEERS).save(tmp_path)
    lines = '\ufeff{"task": "a"}\r\n\r\n{"task": "b", "top": 2}\n{"task": \n{"task": "c"}\n'
    done = subprocess.run([*COMMAND, "route", tmp_path], input=lines.encode(), capture_output=True)
    assert done.returncode == 2 and b"standard input, line 4" in done.stderr
    ids = [line.split("\t")[0] for line in done.stdout.decode().splitlines()]
    assert len(ids) == 2 and SigmaMem.load(tmp_path).pending == ids


@pytest.mark.slow
def test_keep_going_answers_every_line(tmp_path):
    SigmaMem(PEERS).save(tmp_path)
    lines = b'{"task": "a", "available": []}\n{"task": \n{"task": "b", "k": 2}\n{"task": "c"}\n'
    command = [*COMMAND, "route", tmp_path, "--keep-going", "--json"]
    done = subprocess.run(command, input=lines, capture_output=True)
    down, cut, unknown, good = map(json.loads, done.stdout.splitlines())
    assert down["kind"] == "NoPeerError" and "line 2" in cut["error"] and "'k'" in unknown["error"]
    assert done.returncode == 2 and SigmaMem.load(tmp_path).pending == [good["id"]]


def test_a_peer_may_have_an_equals_sign_in_its_name(sigmamem):
    assert sigmamem("init store t=0 t=1 --cost t=0=1 --cost t=1=2 --budget 1")[0] == 0
    id, answer = sigmamem("vote store task t=0=x=1 t=1=x=1")[1].split()
    assert answer == "x=1"
    assert sigmamem(f"feedback store {id} t=0=true --cost t=0=3 --release t=1")[0] == 0
    found = json.loads(sigmamem("peers store --rename t=0=t=0.0 --json")[1])
    assert (found["by_peer"]["t=0.0"]["accuracy"], found["balance"]) == (1, 1 - 3)
