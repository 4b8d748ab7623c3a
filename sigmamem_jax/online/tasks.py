"""From what the user calls a task, text or a vector, to a checked vector."""

import copy
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float

from sigmamem_jax._base import chats
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.nn.encoders import loading as encoders
from sigmamem_jax.nn.encoders.loading import OWN_VECTORS, Encoder, Identity
from sigmamem_jax.runtime.blocks import Vectors

if TYPE_CHECKING:
    from sigmamem_jax.nn.head import Head

Task = str | Sequence[Mapping[str, Any]] | Float[ArrayLike, " width"] | Sequence[float]


class Embedded(NamedTuple):
    vector: Float[np.ndarray, " width"]
    text: str | None
    length: int = 0  # of the whole text, of which a journal keeps the start or nothing
    encoder: Identity | None = None  # in a journal, while the memory's own was undecided


class Embedder:
    """With no encoder named, the first task decides: text means hashed, and a vector none."""

    def __init__(
        self, identity: Identity | None, width: int | None, encoder: Encoder | None = None
    ) -> None:
        self.identity = identity
        self.width = width
        self._encoder = encoder

    @classmethod
    def of(cls, encoder: str | Encoder | None, head: "Head | None" = None) -> "Embedder":
        if head and encoder is None:
            return cls(head.encoder, head.width)
        if encoder is None:
            return cls(None, None)
        loaded = head.encoder.load(encoder, "the head") if head else encoders.load_encoder(encoder)
        return cls(encoders.identify(loaded), head.width if head else None, loaded)

    def copy(self) -> "Embedder":
        """Return a copy for a task that is only looked at, and so must not decide the encoder."""
        return self if self.width else copy.copy(self)

    def __call__(self, tasks: Sequence[Task]) -> list[Embedded]:
        tasks = [chats.text(task) if chats.is_chat(task) else task for task in tasks]
        texts = [task for task in tasks if isinstance(task, str)]
        encoded = iter(self.encode(texts) if texts else ())
        return [
            Embedded(next(encoded).copy(), task, len(task))
            if isinstance(task, str)
            else Embedded(self._one(task), None)
            for task in tasks
        ]

    def one(self, task: Task | Embedded) -> Embedded:
        if isinstance(task, Embedded):
            self.identity = self.identity or task.encoder
            self._of_our_width(task.vector[None])
            return task
        return Embedded(self._one(task), None) if type(task) is np.ndarray else self([task])[0]

    def encode(self, texts: Sequence[str]) -> Float[np.ndarray, "tasks width"]:
        if self.identity == OWN_VECTORS:
            raise InputError(
                "this memory was made with your own vectors, and has no encoder for text. Give "
                "the task's vector."
            )
        if self._encoder is None:
            known = self.identity
            self._encoder = known.load(None, "the memory") if known else encoders.load_encoder()
            self.identity = known or encoders.identify(self._encoder)
        return self._of_our_width(encoders.encode_tasks(self._encoder, texts))

    def of_stream(self, texts: Sequence[str], vectors: ArrayLike | None, order: Any) -> Vectors:
        """Return a source of a whole log's vectors. If it is going to fail, it fails now."""
        if vectors is None:
            self.encode(texts[:1])
            return lambda start, stop: self.encode(texts[start:stop])
        own = self.accept(vectors, len(texts))[order]
        return lambda start, stop: own[start:stop]

    def accept(self, vectors: ArrayLike, count: int) -> Float[np.ndarray, "tasks width"]:
        """Check the user's own vectors. Beside an encoder, they must be that encoder's."""
        checked = encoders.checked_vectors(vectors, count, "the tasks' vectors")
        if self.identity and not self.width:
            self.encode([""])
        self._of_our_width(checked)
        self.identity = self.identity or OWN_VECTORS
        return checked

    def _one(self, task: Task) -> Float[np.ndarray, " width"]:
        # The usual case, checked in one product. Anything else gets the slow check's message.
        usual = type(task) is np.ndarray and task.shape == (self.width,) and task.dtype.kind == "f"
        if usual and np.vdot(task, task) < 1e24:  # type: ignore[arg-type]
            return np.array(task, np.float32)
        if not hasattr(task, "__len__") or isinstance(task, bytes | dict):
            raise InputError(
                f"the task is {excerpt(task)}. Give text, chat messages or a vector of numbers."
            )
        return self.accept([task], 1).squeeze(0)  # type: ignore[arg-type]

    def _of_our_width(
        self, vectors: Float[np.ndarray, "tasks width"]
    ) -> Float[np.ndarray, "tasks width"]:
        if self.width not in (None, vectors.shape[1]):
            assert self.identity is not None
            raise InputError(
                f"the task's vector has {vectors.shape[1]:,} numbers, and this memory was made "
                f"with {self.width:,}, from {self.identity.name}. Give vectors of that kind."
            )
        self.width = vectors.shape[1]
        return vectors
