"""What an encoder is, how one is found by name, and how it is recognised again."""

import os
import re
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import ArrayLike, Float

from sigmamem_jax._base import chats, checks
from sigmamem_jax._base.progress import Advance
from sigmamem_jax.errors import InputError
from sigmamem_jax.nn.encoders import MAX_TOKENS
from sigmamem_jax.nn.encoders.hashed import HashedEncoder

_NO_PROMPT = "only a sentence model takes a prompt. Name one, or leave the prompt out."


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


class EncoderAdapter:
    """An `Encoder` from any object with `encode`, such as a SentenceTransformer.

    Args:
        model: its `encode` takes a list of texts and returns a row for each.
        name: says which model this is. A store made under one name refuses any other.
        options: passed on to `encode`, and counted as part of the name.

    Example:
        model = SentenceTransformer("google/embeddinggemma-300m")
        SigmaMem(peers, encoder=EncoderAdapter(model, "embeddinggemma", prompt_name="query"))
    """

    def __init__(self, model: Any, name: str, **options: Any) -> None:
        self._encode = partial(model.encode, **options)
        self.fingerprint = name + "".join(f", {key}={options[key]!r}" for key in sorted(options))

    def encode(self, texts: Sequence[str]) -> Float[np.ndarray, "texts width"]:
        """One vector a text.

        Args:
            texts: a list of them.
        """
        return np.asarray(self._encode(list(texts)))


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
        if (
            identify(encoder).fingerprint
            != self.fingerprint
            == getattr(encoder, "version_1_fingerprint", None)
        ):
            encoder = _pretrained(identify(encoder).name, MAX_TOKENS, None, version_1=True)
        self.require(identify(encoder), holder)
        return encoder


OWN_VECTORS = Identity("your own vectors", "vectors", loadable=False)


def load_encoder(
    name: str | Encoder | None = None, *, max_tokens: int = MAX_TOKENS, prompt: str | None = None
) -> Encoder:
    """An `Encoder` by its name.

    Args:
        name: "hashed", or the hub name or folder of a sentence model or a Llama or Qwen decoder.
        max_tokens: how much of each text a model reads. A name such as `all-MiniLM-L6-v2:256` sets
            it too.
        prompt: a text that a sentence model puts before each task, or the name of one of its own
            prompts. By default it is the model's. A name that ends in `#PROMPT` sets it too.

    Example:
        load_encoder("intfloat/e5-small-v2", prompt="query: ").encode(["What is 17 * 23?"])
    """
    checks.count("max_tokens", max_tokens)
    if isinstance(name, str) and name != "hashed":
        return _pretrained(name, max_tokens, prompt)
    if prompt:
        raise InputError(_NO_PROMPT)
    return HashedEncoder() if name is None or isinstance(name, str) else name


def _pretrained(name: str, max_tokens: int, prompt: str | None, version_1: bool = False) -> Encoder:
    from sigmamem_jax.nn.encoders import middle_layer, sentence  # these load Flax

    # The shortest split that is a folder, or else the shortest: a folder's name may hold a #.
    splits = [m for m in re.finditer(r"(?::([1-9]\d{0,6}))?(#|$)", name) if m.start()]
    if splits and not os.path.isdir(name):  # noqa: PTH112  (Path would raise on a long prompt)
        end = next((m for m in splits if os.path.isdir(name[: m.start()])), splits[0])  # noqa: PTH112
        prompt = name[end.end() :] if end[2] else prompt
        name = name[: end.start()]
        max_tokens = int(end[1] or max_tokens)
    files = sentence.model_files(name)
    if sentence.is_decoder(files) and (version_1 or not files.json("modules.json", default=[])):
        if prompt:
            raise InputError(_NO_PROMPT)
        return middle_layer.MiddleLayerEncoder(name, max_tokens=max_tokens)
    return sentence.SentenceEncoder(name, max_tokens=max_tokens, prompt=prompt, version_1=version_1)


def identify(encoder: Encoder) -> Identity:
    if _is_ours(encoder):
        return Identity(encoder.name, encoder.fingerprint, loadable=True)  # type: ignore[attr-defined]
    fingerprint = str(getattr(encoder, "fingerprint", type(encoder).__qualname__))
    return Identity(f"your own encoder {fingerprint}", fingerprint, loadable=False)


_EARLIER_TURNS = 0.5  # their weight together, beside 1 for the newest


def encode_tasks(
    encoder: Encoder, tasks: Sequence[str], advance: Advance | None = None
) -> Float[np.ndarray, "tasks width"]:
    """Checked vectors, with zeros for a blank task.

    A chat's newest turn outweighs all the earlier ones, so a new topic is noticed at once. They
    still give the topic of a turn such as "go on".
    """
    parts = [task.rpartition(chats.BEFORE_NEWEST) for task in tasks]
    vectors = _encode_texts(encoder, [newest for _, _, newest in parts], advance)
    rows = [row for row, (earlier, _, _) in enumerate(parts) if earlier]
    if not rows:
        return vectors
    earlier = _encode_texts(encoder, [parts[row][0] for row in rows], None)
    blended = vectors[rows] + _EARLIER_TURNS * earlier
    lengths = np.linalg.norm([vectors[rows], earlier, blended], axis=2, keepdims=True)
    vectors = vectors.copy()
    vectors[rows] = blended * lengths[:2].max(axis=0) / lengths[2].clip(1e-12)
    return vectors


def _encode_texts(
    encoder: Encoder, tasks: Sequence[str], advance: Advance | None
) -> Float[np.ndarray, "tasks width"]:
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
    return type(encoder).__module__.startswith(f"{__package__}.") and not isinstance(
        encoder, EncoderAdapter
    )
