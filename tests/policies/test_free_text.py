"""Answers in free text, which support the answers that are like them."""

import numpy as np
import pytest

from sigmamem_jax import SigmaMem
from sigmamem_jax.evaluation import evaluate
from sigmamem_jax.events import likeness
from tests import worlds

NAMES = "Scott Wren Gaudi Hadid Piano Foster Aalto Nervi".split()
PHRASES = "{}", "It was designed by {}.", "The architect was {}, I think.", "{} drew the plans."


def sixths(first, second, task="Who designed the bridge?"):
    return likeness.codes([first, second], task)[0] >> 3


def records(count):
    """No two peers ever write the same text, and each is right six times in ten."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        gold, *others = rng.permutation(NAMES)
        said = [gold if rng.random() < 0.6 else rng.choice(others) for _ in PHRASES]
        peers = {
            peer: {"correct": bool(name == gold), "answer": phrase.format(name)}
            for peer, phrase, name in zip(worlds.PEERS, PHRASES, said, strict=True)
        }
        yield {"task": "Who designed it?", "peers": peers}


def test_a_sentence_is_like_the_name_in_it_and_the_tasks_words_do_not_count():
    assert sixths("It was designed by Scott.", "Scott") == 6
    assert sixths("Scott", "The bridge was designed by Scott.") == 6
    assert sixths("The bridge was designed by Wren.", "The bridge was designed by Scott.") == 0


@pytest.mark.parametrize(
    "pair",
    [
        ("12", "13"),
        ("There are 12 red apples.", "There are 13 red apples."),
        ("It comes to -5 degrees", "It comes to 5 degrees"),
        ("[1, 2, 3]", "[1, 2]"),
        ("1/2", "2"),
        ("A", "B"),
    ],
)
def test_letters_and_numbers_that_differ_are_never_alike(pair):
    assert sixths(*pair) == sixths(*pair[::-1]) == 0


def test_each_of_many_long_answers_is_compared_with_eight(monkeypatch):
    compared = []
    monkeypatch.setattr(likeness, "_likeness", lambda one, _: compared.append(len(one)) or 0)
    long = " ".join(map(str, range(10_000)))
    likeness.codes([f"answer number {n} {long}" for n in range(100)], "")
    assert len(compared) == 8 * 99 and max(compared) < 1000


@pytest.mark.slow
def test_the_vote_and_the_cascade_beat_every_peer_live_and_in_a_replay(tmp_path):
    log = list(records(600))
    result = evaluate(log, rules="vote,cascade,majority", confidence=0.9)
    assert min(result.accuracy["vote"], result.accuracy["cascade"]) > 0.75
    assert result.accuracy["majority"] < 0.66

    memory = SigmaMem(worlds.PEERS, feedback="full")
    answers = []
    for t, record in enumerate(log[:100]):
        made = memory.vote(record["task"], worlds.answers_of(record))
        if t == 50:
            memory.save(tmp_path / "store")
            memory = SigmaMem.load(tmp_path / "store")
        memory.feedback(made.id, worlds.labels_of(record))
        answers.append(made.answer)
    assert sum(a != b for a, b in zip(answers, result.choices("vote"), strict=False)) <= 2


def test_a_chat_follows_its_newest_topic_and_a_follow_up_keeps_the_old_one():
    rng = np.random.default_rng(0)
    words = {
        "a": "python function loop bug class".split(),
        "b": "court tenant lease appeal".split(),
    }
    memory = SigmaMem(list(words), feedback="full")

    def turn(topic):
        return {"role": "user", "content": " ".join(rng.choice(words[topic], 6))}

    for topic in list(words) * 40:
        memory.record([turn(topic)], {peer: peer == topic for peer in words})
    for old, new in "ab", "ba":
        earlier = [turn(old) for _ in range(3)]
        assert memory.route([*earlier, turn(new)]).peer == new
        assert memory.route([*earlier, {"role": "user", "content": "Go on."}]).peer == old
