"""Training events: which are held back, which can teach a choice, and their fingerprint."""

import hashlib
from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int

from sigmamem_jax.errors import InputError
from sigmamem_jax.events import Stream, times
from sigmamem_jax.training.settings import Settings

Events = Int[np.ndarray, " events"]

_MIN_EVENTS = 4


class Split(NamedTuple):
    """Indices of events, each in the order of replay."""

    order: Events
    training: Events
    validation: Events
    test: Events


def split(stream: Stream, vectors: Float[np.ndarray, "events width"], settings: Settings) -> Split:
    made = drawn(stream, vectors, settings)
    require_contested(*(contested(stream)[side].sum() for side in made[1:3]))
    return made


def drawn(stream: Stream, vectors: Float[np.ndarray, "events width"], settings: Settings) -> Split:
    """At random by task, so that a task that is repeated falls on one side."""
    keys = [
        (task.encode(errors="surrogatepass") or vector.tobytes()) + b"%d" % settings.seed
        for task, vector in zip(stream.tasks, vectors, strict=True)
    ]
    draws = np.array([int.from_bytes(hashlib.sha256(key).digest()[:4]) for key in keys]) / 2**32
    order = np.arange(len(stream))[times.in_order(stream)[1]]
    if settings.shuffle:
        order = stream.random_order(settings.seed)
    held = draws[order] < settings.validation
    test = draws[order] >= 1 - getattr(settings, "test", 0)
    return Split(order, order[~held & ~test], order[held], order[test])


def require_contested(training: int, validation: int) -> None:
    if min(training, validation) < _MIN_EVENTS:
        raise InputError(
            f"only {training:,} training and {validation:,} validation events have one peer graded "
            f"above another, and each side needs {_MIN_EVENTS}. Give more events, with different "
            "tasks and with labels for two or more peers."
        )


def contested(stream: Stream) -> Bool[np.ndarray, " events"]:
    """Where one peer was graded above another. No other event says whom to choose."""
    labels = stream.entries.label
    starts = stream.offsets[:-1]
    return np.fmax.reduceat(labels, starts) > np.fmin.reduceat(labels, starts)


def fingerprint(stream: Stream, *arrays: ArrayLike) -> str:
    """Of all that training reads, so that a run resumes only on the same data."""
    peer, label, answer, _, response, *_ = stream.entries
    digest = hashlib.sha256()
    for texts in (stream.tasks, stream.domains, stream.answers, response.tolist()):
        digest.update(ascii(texts).encode())
    for array in (stream.offsets, peer, label, answer, *arrays):
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def digest(*arrays: ArrayLike) -> str:
    return hashlib.sha256(b"".join(np.asarray(array).tobytes() for array in arrays)).hexdigest()
