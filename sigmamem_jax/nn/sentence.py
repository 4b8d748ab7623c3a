"""Sentence models of the BERT architecture, such as all-MiniLM-L6-v2."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from sigmamem_jax.errors import InputError
from sigmamem_jax.folders import cache_folder
from sigmamem_jax.nn import bert
from sigmamem_jax.nn.model_files import ModelFiles
from sigmamem_jax.nn.vector_cache import VectorCache

_PUBLISHER = "sentence-transformers/"
_LENGTH_STEP = 16  # texts are padded to a multiple of this, so few shapes are compiled
_CHARACTERS_PER_TOKEN = 100  # text past this is cut before it is tokenised


class SentenceEncoder:
    """Unit vectors from a model on the Hugging Face hub or in a folder.

    Args:
        name: a hub name or a folder. A bare name is looked for under `sentence-transformers/`.
        max_tokens: a text is cut after this many tokens.
        cache: whether to keep the vectors on disk.
    """

    def __init__(self, name: str, *, max_tokens: int = 128, cache: bool = True) -> None:
        files = ModelFiles(name if "/" in name or Path(name).is_dir() else _PUBLISHER + name)
        config = _config(files)
        self._pooling = _pooling(files)
        self._max_tokens = min(max_tokens, config.max_position_embeddings)
        self._width = config.hidden_size
        self._tokenizer = files.tokenizer()
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(self._max_tokens)
        try:
            self._model = bert.from_checkpoint(config, files.weights())
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"{name}: {error}. Use the weights that config.json is for.") from None
        self._batch_tokens = 1024 if jax.default_backend() == "cpu" else 32768
        identity = f"{files.fingerprint()[:32]}-{self._max_tokens}"
        self._cache = VectorCache(cache_folder(), identity) if cache else None

    def encode(
        self, texts: Sequence[str], advance: Callable[[int], None] | None = None
    ) -> Float[np.ndarray, "texts width"]:
        advance = advance or (lambda _: None)
        repeats = Counter(texts)
        known = self._cache.get(repeats) if self._cache else {}
        advance(sum(repeats[text] for text in known))
        for batch, ids, lengths in self._batches([text for text in repeats if text not in known]):
            vectors = np.asarray(_embed(self._model, ids, lengths, self._pooling))[: len(batch)]
            known.update(zip(batch, vectors, strict=True))
            if self._cache:
                self._cache.put(batch, vectors)
            advance(sum(repeats[text] for text in batch))
        return np.array([known[text] for text in texts], np.float32).reshape(-1, self._width)

    def _batches(
        self, texts: list[str]
    ) -> Iterator[tuple[list[str], Int[np.ndarray, "rows tokens"], Int[np.ndarray, " rows"]]]:
        """Texts of like length together, longest first, with about the same tokens a batch."""
        limit = self._max_tokens * _CHARACTERS_PER_TOKEN
        valid = [text[:limit].encode(errors="replace").decode() for text in texts]
        tokens = [encoding.ids for encoding in self._tokenizer.encode_batch_fast(valid)]
        waiting = sorted(range(len(texts)), key=lambda i: len(tokens[i]))
        while waiting:
            longest = max(len(tokens[waiting[-1]]), 1)
            padded = min(longest + -longest % _LENGTH_STEP, self._max_tokens)
            rows = 1 if len(texts) == 1 else max(self._batch_tokens // padded, 1)
            batch = [waiting.pop() for _ in range(min(rows, len(waiting)))]
            ids, lengths = np.zeros((rows, padded), np.int32), np.ones(rows, np.int32)
            for row, i in enumerate(batch):
                ids[row, : len(tokens[i])], lengths[row] = tokens[i], max(len(tokens[i]), 1)
            yield [texts[i] for i in batch], ids, lengths


@partial(jax.jit, static_argnames="pooling")
def _embed(
    model: bert.Bert, ids: Int[Array, "rows tokens"], lengths: Int[Array, " rows"], pooling: str
) -> Float[Array, "rows width"]:
    real = jnp.arange(ids.shape[1])[None, :] < lengths[:, None]
    hidden = model(ids, real)
    pooled = hidden[:, 0] if pooling == "cls" else hidden.sum(axis=1, where=real[:, :, None])
    return pooled / jnp.sqrt(jnp.sum(pooled**2, axis=1, keepdims=True))


def _config(files: ModelFiles) -> bert.BertConfig:
    found = {"position_embedding_type": "absolute", **files.json("config.json")}
    needed = {"model_type": "bert", "hidden_act": "gelu", "position_embedding_type": "absolute"}
    for key, value in needed.items():
        if found.get(key) != value:
            raise _unsupported(files, f"its {key} is {found.get(key)!r}, not {value!r}")
    try:
        return bert.BertConfig(*(found[f.name] for f in dataclasses.fields(bert.BertConfig)))
    except KeyError as error:
        raise _unsupported(files, f"its config.json lacks {error}") from None


def _pooling(files: ModelFiles) -> str:
    """How sentence-transformers pools this model's tokens. A plain BERT gets the mean."""
    for module in files.json("modules.json", default=[]):
        kind = module["type"].rpartition(".")[2]
        if kind not in ("Transformer", "Pooling", "Normalize"):
            raise _unsupported(files, f"it has a {kind} module")
    settings = files.json("1_Pooling/config.json", default={})
    modes = [key for key, value in settings.items() if key.startswith("pooling_mode_") and value]
    mode = "+".join(modes) or settings.get("pooling_mode", "mean")
    mode = {"pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "cls"}.get(mode, mode)
    if mode not in ("mean", "cls"):
        raise _unsupported(files, f"it pools by {mode}")
    return mode


def _unsupported(files: ModelFiles, cause: str) -> InputError:
    return InputError(
        f"{files.name}: this model is not supported, because {cause}. Use a BERT sentence model "
        "such as all-MiniLM-L6-v2, or compute the vectors yourself and pass those."
    )
