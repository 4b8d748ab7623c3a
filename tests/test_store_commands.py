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
    routed, expected = run("route store d2w1 --top 2"), memory.route("d2w1", k=2)
    assert (routed["id"], *routed["peers"]) == (expected.id, *expected.peers)
    voted = run(f"vote store d2w1 a=1 b=2 c=2.0 --id {expected.id}")
    assert voted["answer"] == memory.vote("d2w1", {"a": 1, "b": 2, "c": 2}, id=expected.id).answer
    assert run(f"feedback store {expected.id} a=no b=0.5 c=null")["new_labels"] == 2
    memory.feedback(expected.id, {"a": False, "b": 0.5})
    assert run("inspect store --task d2w1")["a"]["score"] == memory.explain("d2w1")["a"].score
    assert run("inspect store b")["accuracy"] == memory.records()["b"].accuracy
    changed = run("peers store --remove a --rename b=z --add e --cost e=3")["peers"]
    assert list(changed) == ["c", "d", "e", "z"] and changed["e"]["cost"] == 3
    assert run("peers store")["peers"] == changed


def test_names_and_tasks_stay_text_in_the_terminal(sigmamem):
    name = "[red]x\x1b[2J"
    sigmamem(f"init store {name} b c d")
    for line in ("peers store", f"route store task --available {name}", f"inspect store {name}"):
        assert "[red]x\\x1b[2J" in sigmamem(line)[1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("route nowhere task", "no memory is saved there"),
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
    labels = [record.labels for record in SigmaMem.load(tmp_path).records().values()]
    assert labels == pytest.approx([6, 6, 0, 0], abs=0.01)


@pytest.mark.slow
def test_lines_before_a_bad_one_are_answered_and_kept(tmp_path):
    SigmaMem(PEERS).save(tmp_path)
    lines = '\ufeff{"task": "a"}\r\n\r\n{"task": "b", "top": 2}\n{"task": \n{"task": "c"}\n'
    done = subprocess.run([*COMMAND, "route", tmp_path], input=lines.encode(), capture_output=True)
    assert done.returncode == 2 and b"standard input, line 4" in done.stderr
    ids = [line.split("\t")[0] for line in done.stdout.decode().splitlines()]
    assert len(ids) == 2 and SigmaMem.load(tmp_path).pending == ids
