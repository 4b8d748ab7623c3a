"""What an encoder is, how one is found by name, and how it is recognised again."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import ArrayLike, Float

from sigmamem_jax._base import checks
from sigmamem_jax._base.progress import Advance
from sigmamem_jax.errors import InputError
from sigmamem_jax.nn.encoders import MAX_TOKENS
from sigmamem_jax.nn.encoders.hashed import HashedEncoder


class Encoder(Protocol):
    """Turns texts into vectors. A text's vector must not depend on the other texts.

    Give it a `fingerprint` string, and whatever is saved will refuse an encoder with another.
    """

    def encode(self, texts: Sequence[str]) -> Float[np.ndarray, "texts width"]:
        """One vector a text.

        Args:
            texts: a list of them.
        """
        ...


class Identity(NamedTuple):
    """Whose vectors something was fitted on."""

    name: str
    fingerprint: str
    loadable: bool  # by `load_encoder(name)`

    def require(self, given: "Identity", holder: str) -> None:
        if given.fingerprint != self.fingerprint:
            other = given.name if given.name != self.name else "another version of it"
            raise InputError(
                f"{holder} was made with {self.name}, and is being used with {other}. "
                f"Their vectors cannot be compared: use {self.name}."
            )

    def load(self, given: str | Encoder | None, holder: str) -> Encoder:
        """The encoder given, or else the one named here; in either case checked."""
        if given is None and not self.loadable:
            raise InputError(f"{holder} was made with {self.name}. Give the same again.")
        encoder = load_encoder(self.name if given is None else given)
        self.require(identify(encoder), holder)
        return encoder


OWN_VECTORS = Identity("your own vectors", "vectors", loadable=False)


def load_encoder(name: str | Encoder | None = None, *, max_tokens: int = MAX_TOKENS) -> Encoder:
    """An `Encoder` by its name.

    Args:
        name: "hashed", or the hub name or folder of a BERT sentence model or a Llama or Qwen
            decoder.
        max_tokens: how much of each text a model reads. A name such as `all-MiniLM-L6-v2:256` sets
            it too.
    """
    checks.count("max_tokens", max_tokens)
    if name is None or name == "hashed":
        return HashedEncoder()
    if not isinstance(name, str):
        return name
    if (longer := re.fullmatch(r"(.+):([1-9]\d{0,6})", name)) and not Path(name).is_dir():
        name, max_tokens = longer[1], int(longer[2])
    # These load Flax.
    from sigmamem_jax.nn import decoder_config
    from sigmamem_jax.nn.encoders import middle_layer, sentence

    kind = sentence.model_files(name).settings("config.json").get("model_type")
    if kind in decoder_config.ARCHITECTURES:
        return middle_layer.MiddleLayerEncoder(name, max_tokens=max_tokens)
    return sentence.SentenceEncoder(name, max_tokens=max_tokens)


def identify(encoder: Encoder) -> Identity:
    if _is_ours(encoder):
        return Identity(encoder.name, encoder.fingerprint, loadable=True)  # type: ignore[attr-defined]
    fingerprint = str(getattr(encoder, "fingerprint", type(encoder).__qualname__))
    return Identity(f"your own encoder {fingerprint}", fingerprint, loadable=False)


def encode_tasks(
    encoder: Encoder, tasks: Sequence[str], advance: Advance | None = None
) -> Float[np.ndarray, "tasks width"]:
    """Checked vectors, with zeros for a blank task."""
    if _is_ours(encoder):
        found = encoder.encode(tasks, advance)  # type: ignore[call-arg]
    else:
        found = encoder.encode(tasks)
        if advance:
            advance(len(tasks))
    vectors = checked_vectors(found, len(tasks), "the encoder's vectors")
    blank = np.array([not task.strip() for task in tasks])
    return np.where(blank[:, None], 0, vectors) if blank.any() else vectors


def own_vectors(
    vectors: ArrayLike, events: int, encoder: str | Encoder | None, head: Identity | None = None
) -> Float[np.ndarray, "events width"]:
    """The user's, which no encoder may be named beside. `head` is what a head was trained on."""
    if encoder is not None:
        raise InputError("your own vectors take the place of an encoder. Give one or the other.")
    if head:
        head.require(OWN_VECTORS, "the head")
    return checked_vectors(vectors, events)


def checked_vectors(
    vectors: ArrayLike, events: int, name: str = "vectors"
) -> Float[np.ndarray, "events width"]:
    try:
        array = np.asarray(vectors)
    except ValueError:
        raise InputError(f"{name} differ in length. Give rows of one length.") from None
    checks.shape(name, array, events=events, width=None)
    if not np.can_cast(array.dtype, np.float32, "same_kind") or not array.size:
        raise InputError(f"{name} hold {array.size} values of {array.dtype}. Give real numbers.")
    checks.within(name, array, -1e12, 1e12)
    return array.astype(np.float32, copy=False)


def _is_ours(encoder: Encoder) -> bool:
    return type(encoder).__module__.startswith(f"{__package__}.")
