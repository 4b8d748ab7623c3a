"""A user's module, loss and optimiser; longer runs; and data of other shapes and sizes."""

import dataclasses
import shutil
from contextlib import nullcontext

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from scipy.special import expit, logit

from sigmamem_jax import InputError, SigmaMem, events
from sigmamem_jax.evaluation import evaluate
from sigmamem_jax.nn import Head
from sigmamem_jax.storage import formats, snapshots
from sigmamem_jax.training import forecast_loss, shards, train_head
from sigmamem_jax.training.head import HeadProblem
from tests import worlds
from tests.paths import FIXTURES
from tests.training.test_head import SMALL, STREAM, VECTORS, assert_same, disguised, train


class Mine(nnx.Module):
    def __init__(self, rank=4):
        rngs = nnx.Rngs(0)
        self.drop, self.layer = nnx.Dropout(0.1, rngs=rngs), nnx.Linear(12, rank, rngs=rngs)

    def __call__(self, vectors):
        return self.layer(self.drop(vectors))


def regularised(head, vectors, labels):
    size = jnp.sum(head.module.layer.kernel[...] ** 2)
    return forecast_loss(head(vectors), labels) + 1e-4 * size


def train_own(out, **changes):
    parts = {"module": Mine(), "loss": regularised, "optimizer": optax.adam(0.03)}
    return train_head(STREAM, out, SMALL, vectors=VECTORS, **parts | changes)


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    out = tmp_path_factory.mktemp("own")
    return out, train_own(out)


def test_the_forecast_loss_is_a_float64_loop_over_earlier_events():
    rng = np.random.default_rng(0)
    directions, labels = (
        worlds.unit_rows(rng, 50, 3),
        np.float32(rng.choice([0, 1, np.nan], (50, 4))),
    )
    right, graded, losses = np.nan_to_num(labels), ~np.isnan(labels), []
    for t in range(50):
        fade, like = 0.99995 ** np.arange(t)[::-1], (directions[:t] @ directions[t]) ** 2
        pool = ((fade @ right[:t]).sum() + 1) / ((fade @ graded[:t]).sum() + 2)
        record = (fade @ right[:t] + 8 * pool) / (fade @ graded[:t] + 8)
        rate = (fade * like @ right[:t] + 2 * record) / (fade * like @ graded[:t] + 2)
        losses += [*-np.log(expit((2 * right[t] - 1) * logit(0.005 + 0.99 * rate)))[graded[t]]]
    assert jax.jit(forecast_loss)(directions, labels) == pytest.approx(np.mean(losses), rel=1e-4)


@pytest.mark.slow
def test_an_own_head_helps_and_loads_when_given_its_module(own, tmp_path):
    (out, run), (stream, vectors) = own, disguised(1)
    assert_same(run.model, head := Head.load(out, Mine()))
    assert evaluate(stream, rules="route", vectors=vectors, head=head).accuracy["route"] > 0.75
    memory = SigmaMem(worlds.PEERS, head=head)
    memory.feedback(memory.route(vectors[0]).id, True)
    memory.save(tmp_path)
    for loaded in (
        SigmaMem.load(tmp_path, module=Mine()),
        SigmaMem.load_or_create(tmp_path, head=head),
    ):
        assert dict(loaded.explain(vectors[1])) == dict(memory.explain(vectors[1]))
    for module, cause in [
        (None, "give that module"),
        (Mine(5), "bias has the shape"),
        (nnx.Linear(3, 3, rngs=nnx.Rngs(0)), "fails on"),
    ]:
        with pytest.raises(InputError, match=cause):
            Head.load(out, module)


class Rectified(Mine):
    def __init__(self, slope=0.9):
        super().__init__()
        self.slope = slope

    def __call__(self, vectors):
        return jax.nn.leaky_relu(super().__call__(vectors), self.slope)


def test_weights_never_load_into_another_network():
    with pytest.raises(InputError, match="gives other directions"):
        Head.load(FIXTURES / "head-v3", Rectified())


@pytest.mark.parametrize(
    ("change", "part"),
    [
        ({"module": Rectified()}, "module"),
        ({"loss": lambda head, vectors, labels: forecast_loss(head(vectors), labels)}, "loss"),
        ({"optimizer": optax.sgd(0.03)}, "optimizer"),
        ({"optimizer": optax.adam(0.02)}, "optimizer"),
    ],
)
def test_a_finished_run_refuses_other_code(change, part, own):
    with pytest.raises(InputError, match=f"a run with another {part}"):
        train_own(own[0], **change)


def test_a_finished_run_takes_the_same_code_made_anew(own):
    again = train_own(own[0])
    assert again.resumed_from and again.gain == own[1].gain


@pytest.mark.slow
def test_code_that_has_no_digest_is_judged_by_its_validation_loss(own, tmp_path):
    out = shutil.copytree(own[0], tmp_path / "out")
    stored = snapshots.load(out / "checkpoint", formats.TRAINING)
    del stored.details["identity"]["code"]  # as in a checkpoint of an earlier release
    snapshots.save(out / "checkpoint", formats.TRAINING, stored, overwrite=True)
    with pytest.raises(InputError, match="another module or loss"):
        train_own(out, module=Rectified(0.0))
    with pytest.warns(match="optimizer cannot be compared"):
        assert train_own(out).gain == own[1].gain


@pytest.mark.parametrize("version", [2, 3])
def test_each_version_of_an_own_head_still_opens(version):
    with pytest.warns(match="only the shapes") if version == 2 else nullcontext():
        head = Head.load(FIXTURES / f"head-v{version}", Mine())
    np.testing.assert_allclose(
        head.directions(VECTORS[:1])[0], [-0.1195, 0.1708, 0.5935, 0.7773], atol=1e-4
    )


def test_a_head_is_traceable(own):
    for head in (own[1].model, Head.load(FIXTURES / "head-v1")):
        vectors = VECTORS[:5, : head.width]
        for traced in (jax.jit(head.directions), jax.vmap(head.directions)):
            np.testing.assert_allclose(traced(vectors), head.directions(vectors), atol=1e-5)
        nudge = np.float32(1e-2) * np.eye(*vectors.shape, dtype=np.float32)[:, ::-1]
        change = head.directions(vectors + nudge).sum() - head.directions(vectors - nudge).sum()
        slope = jax.grad(lambda x, head=head: head.directions(x).sum())(vectors)
        assert (slope * nudge).sum() == pytest.approx(change / 2, abs=1e-3)
        of_weights = nnx.grad(lambda head, x=vectors: head.directions(x).sum())(head)
        assert optax.tree.norm(of_weights) > 0


@pytest.mark.slow
def test_a_finished_run_is_extended_and_another_starts_from_it(tmp_path):
    first = train(tmp_path / "a", steps=10)
    longer = train(tmp_path / "a", steps=40)
    assert (longer.resumed_from, len(longer.history)) == (10, 41)
    assert longer.summary()["best_validation_loss"] < first.summary()["best_validation_loss"]
    shutil.rmtree(tmp_path / "a/checkpoint")
    again = train_head(
        STREAM,
        tmp_path / "b",
        dataclasses.replace(SMALL, steps=10),
        vectors=VECTORS,
        start=tmp_path / "a",
    )
    assert again.history[0]["validation_loss"] == pytest.approx(
        longer.summary()["best_validation_loss"]
    )


def test_no_step_waits_for_the_host(tmp_path, monkeypatch):
    order, kind = [], type(jnp.zeros(()))
    fetch, draw = kind.__float__, HeadProblem.draw
    monkeypatch.setattr(kind, "__float__", lambda x: order.append("wait") or fetch(x))
    monkeypatch.setattr(
        HeadProblem, "draw", lambda self, step: order.append(step) or draw(self, step)
    )
    train(tmp_path, steps=10)
    assert order[order.index(1) :][:11] == [*range(1, 11), "wait"]


@pytest.mark.slow
def test_streams_with_other_pools_and_a_streamed_dataset_train_one_head(tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(shards, "EVENTS", 150)
    other, vectors = disguised(2)
    records = [
        r | {"peers": {f"x{p}": r["peers"][p] for p in "abc"}} for r in events.to_records(other)
    ]
    streamed = datasets.Dataset.from_list(records).to_iterable_dataset()
    run = train_head([STREAM, streamed], tmp_path, SMALL, vectors=[VECTORS, vectors])
    assert (run.model.summary()["events"], run.model.summary()["peers"]) == (800, 7)
    assert not [*tmp_path.glob("vectors-*")]
    stream, vectors = disguised(1)
    assert evaluate(stream, rules="route", vectors=vectors, head=run.model).accuracy["route"] > 0.75
