"""Training a head, by differentiating through the chunked replay of past events."""

import itertools
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, ArrayLike, Float, Int, UInt8

from sigmamem_jax._base.folders import Folder
from sigmamem_jax._base.progress import Listener, counter
from sigmamem_jax.errors import InputError
from sigmamem_jax.events import Stream
from sigmamem_jax.events.readers.reading import Data
from sigmamem_jax.kernels.precision import in_32_bits
from sigmamem_jax.nn import models
from sigmamem_jax.nn.encoders import loading as encoders
from sigmamem_jax.nn.encoders.loading import Encoder, Identity
from sigmamem_jax.nn.head import MAX_HORIZON, Head, OwnHead, Provenance, in_mode, unit, weights_of
from sigmamem_jax.policies import readout, tally
from sigmamem_jax.training import data, gain, head_start, loop, own_code, shards
from sigmamem_jax.training.data import Events
from sigmamem_jax.training.loop import Run
from sigmamem_jax.training.losses import choice_loss, forecast_loss
from sigmamem_jax.training.parallel import Objective, params_of
from sigmamem_jax.training.run_folder import RunFolder
from sigmamem_jax.training.settings import HeadSettings
from sigmamem_jax.training.shards import Shard

_SPAN = 4  # a window is a random part of this many times its events, in their order
_MAX_VALIDATION_WINDOW = 2048
_MAX_VALIDATION_WINDOWS = 16
_MAX_FITTED = 1 << 15  # tasks, from which a head's fixed parts are set
_FIRST_HORIZONS = (16, 128, 1024, MAX_HORIZON)
_FIRST_RATES = (2, 6, 18, 54)

OwnLoss = Callable[[Head, Float[Array, "events width"], Float[Array, "events peers"]], Array]


@in_32_bits
def train_head(
    events: Data,
    out: Folder,
    settings: HeadSettings | None = None,
    *,
    encoder: str | Encoder | None = None,
    vectors: Any = None,
    module: nnx.Module | None = None,
    loss: OwnLoss | None = None,
    optimizer: optax.GradientTransformation | None = None,
    start: models.HeadLike = None,
    progress: Listener | None = None,
) -> Run[Head]:
    """Learn each task's direction, save the head in `out`, and measure what it gains.

    Call it again to resume, or with more steps to extend a run that has finished. Other data,
    settings, module, loss or optimizer are then refused.

    Args:
        events: a `Stream`, anything that `read_events` takes, or a list of streams and datasets,
            each with its own pool. A large or streamed `datasets` dataset is read in pieces.
        out: a folder for the head, its checkpoint, metrics.jsonl and loss.png.
        settings: by default `HeadSettings()`.
        encoder: as in `evaluate`. The head works with this encoder only.
        vectors: your own embedding of each task, in place of an encoder; or a list of arrays.
        module: your own Flax NNX module, from [tasks, width] to [tasks, rank]. A copy is trained.
        loss: your own `loss(head, vectors, labels)` of one window of events, in order. A label is
            NaN where there is none. By default it is `forecast_loss(head(vectors), labels)`.
        optimizer: your own from Optax, in place of AdamW, its schedule and the clipping.
        start: a trained head or its folder, to go on from. It brings its encoder.
        progress: called with a `Progress` at each step.

    Example:
        module = nnx.Linear(2048, 16, rngs=nnx.Rngs(0))
        run = train_head("log.jsonl", "head", module=module, optimizer=optax.adam(1e-3))
        print(run.gain["reason"])
    """
    settings = HeadSettings.of(settings)
    first = models.load(start).head
    if first and module is not None:
        raise InputError("a head to start from already has its module. Give start or module.")
    stored = RunFolder.stored_identity(out)
    if stored and "objective" not in stored:
        settings = replace(settings, objective="choice", test=0)  # a run from before these two
    folder = RunFolder(out, settings)
    given = shards.sources(events, vectors)
    if vectors is None:
        encoder = (
            first.encoder.load(encoder, "the head") if first else encoders.load_encoder(encoder)
        )
    identity = encoders.OWN_VECTORS if vectors is not None else encoders.identify(encoder)  # type: ignore[arg-type]
    if first:
        first.encoder.require(identity, "the head")

    with tempfile.TemporaryDirectory(prefix="vectors-", dir=folder.path) as scratch:
        corpus = shards.gather(
            given, lambda s, own: embed(s, encoder, own, progress)[1], settings, Path(scratch)
        )
        folder.require_same(encoder=identity.fingerprint, events=corpus.fingerprints["events"])
        if vectors is not None:
            folder.require_same(vectors=corpus.fingerprints["vectors"])
        if module is not None:
            first = OwnHead(identity, corpus.shards[0].vectors.shape[1], module)
        own = first and data.digest(*weights_of(first, "").values())
        folder.require_same(
            start=own, own_loss=loss is not None, own_optimizer=optimizer is not None
        )
        problem = HeadProblem.of(
            corpus.shards, identity, settings, first, loss, tunes=start is None
        )
        window = settings.window, max(shard.peers for shard in corpus.shards)
        # The tuned decay and rate depend on rounding, so they stay out of the digests.
        untuned = nnx.clone(problem.model)
        untuned.start_at(1, 1)
        folder.require_same_code(own_code.digests(untuned, loss, optimizer, window))

        def finish(head: Head, losses: dict[str, float]) -> Head:
            count = sum(len(one.codes) for one in corpus.shards)
            domains = shards.domain_counts(corpus.shards)
            head.provenance = Provenance(count, len(corpus.peers), len(domains), **losses)
            head.save(folder.path, overwrite=True)
            return head

        run = loop.fit("head", problem, settings, folder, finish, progress, optimizer)
    return replace(run, gain=gain.measured(run.model, corpus.tests) if settings.test else None)


def embed(
    stream: Stream,
    encoder: str | Encoder | None,
    vectors: Float[ArrayLike, "events width"] | None,
    progress: Listener | None,
) -> tuple[Identity, Float[np.ndarray, "events width"]]:
    if vectors is not None:
        return encoders.OWN_VECTORS, encoders.own_vectors(vectors, len(stream), encoder)
    loaded = encoders.load_encoder(encoder)
    advance = counter(progress, "encode", len(stream))
    return encoders.identify(loaded), encoders.encode_tasks(loaded, stream.tasks, advance)


class Window(NamedTuple):
    vectors: Float[ArrayLike, "events width"]
    labels: Float[ArrayLike, "events peers"]
    domains: Int[ArrayLike, " events"]
    spacing: Float[ArrayLike, ""]  # how many of the stream's events each of these stands for
    noise: UInt8[ArrayLike, "events width"]  # for dropout; on a CPU, NumPy draws it much faster
    seed: Int[ArrayLike, ""] = 0  # for the dropout of a user's module


class Regularisation(NamedTuple):
    dropout: float
    domain_weight: float


def choice_objective(head: Head, directions: Array, window: Window) -> Float[Array, ""]:
    labels = jnp.asarray(window.labels)
    empty = readout.init(labels.shape[1], head.rank)
    decay = head.decay**window.spacing
    _, [sums] = tally.replay(empty, directions, labels, decay[None])
    return choice_loss(readout.scores(sums, head.rate), labels)


def window_loss(
    head: Head,
    regularisation: Regularisation,
    window: Window,
    training: bool,
    forecasts: bool = False,
) -> Float[Array, ""]:
    """Each event is scored from the events before it, and never from its own label."""
    vectors, labels, domains, _, noise, seed = map(jnp.asarray, window)
    head = in_mode(head, seed if training else None)
    standard = head.standardise(vectors)
    extra = jnp.zeros(())
    if training:
        dropout = regularisation.dropout
        standard = jnp.where(noise / 256 >= dropout, standard / (1 - dropout), 0)
        errors = optax.softmax_cross_entropy_with_integer_labels(
            head.group_logits(standard), jnp.maximum(domains, 0)
        )
        extra = regularisation.domain_weight * jnp.where(domains >= 0, errors, 0).mean()
    directions = unit(head.project(standard))
    if not forecasts:
        return choice_objective(head, directions, window) + extra
    if training:  # the forecast has no use for the decay and the rate, which other rules read
        extra += choice_objective(head, jax.lax.stop_gradient(directions), window)
    return forecast_loss(directions, labels) + extra


_forecast_window_loss = partial(window_loss, forecasts=True)


def _own_window_loss(loss: OwnLoss, head: Head, _: Any, window: Window, training: bool) -> Array:
    vectors, labels, *_, seed = map(jnp.asarray, window)
    found = loss(in_mode(head, seed if training else None), vectors, labels)
    if jnp.shape(found) != ():
        raise InputError(f"the loss has the shape {jnp.shape(found)}. Return one number.")
    return found


Example = tuple[int, Events, float, int]  # a shard, its events, their spacing and a seed


@dataclass(frozen=True)
class HeadProblem:
    """Training and validation events never share a window, so neither is in the other's memory."""

    model: Head
    shards: list[Shard]
    places: dict[str, int]  # of the domains that are an extra target
    settings: HeadSettings
    loss: Callable[..., Array]

    @classmethod
    def of(
        cls,
        pieces: list[Shard],
        encoder: Identity,
        settings: HeadSettings,
        first: Head | None = None,
        loss: OwnLoss | None = None,
        tunes: bool = True,
    ) -> "HeadProblem":
        """`tunes` is false for a head that already has its decay and its rate."""
        targeted = not first and (settings.form != "general" or settings.domain_weight)
        places = head_start.domain_places(shards.domain_counts(pieces)) if targeted else {}
        if first is None:
            stride = -(-sum(len(one.split.training) for one in pieces) // _MAX_FITTED)
            sample = [(one, one.split.training[::stride]) for one in pieces]
            vectors = np.concatenate([one.vectors[events] for one, events in sample])
            domains = np.concatenate([_domains(*pair, places) for pair in sample])
            first = head_start.start(encoder, vectors, domains, len(places), settings)
        elif first.width != (width := pieces[0].vectors.shape[1]):
            raise InputError(
                f"the head takes vectors of width {first.width:,}, not {width:,}. Give those."
            )
        problem = cls(nnx.clone(first), pieces, places, settings, window_loss)
        if tunes:
            problem._start_at_best_decay_and_rate()
        usual = _forecast_window_loss if settings.objective == "forecast" else window_loss
        return replace(problem, loss=partial(_own_window_loss, loss) if loss else usual)

    @property
    def frozen(self) -> Regularisation:
        general = self.settings.form == "general"
        return Regularisation(self.settings.dropout, self.settings.domain_weight * general)

    @cached_property
    def validation(self) -> list[Example]:
        found = []
        for place, one in enumerate(self.shards):
            held = one.split.validation
            count = len(held)
            if count:
                size = count // -(-count // _MAX_VALIDATION_WINDOW)
                windows = held[: count - count % size].reshape(-1, size)
                found += [(place, window, len(one.codes) / count, 0) for window in windows]
        return found[:: -(-len(found) // _MAX_VALIDATION_WINDOWS)]

    def draw(self, step: int) -> list[Example]:
        """A shard is drawn as often as the root of its size, so that a small stream is heard."""
        rng = np.random.default_rng([self.settings.seed, step])
        batch = self.settings.batch
        lengths = np.array([len(one.split.training) for one in self.shards])
        shares = np.sqrt(lengths) / np.sqrt(lengths).sum()
        places = (
            rng.choice(len(lengths), batch, p=shares) if lengths[1:].size else np.zeros(batch, int)
        )
        sizes = np.minimum(self.settings.window, lengths[places])
        spans = np.minimum(_SPAN * sizes, lengths[places])
        starts = rng.integers(lengths[places] - spans + 1)
        seeds = rng.integers(2**31, size=batch)
        found = []
        for place, size, span, start, seed in zip(places, sizes, spans, starts, seeds, strict=True):
            one = self.shards[place]
            taken = start + np.sort(rng.permutation(span)[:size])
            spacing = span / size * len(one.codes) / lengths[place]
            found.append((int(place), one.split.training[taken], float(spacing), int(seed)))
        return found

    def stack(self, examples: Sequence[Example]) -> Window:
        """Padded with events and peers that have no labels, so that few shapes are compiled."""
        peers = max(one.peers for one in self.shards)
        size = max(len(e[1]) for e in examples)
        size += -size % self.settings.window if self.shards[1:] else 0
        windows = []
        for place, events, spacing, seed in examples:
            one = self.shards[place]
            spare = (0, size - len(events))
            vectors = np.pad(one.vectors[events], (spare, (0, 0)))
            labels = np.pad(
                one.labels(events), (spare, (0, peers - one.peers)), constant_values=np.nan
            )
            domains = np.pad(_domains(one, events, self.places), spare, constant_values=-1)
            noise = np.random.default_rng(seed).integers(0, 256, vectors.shape, "u1")
            windows.append(Window(vectors, labels.astype("f4"), domains, spacing, noise, seed))
        return Window(*map(np.stack, zip(*windows, strict=True)))

    def _start_at_best_decay_and_rate(self) -> None:
        """Or else a head could validate better than its start through these two numbers alone."""
        objective = Objective(self, self.settings.batch)
        windows = self.draw(0)

        def loss_at(values: tuple[float, float]) -> float:
            self.model.start_at(*values)
            return objective.value(objective.replicate(params_of(self.model)), windows)

        self.model.start_at(*min(itertools.product(_FIRST_HORIZONS, _FIRST_RATES), key=loss_at))


def _domains(shard: Shard, events: Events, places: dict[str, int]) -> Int[np.ndarray, " events"]:
    known = np.array([places.get(name, -1) for name in shard.domains], np.int32)
    return known[shard.codes[events]]  # type: ignore[no-any-return]
