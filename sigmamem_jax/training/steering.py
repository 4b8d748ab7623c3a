"""Training the steering maps, with the judge and the head frozen."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, ArrayLike, Float, Int

from sigmamem_jax._base.folders import Folder
from sigmamem_jax._base.progress import Listener
from sigmamem_jax.errors import InputError
from sigmamem_jax.evaluation import judging
from sigmamem_jax.events import Stream
from sigmamem_jax.events.readers.reading import Data, as_stream
from sigmamem_jax.kernels.precision import contract, in_32_bits
from sigmamem_jax.nn import models
from sigmamem_jax.nn.decoder import Decoder
from sigmamem_jax.nn.encoders.loading import OWN_VECTORS, Encoder
from sigmamem_jax.nn.encoders.vector_cache import VectorCache
from sigmamem_jax.nn.head import Head
from sigmamem_jax.nn.judge import scoring as judges
from sigmamem_jax.nn.judge.prompts import Prompt
from sigmamem_jax.nn.judge.scoring import Judge, Rows
from sigmamem_jax.nn.judge.steering import Maps, Steering
from sigmamem_jax.training import data, loop
from sigmamem_jax.training.data import Events
from sigmamem_jax.training.head import embed, train_head
from sigmamem_jax.training.loop import Run
from sigmamem_jax.training.losses import choice_loss
from sigmamem_jax.training.parallel import Loss
from sigmamem_jax.training.run_folder import RunFolder
from sigmamem_jax.training.settings import HeadSettings, SteeringSettings

_MIDDLE_LAYERS = "sigmamem-middle-layers"
_FREE_PACE = 0.05


@in_32_bits
def train_steering(
    events: Data,
    out: Folder,
    settings: SteeringSettings | None = None,
    *,
    judge: str,
    head: Head | Folder | None = None,
    encoder: str | Encoder | None = None,
    vectors: Float[ArrayLike, "events width"] | None = None,
    progress: Listener | None = None,
) -> Run[Steering]:
    """Learn W and g, and save them in `out` with their head. Call it again to resume.

    Args:
        events: as in `train_head`, with a response or an answer for the peers.
        out: a folder for the steering, its checkpoint, metrics.jsonl and loss.png.
        settings: by default `SteeringSettings()`.
        judge: a Llama, Qwen2 or Qwen3 model's hub name or folder.
        head: a trained head or its folder. Without it, one is first trained into `out`/head.
        encoder: by default the head's, or "hashed".
        vectors: your own embedding of each task, used in place of an encoder.
        progress: called with a `Progress` at each step.
    """
    stream = as_stream(events)
    settings = SteeringSettings.of(settings)
    judging.require_replies(stream)
    folder = RunFolder(out, settings)
    frozen = Judge(judge, max_tokens=settings.max_tokens, dtype=settings.dtype, cache=False)
    folder.require_same(events=data.fingerprint(stream), judge=frozen.identity.fingerprint)
    if head is None:
        same_split = HeadSettings(
            seed=settings.seed,
            validation=settings.validation,
            shuffle=settings.shuffle,
            test=0,
            objective="choice",
        )
        source = {"encoder": encoder, "vectors": vectors, "progress": progress}
        head = train_head(stream, folder.path / "head", same_split, **source).model  # type: ignore[arg-type]
    head = models.load(head).head
    assert head is not None
    if head.form == "own":
        raise InputError("a steering cannot store a head of your own module. Give a stock head.")
    if vectors is None:
        encoder = head.encoder.load(encoder, "the head")
    else:
        head.encoder.require(OWN_VECTORS, "the head")
    _, embedded = embed(stream, encoder, vectors, progress)
    own = [] if vectors is None else [embedded]
    folder.require_same(directions=data.fingerprint(stream, *head.snapshot().arrays.values(), *own))

    problem = SteeringProblem.of(stream, embedded, head, frozen, settings, folder.path)

    def finish(maps: Maps, _: object) -> Steering:
        maps.weights = nnx.Param(contract("rf,fw->rw", problem.features, maps.weights[...]))
        steering = Steering(maps, head, frozen.identity, settings.max_tokens)
        steering.save(folder.path, overwrite=True)
        return steering

    run = loop.fit("steering", problem, settings, folder, finish, progress)
    shutil.rmtree(folder.path / _MIDDLE_LAYERS, ignore_errors=True)
    return run


class Example(NamedTuple):
    rows: Rows
    readouts: Float[ArrayLike, "candidates features"]
    labels: Float[ArrayLike, " candidates"]  # NaN for padding too


class Frozen(NamedTuple):
    model: Decoder
    verdicts: Int[ArrayLike, " 2"]


@dataclass(frozen=True)
class EventLoss:
    remat: bool

    def __call__(self, maps: Maps, frozen: Frozen, event: Example, _: bool) -> Float[Array, ""]:
        shifts = maps(event.readouts)
        utilities = judges.steered(*frozen, event.rows, shifts, self.remat)
        return choice_loss(utilities[None], jnp.asarray(event.labels)[None])


@dataclass(frozen=True)
class SteeringProblem:
    """The memory replays every event, and the judge reads only those that a step draws."""

    model: Maps
    judge: Judge
    stream: Stream
    features: Float[Array, "rank features"]  # W is this times the matrix that is trained
    readouts: dict[int, Float[np.ndarray, "candidates rank"]]
    schedule: Int[np.ndarray, "steps batch"]
    validation: list[int]
    middles: VectorCache
    loss: Loss

    @classmethod
    def of(
        cls,
        stream: Stream,
        vectors: Float[np.ndarray, "events width"],
        head: Head,
        judge: Judge,
        settings: SteeringSettings,
        out: Path,
    ) -> "SteeringProblem":
        split = data.split(stream, vectors, settings)
        useful = data.contested(stream)
        rng = np.random.default_rng(settings.seed)
        held = rng.permutation(split.validation[useful[split.validation]])
        validation = held[: settings.max_validation_events].tolist()
        schedule = _epochs(split.training[useful[split.training]], settings, rng)
        used = {*validation, *schedule.ravel().tolist()}
        # Training readouts come from training events alone, so no held-back label shapes the maps.
        directions = head.directions(vectors)
        readouts = _readouts(stream, directions, head, split.order, set(validation))
        readouts |= _readouts(stream, directions, head, split.training, used)
        for event in used:  # refuse a prompt that is too long now, and not an hour in
            judging.prompt(judge, stream, event)
        features = jnp.asarray(_features(directions[split.training]))
        maps = Maps(features.shape[1], judge.model.config.width, settings.seed)
        cache = VectorCache(out / _MIDDLE_LAYERS, judge.cache_name)
        loss = EventLoss(settings.remat)
        return cls(maps, judge, stream, features, readouts, schedule, validation, cache, loss)

    @property
    def frozen(self) -> Frozen:
        return Frozen(self.judge.model, self.judge.verdicts)

    def draw(self, step: int) -> list[int]:
        return self.schedule[step - 1].tolist()  # type: ignore[no-any-return]

    def stack(self, examples: Sequence[int]) -> Example:
        prompts = [judging.prompt(self.judge, self.stream, event) for event in examples]
        length = max(int(prompt.lengths.max()) for prompt in prompts)
        rows = [judges.rows(prompt, self._middle(prompt), length) for prompt in prompts]
        offsets = self.stream.offsets
        labels = self.stream.entries.label.astype(np.float32)
        return Example(
            Rows(_stacked([r.hidden for r in rows]), _stacked([r.ends for r in rows])),
            _stacked([self.readouts[event] for event in examples]) @ np.asarray(self.features),
            _stacked([labels[offsets[t] : offsets[t + 1]] for t in examples], np.nan),
        )

    def _middle(self, prompt: Prompt) -> Float[np.ndarray, "packed width"]:
        key = judges.cache_key(prompt)
        stored = self.middles.get([key]).get(key)
        if stored is None:
            stored = self.judge.middle(prompt).ravel()
            self.middles.put([key], stored[None])
        return stored.reshape(-1, self.judge.model.config.width)


def _features(directions: Float[np.ndarray, "events rank"]) -> Float[np.ndarray, "rank features"]:
    """First u, with u·φ ≈ 1 on every task, so that u·r is near the peer's score. Then r, shrunk.

    Trained freely on a few hundred events, W learns which domains' memories happened to mislead.
    """
    identity = np.eye(directions.shape[1], dtype=np.float32)
    common = np.linalg.solve(directions.T @ directions + identity, directions.sum(axis=0))
    return np.column_stack([common, _FREE_PACE * identity])


def _epochs(
    events: Events, settings: SteeringSettings, rng: np.random.Generator
) -> Int[np.ndarray, "steps batch"]:
    needed = settings.steps * settings.batch
    passes = [rng.permutation(events) for _ in range(needed // len(events) + 1)]
    return np.concatenate(passes)[:needed].reshape(-1, settings.batch)


def _readouts(
    stream: Stream,
    directions: Float[np.ndarray, "events rank"],
    head: Head,
    replayed: Events,
    wanted: set[int],
) -> dict[int, Float[np.ndarray, "candidates rank"]]:
    found = judging.readouts(stream.take(replayed), directions[replayed], head)
    return {t: rows for t, rows in zip(replayed.tolist(), found, strict=True) if t in wanted}


def _stacked(arrays: Sequence[ArrayLike], padding: float = 0) -> Float[np.ndarray, "examples ..."]:
    """Padded to the most candidates."""
    parts = [np.asarray(array) for array in arrays]
    shape = (len(parts), max(map(len, parts)), *parts[0].shape[1:])
    stacked = np.full(shape, padding, parts[0].dtype)
    for row, part in zip(stacked, parts, strict=True):
        row[: len(part)] = part
    return stacked
