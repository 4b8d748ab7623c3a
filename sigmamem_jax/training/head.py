"""Training a head, by differentiating through the chunked replay of past events."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Float, Int, UInt8

from sigmamem_jax._base.folders import Folder
from sigmamem_jax._base.progress import Listener, counter
from sigmamem_jax.events import Stream
from sigmamem_jax.events.readers.reading import Data, as_stream
from sigmamem_jax.kernels.precision import in_32_bits
from sigmamem_jax.nn.encoders import loading as encoders
from sigmamem_jax.nn.encoders.loading import Encoder, Identity
from sigmamem_jax.nn.head import MAX_HORIZON, Head, Provenance, unit
from sigmamem_jax.policies import readout, tally
from sigmamem_jax.training import data, head_start, loop
from sigmamem_jax.training.data import Events, Split
from sigmamem_jax.training.loop import Run
from sigmamem_jax.training.losses import choice_loss
from sigmamem_jax.training.parallel import Objective, params_of
from sigmamem_jax.training.run_folder import RunFolder
from sigmamem_jax.training.settings import HeadSettings

_SPAN = 4  # a window is a random part of this many times its events, in their order
_MAX_VALIDATION_WINDOW, _MAX_VALIDATION_WINDOWS = 2048, 16
_FIRST_HORIZONS, _FIRST_RATES = (16, 128, 1024, MAX_HORIZON), (2, 6, 18, 54)


@in_32_bits
def train_head(
    events: Data,
    out: Folder,
    settings: HeadSettings | None = None,
    *,
    encoder: str | Encoder | None = None,
    vectors: Float[ArrayLike, "events width"] | None = None,
    progress: Listener | None = None,
) -> Run[Head]:
    """Learn φ(x), the decay and the rate, and save the head in `out`. Call it again to resume.

    Args:
        events: a `Stream`, or anything that `read_events` takes.
        out: a folder for the head, its checkpoint, metrics.jsonl and loss.png.
        settings: by default `HeadSettings()`.
        encoder: as in `evaluate`. The head works with this encoder only.
        vectors: your own embedding of each task, used in place of an encoder.
        progress: called with a `Progress` at each step.
    """
    stream, settings = as_stream(events), HeadSettings.of(settings)
    folder = RunFolder(out, settings)
    identity, embedded = embed(stream, encoder, vectors, progress)
    folder.require_same(encoder=identity.fingerprint, events=data.fingerprint(stream))
    if vectors is not None:
        folder.require_same(vectors=data.fingerprint(stream, embedded))

    def finish(head: Head, losses: dict[str, float]) -> Head:
        domains = len(set(filter(None, stream.domains)))
        head.provenance = Provenance(len(stream), len(stream.peers), domains, **losses)
        head.save(folder.path, overwrite=True)
        return head

    problem = HeadProblem.of(stream, embedded, identity, settings)
    return loop.fit("head", problem, settings, folder, finish, progress)


def embed(
    stream: Stream,
    encoder: str | Encoder | None,
    vectors: Float[ArrayLike, "events width"] | None,
    progress: Listener | None,
) -> tuple[Identity, Float[np.ndarray, "events width"]]:
    if vectors is not None:
        return encoders.OWN_VECTORS, encoders.own_vectors(vectors, len(stream), encoder)
    loaded, advance = encoders.load_encoder(encoder), counter(progress, "encode", len(stream))
    return encoders.identify(loaded), encoders.encode_tasks(loaded, stream.tasks, advance)


class Window(NamedTuple):
    vectors: Float[ArrayLike, "events width"]
    labels: Float[ArrayLike, "events peers"]
    domains: Int[ArrayLike, " events"]
    spacing: Float[ArrayLike, ""]  # how many of the stream's events each of these stands for
    noise: UInt8[ArrayLike, "events width"]  # for dropout; on a CPU, NumPy draws it much faster


class Regularisation(NamedTuple):
    dropout: float
    domain_weight: float


def window_loss(
    head: Head, regularisation: Regularisation, window: Window, training: bool
) -> Float[Array, ""]:
    """Each event is scored from the events before it, and never from its own label."""
    vectors, labels, domains, spacing, noise = map(jnp.asarray, window)
    standard, extra = head.standardise(vectors), jnp.zeros(())
    if training:
        dropout = regularisation.dropout
        standard = jnp.where(noise / 256 >= dropout, standard / (1 - dropout), 0)
        errors = optax.softmax_cross_entropy_with_integer_labels(
            head.group_logits(standard), jnp.maximum(domains, 0)
        )
        extra = regularisation.domain_weight * jnp.where(domains >= 0, errors, 0).mean()
    empty, decay = readout.init(labels.shape[1], head.rank), head.decay**spacing
    _, sums = tally.replay(empty, unit(head.project(standard)), labels, decay[None])
    return choice_loss(readout.scores(sums, head.rate), labels) + extra


@dataclass(frozen=True)
class HeadProblem:
    """Training and validation events never share a window, so neither is in the other's memory."""

    model: Head
    stream: Stream
    vectors: Float[np.ndarray, "events width"]
    domains: Int[np.ndarray, " events"]
    split: Split
    settings: HeadSettings

    loss = staticmethod(window_loss)

    @classmethod
    def of(
        cls,
        stream: Stream,
        vectors: Float[np.ndarray, "events width"],
        encoder: Identity,
        settings: HeadSettings,
    ) -> "HeadProblem":
        split = data.split(stream, vectors, settings)
        domains = head_start.domain_indices(stream.domains, split.training)
        if settings.form == "general" and not settings.domain_weight:
            domains[:] = -1
        head = head_start.start(encoder, vectors[split.training], domains[split.training], settings)
        problem = cls(head, stream, vectors, domains, split, settings)
        problem._start_at_best_decay_and_rate()
        return problem

    @property
    def frozen(self) -> Regularisation:
        general = self.settings.form == "general"
        return Regularisation(self.settings.dropout, self.settings.domain_weight * general)

    @property
    def validation(self) -> list[tuple[Events, float, int]]:
        held = self.split.validation
        size = len(held) // -(-len(held) // _MAX_VALIDATION_WINDOW)
        windows = held[: len(held) - len(held) % size].reshape(-1, size)
        return [(w, len(self.stream) / len(held), 0) for w in windows[:_MAX_VALIDATION_WINDOWS]]

    def draw(self, step: int) -> list[tuple[Events, float, int]]:
        rng, training = np.random.default_rng([self.settings.seed, step]), self.split.training
        size = min(self.settings.window, len(training))
        span = min(_SPAN * size, len(training))
        spacing = span / size * len(self.stream) / len(training)
        starts = rng.integers(len(training) - span + 1, size=self.settings.batch)
        return [
            (training[start + np.sort(rng.permutation(span)[:size])], spacing, int(seed))
            for start, seed in zip(starts, rng.integers(2**31, size=len(starts)), strict=True)
        ]

    def stack(self, examples: Sequence[tuple[Events, float, int]]) -> Window:
        events, spacings, seeds = map(np.array, zip(*examples, strict=True))
        labels = np.stack([self.stream.take(row).table().labels for row in events], dtype="f4")
        vectors = self.vectors[events]
        noise = [np.random.default_rng(s).integers(0, 256, vectors.shape[1:], "u1") for s in seeds]
        return Window(vectors, labels, self.domains[events], spacings, np.stack(noise))

    def _start_at_best_decay_and_rate(self) -> None:
        """Or else a head could validate better than its start through these two numbers alone."""
        objective, windows = Objective(self, self.settings.batch), self.draw(0)

        def loss_at(values: tuple[float, float]) -> float:
            self.model.start_at(*values)
            return objective.value(objective.replicate(params_of(self.model)), windows)

        self.model.start_at(*min(itertools.product(_FIRST_HORIZONS, _FIRST_RATES), key=loss_at))
