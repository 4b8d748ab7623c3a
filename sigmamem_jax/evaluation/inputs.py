"""From the user's encoder or vectors, feedback mode and seed to the blocks that rules see."""

from collections.abc import Callable
from numbers import Real
from typing import Literal

import numpy as np
from jaxtyping import ArrayLike, Float

from sigmamem_jax import checks
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.evaluation.blocks import Blocks, Vectors
from sigmamem_jax.events import Stream
from sigmamem_jax.nn import Encoder, load_encoder

Feedback = Literal["full", "chosen"] | float
Progress = Callable[[str, int], None]  # a stage ("encode" or "replay"), and the events just done

COMPONENTS = (
    32  # fitted for any rank up to this, so that a rule does not depend on which others run
)


def blocks(
    stream: Stream,
    encoder: str | Encoder = "hashed",
    vectors: Float[ArrayLike, "events width"] | None = None,
    feedback: Feedback = "full",
    seed: int = 0,
    rank: int | None = None,
    progress: Progress | None = None,
) -> Blocks:
    checks.count("seed", seed, low=0)
    # A row an event, so that an event's draws do not depend on the stream's length.
    draws = np.random.default_rng(seed).random((len(stream), 2))
    graded = draws[:, 0] < _share_graded(feedback)
    source = _encoded(stream, encoder, progress) if vectors is None else _given(stream, vectors)
    return Blocks(stream, source, max(rank or 0, COMPONENTS), graded, draws[:, 1])


def _share_graded(feedback: object) -> float:
    if feedback in ("full", "chosen"):
        return 1.0
    if isinstance(feedback, Real) and 0 <= float(feedback) <= 1:
        return float(feedback)
    raise InputError(
        f"feedback is {excerpt(feedback)}. Give full, chosen, or the fraction of events that are "
        "graded, such as 0.1."
    )


def _encoded(stream: Stream, encoder: str | Encoder, progress: Progress | None) -> Vectors:
    loaded = load_encoder(encoder) if isinstance(encoder, str) else encoder
    advance = None if progress is None else lambda count: progress("encode", count)

    def encode(start: int, stop: int) -> Float[np.ndarray, "events width"]:
        tasks = stream.tasks[start:stop]
        vectors = _checked(loaded.encode(tasks, advance), len(tasks), "the encoder's vectors")
        blank = np.array([not task.strip() for task in tasks])
        return np.where(blank[:, None], 0, vectors) if blank.any() else vectors

    return encode


def _given(stream: Stream, vectors: Float[ArrayLike, "events width"]) -> Vectors:
    checked = _checked(vectors, len(stream), "vectors")
    return lambda start, stop: checked[start:stop]


def _checked(vectors: ArrayLike, events: int, name: str) -> Float[np.ndarray, "events width"]:
    try:
        array = np.asarray(vectors)
    except ValueError:
        raise InputError(f"{name} differ in length. Give rows of one length.") from None
    checks.shape(name, array, events=events, width=None)
    if not np.can_cast(array.dtype, np.float32, "same_kind") or not array.size:
        raise InputError(f"{name} hold {array.size} values of {array.dtype}. Give real numbers.")
    checks.within(name, array, -1e12, 1e12)
    return array.astype(np.float32, copy=False)
