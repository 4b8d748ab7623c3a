import dataclasses
import json
import shutil

import numpy as np
import pytest
from flax import nnx
from typer.testing import CliRunner

from sigmamem_jax import SigmaMem, events, relations
from sigmamem_jax.cli.app import app
from sigmamem_jax.errors import InputError
from sigmamem_jax.evaluation import evaluate, judging
from sigmamem_jax.nn.encoders.loading import identify
from sigmamem_jax.nn.judge.prompts import Candidate
from sigmamem_jax.nn.judge.scoring import Judge
from sigmamem_jax.nn.judge.steering import Steering
from sigmamem_jax.training import SteeringSettings, train_steering
from tests import worlds
from tests.paths import FIXTURES

TINY = str(FIXTURES / "tiny-qwen3")
SETTINGS = SteeringSettings(steps=24, learning_rate=0.03, validate_every=12, checkpoint_every=12)
RULES = "judge,steered,steered_with_g,shuffled"


def world(count, seed):
    """Events and vectors. Prompts have one length and hold no clue, so only the memory helps."""
    chances, domains = worlds.specialists(count, seed)
    records = worlds.records(np.where(chances > 0.5, 0.95, 0.1), domains, seed=seed)
    return [
        r | {"task": f"{t:03}".replace("1", "x").replace("3", "y")} for t, r in enumerate(records)
    ], np.eye(4)[domains]


def train(out, settings=SETTINGS, **options):
    records, vectors = world(120, 0)
    return train_steering(
        records, out, settings, judge=TINY, head=worlds.one_hot_head(), vectors=vectors, **options
    )


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("steering")
    return out, train(out)


def test_readouts_are_the_float64_loop_over_past_events():
    rng, head = np.random.default_rng(0), worlds.one_hot_head()
    head.start_at(horizon=5, rate=3)
    stream = worlds.stream(np.where(rng.random((20, 4)) < 0.2, [np.nan] * 3 + [0.5], 0.5))
    directions = worlds.unit_rows(rng, 20, head.rank)
    state, counts = np.zeros((2, 4, head.rank, head.rank))
    found = judging.readouts(stream, directions, head)
    for phi, labels, rows in zip(directions, stream.table().labels, found, strict=True):
        there = ~np.isnan(labels)
        expected = state @ phi / (counts @ phi @ phi + 2)[:, None]
        np.testing.assert_allclose(rows, expected[there], atol=1e-5)
        written = np.nan_to_num(2 * labels - 1)[:, None, None] * np.outer(phi, phi)
        state = float(head.decay) * state + 3 * written
        counts = float(head.decay) * counts + there[:, None, None] * np.outer(phi, phi)


@pytest.mark.slow
def test_steering_lifts_the_judge_and_shuffled_readouts_do_not(trained, tmp_path):
    records, vectors = world(100, 1)
    events.write_events(events.from_records(records), tmp_path / "log.jsonl")
    np.save(tmp_path / "vectors.npy", vectors)
    arguments = [tmp_path / "log.jsonl", "--vectors", tmp_path / "vectors.npy", "--rules", RULES]
    arguments = ["evaluate", *map(str, arguments), "--judge", TINY, "--steering", str(trained[0])]
    accuracy = json.loads(CliRunner().invoke(app, [*arguments, "--json"]).stdout)["accuracy"]
    assert min(accuracy["steered"], accuracy["steered_with_g"]) > 0.7
    assert max(accuracy["judge"], accuracy["shuffled"]) < 0.5
    assert "judging" in CliRunner().invoke(app, arguments).stdout


def test_decisions_are_the_plain_loop_and_see_no_later_label(trained):
    records, vectors = world(40, 2)
    steering, judge, stream = trained[1].model, Judge(TINY), events.from_records(records)
    settings = {"rules": RULES, "vectors": vectors, "steering": steering, "judge": judge}
    result = evaluate(stream, **settings)

    state, expected = relations.init(4), []
    found = judging.readouts(stream, steering.head.directions(np.float32(vectors)), steering.head)
    for record, readouts, labels in zip(records, found, stream.table().labels, strict=True):
        candidates = [Candidate(None, entry["answer"]) for entry in record["peers"].values()]
        [utilities] = judge.utilities(
            record["task"], candidates, [np.asarray(steering.maps(readouts))]
        )
        expected.append(relations.select(state, utilities).peer)
        state = relations.write(state, 2 * labels - 1)
    np.testing.assert_array_equal(result.records["steered_with_g"].choice, expected)

    for cut in (1, 2, 3, 34):
        label = np.where(
            stream.event_of_entries() >= cut, 1 - stream.entries.label, stream.entries.label
        )
        flipped = evaluate(
            dataclasses.replace(stream, entries=stream.entries._replace(label=label)), **settings
        )
        for name in RULES.split(","):
            assert flipped.choices(name)[: cut + 1] == result.choices(name)[: cut + 1]
        assert cut > 3 or flipped.choices("steered") != result.choices("steered")


@pytest.mark.slow
def test_a_live_memory_selects_as_evaluate_does_across_a_restart(trained, tmp_path):
    class ByDomain:
        def encode(self, texts, advance=None):
            return vectors[[tasks.index(text) if text in tasks else 0 for text in texts]]

    records, vectors = world(40, 2)
    tasks, steering = [record["task"] for record in records], trained[1].model
    head = nnx.clone(steering.head)
    head.encoder = identify(ByDomain())
    settings = {"steering": dataclasses.replace(steering, head=head), "encoder": ByDomain()}
    expected = evaluate(events.from_records(records), rules="steered_with_g", **settings)
    memory, chosen = SigmaMem(worlds.PEERS, feedback="full", **settings), []
    for t, record in enumerate(records):
        made = memory.select(record["task"], answers=worlds.answers_of(record))
        if t == 20:
            memory.save(tmp_path)
            memory = SigmaMem.load(tmp_path, encoder=ByDomain())
        memory.feedback(made.id, worlds.labels_of(record))
        chosen.append(made.peer)
    assert chosen == expected.choices("steered_with_g")


@pytest.mark.slow
def test_a_stopped_run_resumes_to_the_same_maps_and_reads_each_prompt_once(
    trained, tmp_path, monkeypatch
):
    def stop(news):
        if (news.stage, news.done) == ("steering", 11):
            raise KeyboardInterrupt

    read, middle = [], Judge.middle
    monkeypatch.setattr(Judge, "middle", lambda self, p: read.append(str(p)) or middle(self, p))
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, progress=stop)
    assert train(tmp_path).resumed_from == 12
    assert len(read) == len(set(read)) > 50
    stored, expected = Steering.load(tmp_path).snapshot(), trained[1].model.snapshot()
    np.testing.assert_equal(stored.arrays, expected.arrays)


@pytest.mark.slow
def test_bfloat16_with_rematerialisation_learns_much_the_same(trained, tmp_path):
    run = train(tmp_path, dataclasses.replace(SETTINGS, dtype="bfloat16", remat=True))
    found, expected = (r.summary()["best_validation_loss"] for r in (run, trained[1]))
    assert found != expected and found == pytest.approx(expected, abs=0.1)


def test_misuse_is_refused(trained, tmp_path):
    records, vectors = world(8, 0)
    stream, steering = events.from_records(records), trained[1].model
    with pytest.raises(InputError, match=r"trained on .*tiny-qwen3.*tiny-qwen2"):
        evaluate(stream, vectors=vectors, steering=steering, judge=str(FIXTURES / "tiny-qwen2"))
    with pytest.raises(InputError, match="steered needs a trained steering"):
        evaluate(stream, rules="steered")
    with pytest.raises(InputError, match="feedback on all peers"):
        evaluate(stream, judge=TINY, feedback="chosen")
    with pytest.raises(InputError, match="holds 'steering', not a head"):
        evaluate(stream, head=trained[0])
    with pytest.raises(InputError, match='Add "response" or "answer"'):
        train_steering([{"peers": {"a": {"correct": True}}}], tmp_path, judge=TINY)


def test_version_1_still_opens_and_steers(tmp_path):
    steering = Steering.load(shutil.copytree(FIXTURES / "steering-v1", tmp_path / "steering"))
    assert float(steering.maps.gain[...]) == pytest.approx(-0.3446759)
    records, vectors = world(100, 1)
    settings = {"rules": RULES, "vectors": vectors, "steering": steering, "judge": TINY}
    assert evaluate(events.from_records(records), **settings).accuracy["steered"] > 0.7
