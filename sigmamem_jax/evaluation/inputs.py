"""From the user's encoder or vectors, feedback mode and seed to the blocks that rules see."""

from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Literal

import numpy as np
from jaxtyping import ArrayLike, Float, Int

from sigmamem_jax import checks
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.evaluation.blocks import Blocks, Vectors
from sigmamem_jax.evaluation.projector import Projector
from sigmamem_jax.events import Stream
from sigmamem_jax.nn import Encoder
from sigmamem_jax.nn import encoder as encoders
from sigmamem_jax.progress import Advance, Listener, counter

if TYPE_CHECKING:
    from sigmamem_jax.nn.head import Head

Feedback = Literal["full", "chosen"] | float


DRAWS = 2  # an event: whether it is graded, and its chance for exploring


def blocks(
    stream: Stream,
    encoder: str | Encoder | None = None,
    vectors: Float[ArrayLike, "events width"] | None = None,
    feedback: Feedback = "full",
    seed: int = 0,
    rank: int | None = None,
    progress: Listener | None = None,
    head: "Head | None" = None,
    priced: bool = False,
    order: Int[np.ndarray, " events"] | slice | None = None,
) -> Blocks:
    """`order` puts the vectors in the stream's order."""
    checks.count("seed", seed, low=0)
    # A row an event, so that an event's draws do not depend on the stream's length.
    draws = generator(seed).random((len(stream), DRAWS))
    graded = draws[:, 0] < _share_graded(feedback)
    identity, loaded = head.encoder if head else None, None
    if vectors is not None:
        own = encoders.own_vectors(vectors, len(stream), encoder, identity)
        source: Vectors = partial(_rows, own if order is None else own[order])
    else:
        loaded = identity.load(encoder, "the head") if identity else encoders.load_encoder(encoder)
        source = partial(_encoded, stream, loaded, counter(progress, "encode", len(stream)))
    projector, lots = partial(Projector.for_rules, rank, head), draws[:, 0] if priced else None
    return Blocks(stream, source, projector, graded, draws[:, 1], lots, encoder=loaded)


def generator(seed: int, events: int = 0) -> np.random.Generator:
    """The source of each event's `DRAWS` numbers, as it stands after so many events."""
    return np.random.Generator(np.random.PCG64(seed).advance(DRAWS * events))


def _share_graded(feedback: object) -> float:
    if feedback in ("full", "chosen"):
        return 1.0
    if isinstance(feedback, Real) and 0 <= float(feedback) <= 1:
        return float(feedback)
    raise InputError(
        f"feedback is {excerpt(feedback)}. Give full, chosen, or the fraction of events that are "
        "graded, such as 0.1."
    )


def _encoded(
    stream: Stream, encoder: Encoder, advance: Advance, start: int, stop: int
) -> Float[np.ndarray, "events width"]:
    return encoders.encode_tasks(encoder, stream.tasks[start:stop], advance)


def _rows(
    vectors: Float[np.ndarray, "all width"], start: int, stop: int
) -> Float[np.ndarray, "events width"]:
    return vectors[start:stop]
