import dataclasses
import json
import os
import shutil
import subprocess
import sys
import time

import jax
import numpy as np
import pytest

from sigmamem_jax import SigmaMem, events
from sigmamem_jax.errors import DivergedError, InputError
from sigmamem_jax.evaluation import evaluate
from sigmamem_jax.nn import load_encoder
from sigmamem_jax.nn.encoders.loading import OWN_VECTORS
from sigmamem_jax.nn.head import Head
from sigmamem_jax.storage import formats, snapshots
from sigmamem_jax.training import HeadSettings, data, shards, train_head
from sigmamem_jax.training.head import HeadProblem, window_loss
from sigmamem_jax.training.losses import choice_loss
from tests import worlds
from tests.paths import FIXTURES, ROOT

SMALL = HeadSettings(
    rank=8, window=64, steps=200, batch=3, learning_rate=0.02, dropout=0.1, checkpoint_every=100
)


def disguised(seed):
    """Specialists whose domain shows only in directions of small variance, which PCA drops."""
    chances, domains = worlds.specialists(400, seed)
    noise = np.random.default_rng(seed).standard_normal((400, 12)) * np.repeat([1, 0.1], [8, 4])
    vectors = (noise + np.eye(12)[8 + domains]).astype(np.float32)
    return worlds.stream(chances, domains, seed=seed), vectors


STREAM, VECTORS = disguised(0)


def train(out, settings=SMALL, **changes):
    return train_head(STREAM, out, dataclasses.replace(settings, **changes), vectors=VECTORS)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("head")
    return out, train(out)


def problem_of(stream, vectors):
    shard = shards.shard(stream, vectors, data.split(stream, vectors, SMALL))
    return HeadProblem.of([shard], OWN_VECTORS, SMALL)


def assert_same(first, second, tolerance=0.0):
    for name, array in first.snapshot().arrays.items():
        np.testing.assert_allclose(second.snapshot().arrays[name], array, atol=tolerance, rtol=0)


def test_the_choice_loss_is_its_formula():
    utilities = np.log([[1, 2, 3, 4.0]] * 5, dtype=np.float32)
    nan = np.nan
    labels = [[1, 0, 1, 0], [0, nan, 1, 0.5], [1, 1, 1, 1], [0, 0, nan, 0], [nan] * 4]
    loss, gradient = jax.value_and_grad(choice_loss)(utilities, np.float32(labels))
    np.testing.assert_allclose(loss, -(np.log(4 / 10) + np.log(5 / 8)) / 2, rtol=1e-6)
    assert np.isfinite(gradient).all() and not gradient[2:].any() and gradient[1, 1] == 0


def test_the_window_loss_is_a_float64_loop_over_past_events_only(trained):
    head = trained[1].model
    problem = problem_of(STREAM, VECTORS)
    window = jax.tree.map(lambda x: x[0], problem.stack(problem.draw(1)))
    directions = head.directions(window.vectors).astype(float)
    decay, losses = float(head.decay) ** window.spacing, []
    for t, labels in enumerate(window.labels):
        weights = decay ** np.arange(t)[::-1] * (directions[:t] @ directions[t]) ** 2
        odds = np.exp(
            float(head.rate) * weights @ (2 * window.labels[:t] - 1) / (weights.sum() + 2)
        )
        if 0 < labels.mean() < 1:
            losses.append(-np.log(odds @ labels / odds.sum()))
    found = jax.jit(window_loss, static_argnums=3)(head, problem.frozen, window, False)
    np.testing.assert_allclose(found, np.mean(losses), rtol=1e-4)


def test_a_head_routes_new_tasks_for_other_peers_better_than_no_head(trained):
    stream, vectors = disguised(1)
    stream = dataclasses.replace(stream, peers=("w", "x", "y", "z"))
    settings = {"rules": "route,paper_route", "vectors": vectors}
    with_head = evaluate(stream, head=trained[0], **settings).accuracy
    without = evaluate(stream, rules="paper_route", vectors=vectors, rank=8, decay=1).accuracy
    assert min(with_head.values()) > 0.75 > 0.55 > without["paper_route"]


def test_the_published_form_is_its_formula(tmp_path):
    head = train(tmp_path, form="centroids", steps=0).model
    split = data.split(STREAM, VECTORS, SMALL)
    training, domains = VECTORS[split.training], np.array(STREAM.domains)[split.training]
    standard = (training - training.mean(axis=0)) / training.std(axis=0).clip(head.scale[...].min())
    centroids = np.stack([standard[domains == d].mean(axis=0) for d in sorted(set(domains))])
    unit = lambda rows: rows / np.linalg.norm(rows, axis=1, keepdims=True)  # noqa: E731
    shares = np.exp(unit(standard) @ unit(centroids).T / 0.1)
    expected = unit(shares @ np.asarray(head.projection[...]))
    np.testing.assert_allclose(Head.load(tmp_path).directions(training), expected, atol=1e-4)


def test_a_run_leaves_metrics_a_plot_and_its_best_head(trained):
    out, run = trained
    lines = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
    assert lines == run.history and [line["step"] for line in lines] == list(range(len(lines)))
    assert (out / "loss.png").read_bytes().startswith(b"\x89PNG")
    assert run.summary()["best_validation_loss"] < run.summary()["start_validation_loss"] - 0.03
    assert run.gain["verdict"] == "better" and run.gain["reason"].startswith("The head helps")
    assert_same(run.model, Head.load(out))
    assert train(out).summary() == run.summary() | {"resumed_from": len(lines) - 1}


def test_a_head_that_validates_worse_is_never_returned(tmp_path):
    """Only training events follow the rule, so whatever is learned from them misleads."""
    held = np.isin(np.arange(400), data.split(STREAM, VECTORS, SMALL).validation)
    chances = np.where(VECTORS[:, :1] > 0, [[1, 0, 0, 0]], [[0, 1, 0, 0]])
    chances = np.where(held[:, None], chances, worlds.specialists(400)[0])
    stream = worlds.stream(chances, worlds.specialists(400)[1])
    vectors = VECTORS * np.float32([1.5] + [1] * 11)
    start = problem_of(stream, vectors).model
    run = train_head(stream, tmp_path, dataclasses.replace(SMALL, patience=2), vectors=vectors)
    assert (run.summary()["best_step"], run.summary()["steps"]) == (0, 20)
    assert_same(start, Head.load(tmp_path))


def test_a_repeated_task_falls_on_one_side():
    twice = STREAM.take(np.tile(np.arange(400), 2))
    split = data.split(twice, np.tile(VECTORS, (2, 1)), SMALL)
    assert sum(len(set(side % 400)) for side in split[1:]) == 400
    assert 120 < len(split.validation) < 200


@pytest.mark.slow
def test_a_loss_that_is_not_finite_leaves_the_last_checkpoint(tmp_path, monkeypatch, trained):
    stack, draw, drawn = HeadProblem.stack, HeadProblem.draw, []
    with monkeypatch.context() as patch:
        patch.setattr(
            HeadProblem, "draw", lambda self, step: drawn.append(step) or draw(self, step)
        )
        patch.setattr(
            HeadProblem,
            "stack",
            lambda self, keys: (w := stack(self, keys))._replace(
                vectors=w.vectors * (np.nan if 105 in drawn else 1)
            ),
        )
        with pytest.raises(DivergedError, match="not finite at step 105"):
            train(tmp_path)
    stored = snapshots.load(tmp_path / "checkpoint", formats.TRAINING)
    assert stored.details["history"][-1]["step"] == 100
    assert all(np.isfinite(array).all() for array in stored.arrays.values())
    assert np.isfinite(Head.load(tmp_path).directions(VECTORS)).all()
    assert_same(train(tmp_path).model, trained[1].model)


def command(folder):
    events.write_events(STREAM, folder / "log.jsonl")
    np.save(folder / "vectors.npy", VECTORS)
    lines = [f"{key} = {json.dumps(value)}" for key, value in dataclasses.asdict(SMALL).items()]
    (folder / "head.toml").write_text("\r\n".join(lines), "utf-8-sig")
    arguments = "train head log.jsonl --out out --vectors vectors.npy --config head.toml"
    return [sys.executable, "-m", "sigmamem_jax", *arguments.split()]


@pytest.mark.slow
def test_a_killed_command_resumes_to_the_same_head(tmp_path, trained):
    metrics = tmp_path / "out" / "metrics.jsonl"
    with subprocess.Popen(command(tmp_path), cwd=tmp_path) as process:
        while process.poll() is None and not (
            metrics.exists() and '"step": 101' in metrics.read_text()
        ):
            time.sleep(0.002)
        process.kill()
    resumed = train(tmp_path / "out")
    assert resumed.resumed_from == 100
    assert_same(resumed.model, trained[1].model)
    losses = [json.loads(line).get("loss") for line in metrics.read_text().splitlines()]
    assert losses == [line.get("loss") for line in trained[1].history]


@pytest.mark.slow
def test_two_devices_give_the_head_of_one_though_the_batch_is_odd(tmp_path, trained):
    watch = (
        "from sigmamem_jax.training import parallel; from sigmamem_jax.cli.app import main;"
        "inner = parallel._gradient;"
        "parallel._gradient = lambda *a: print(len(a[3].vectors.addressable_shards),"
        " a[3].vectors.addressable_shards[0].data.shape) or inner(*a); main()"
    )
    arguments = [sys.executable, "-c", watch, *command(tmp_path)[3:]]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}
    printed = subprocess.check_output(arguments, cwd=tmp_path, env=environment, text=True)
    assert "2 (1, 64, 12)" in printed and "Validation loss fell" in printed
    assert_same(Head.load(tmp_path / "out"), trained[1].model, tolerance=5e-3)


def test_another_run_or_someone_elses_file_is_left_alone(trained, tmp_path):
    with pytest.raises(InputError, match="a run with steps 200, not 50"):
        train(trained[0], steps=50)
    with pytest.raises(InputError, match="a run with other vectors"):
        train_head(STREAM, trained[0], SMALL, vectors=2 * VECTORS)
    (tmp_path / "metrics.jsonl").write_text("mine")
    with pytest.raises(InputError, match="would replace it"):
        train(tmp_path)
    assert (tmp_path / "metrics.jsonl").read_text() == "mine"


def test_a_head_refuses_other_vectors_and_names_both(trained):
    with pytest.raises(InputError, match=r"made with your own vectors.*used with hashed"):
        evaluate(STREAM, head=trained[0], encoder=load_encoder())
    with pytest.raises(InputError, match="width=12"):
        evaluate(STREAM, head=trained[0], vectors=VECTORS[:, :5], rules="beta")


def test_a_dataset_reads_as_its_records():
    import datasets

    chances = np.where(np.random.default_rng(0).random((30, 4)) < 0.2, np.nan, 0.5)
    records = worlds.records(np.vstack([[0.5] * 4, chances]), costs=[1, 2, 3, 4])
    stream = events.read_events(datasets.Dataset.from_list(records))
    assert list(events.to_records(stream)) == list(events.to_records(events.from_records(records)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("step = 3", "no setting 'step'"),
        ("steps = -1", "steps is -1"),
        ("learning_rate = 'fast'", "Give a finite number"),
        ("form = 'mlp'", "general or centroids"),
        ("steps: 3", "no TOML config"),
    ],
)
def test_a_bad_config_is_named(tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(InputError, match=f"bad.toml: .*{message}"):
        HeadSettings.load(tmp_path / "bad.toml")


def test_too_few_events_are_refused(tmp_path):
    with pytest.raises(InputError, match="each side needs 4"):
        train_head(STREAM.take(np.arange(6)), tmp_path)


def test_the_recipes_are_valid():
    from sigmamem_jax.training import SteeringSettings

    recipes = sorted((ROOT / "train").glob("*.toml"))
    kinds = [HeadSettings if path.name.startswith("head") else SteeringSettings for path in recipes]
    assert len({kind.load(path) for kind, path in zip(kinds, recipes, strict=True)}) == 4


def test_version_1_of_a_head_and_of_a_checkpoint_still_open(tmp_path):
    fixtures, (chances, domains) = FIXTURES, worlds.specialists(200)
    stored = Head.load(fixtures / "head-v1")
    direction = stored.directions(np.eye(4, dtype=np.float32))[0]
    np.testing.assert_allclose(direction, [0.2957, 0.1152, -0.1945, -0.9281], atol=1e-4)
    np.testing.assert_allclose([stored.decay, stored.rate], [0.992143, 5.444969], rtol=1e-5)
    out = shutil.copytree(fixtures / "training-v1", tmp_path / "out")
    settings = HeadSettings(rank=4, window=64, steps=10)
    run = train_head(worlds.stream(chances, domains), out, settings, vectors=np.eye(4)[domains])
    assert run.resumed_from == 10
    np.testing.assert_array_equal(run.model.projection[...], stored.projection[...])


def test_a_colleague_can_see_what_a_head_is(trained, sigmamem, tmp_path):
    out, run = trained
    shutil.copytree(out, tmp_path / "gift/head", ignore=shutil.ignore_patterns("checkpoint"))
    found = json.loads(sigmamem("inspect gift/head --json")[1])["head"]
    assert found == run.model.summary() and found["peers"] == 4
    assert found["best_validation_loss"] == run.summary()["best_validation_loss"]
    assert "general" in sigmamem("inspect gift/head")[1]
    assert SigmaMem(["x"], head=tmp_path / "gift/head").summary()["head"] == found

    shutil.copytree(out / "checkpoint", tmp_path / "stopped/checkpoint")
    for folder, hint in [("gift", "Did you mean"), ("log.jsonl", "unpack"), ("stopped", "again")]:
        with pytest.raises(InputError, match=hint):
            Head.load(tmp_path / folder)
    with pytest.raises(InputError, match="a training run's model"):
        SigmaMem(["x"], head=run)
