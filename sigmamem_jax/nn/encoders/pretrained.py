"""What encoders on pretrained models share: tokenising, batching by length, and the cache."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from sigmamem_jax._base.folders import cache_folder
from sigmamem_jax._base.progress import Advance
from sigmamem_jax.nn.encoders import MAX_TOKENS
from sigmamem_jax.nn.encoders.vector_cache import VectorCache
from sigmamem_jax.nn.model_files import ModelFiles, tokenisable

_LENGTH_STEP = 16  # texts are padded to a multiple of this, so few shapes are compiled
_MANY_CUT = 0.2


class PretrainedEncoder:
    """A subclass loads its model from `files`, then calls this constructor, and has `_embed`."""

    _prompt = _suffix = ""  # what goes before each text, and how the name says so
    _says_any_cut = False  # because the model's own library would have read on

    def __init__(
        self,
        files: ModelFiles,
        width: int,
        max_tokens: int,
        context: int,
        cache: bool,
        variant: str = "",
    ) -> None:
        """`variant` tells apart the ways in which the same files give different vectors."""
        self._length = f":{max_tokens}" * (max_tokens != MAX_TOKENS)
        self._model_name = files.portable_name
        max_tokens = min(max_tokens, context)
        self._width = width
        self._max_tokens = max_tokens
        self._context = context
        self._tokenizer = files.tokenizer()
        self._tokenizer.enable_truncation(max_tokens)
        self._batch_tokens = 1024 if jax.default_backend() == "cpu" else 32768
        self.fingerprint = f"{files.fingerprint()[:32]}-{max_tokens}" + f"-{variant}" * bool(
            variant
        )
        self._cache = VectorCache(cache_folder(), self.fingerprint) if cache else None

    @property
    def name(self) -> str:
        """With which `load_encoder` makes the same encoder again."""
        return self._model_name + self._length + self._suffix

    def encode(
        self, texts: Sequence[str], advance: Advance | None = None
    ) -> Float[np.ndarray, "texts width"]:
        advance = advance or (lambda _: None)
        repeats = Counter(texts)
        known = self._cache.get(repeats) if self._cache else {}
        advance(sum(repeats[text] for text in known))
        for batch, ids, lengths in self._batches([text for text in repeats if text not in known]):
            vectors = np.asarray(self._embed(ids, lengths))[: len(batch)]
            known.update(zip(batch, vectors, strict=True))
            if self._cache:
                self._cache.put(batch, vectors)
            advance(sum(repeats[text] for text in batch))
        return np.array([known[text] for text in texts], np.float32).reshape(-1, self._width)

    def note_on_cut(self, texts: Sequence[str]) -> str | None:
        """If many of these texts are longer than it reads: how many, and what to do."""
        sample = self._prompted(texts[:: 1 + len(texts) // 1000])
        share = np.mean([bool(one.overflowing) for one in self._tokenizer.encode_batch(sample)])
        more = min(4 * self._max_tokens, self._context)
        if share < (0.01 if self._says_any_cut and more > self._max_tokens else _MANY_CUT):
            return None
        remedy = "--encoder hashed reads them whole"
        if more > self._max_tokens:
            longer = shlex.quote(f"{self._model_name}:{more}{self._suffix}")
            remedy += f", and --encoder {longer} reads more"
        return f"The encoder cut {share:.0%} of the tasks at {self._max_tokens} tokens. {remedy}."

    def _embed(
        self, ids: Int[np.ndarray, "rows tokens"], lengths: Int[np.ndarray, " rows"]
    ) -> Float[Array, "rows width"]:
        raise NotImplementedError

    def _prompted(self, texts: Sequence[str]) -> list[str]:
        return [tokenisable(self._prompt + text, self._max_tokens) for text in texts]

    def _batches(
        self, texts: list[str]
    ) -> Iterator[tuple[list[str], Int[np.ndarray, "rows tokens"], Int[np.ndarray, " rows"]]]:
        """Texts of like length together, longest first, with about the same tokens a batch."""
        tokens = [
            encoding.ids for encoding in self._tokenizer.encode_batch_fast(self._prompted(texts))
        ]
        waiting = sorted(range(len(texts)), key=lambda i: len(tokens[i]))
        while waiting:
            longest = max(len(tokens[waiting[-1]]), 1)
            padded = min(longest + -longest % _LENGTH_STEP, self._max_tokens)
            # Few texts are padded to a power of two, and not to a whole batch.
            rows = min(max(self._batch_tokens // padded, 1), 1 << (len(texts) - 1).bit_length())
            batch = [waiting.pop() for _ in range(min(rows, len(waiting)))]
            ids = np.zeros((rows, padded), np.int32)
            lengths = np.ones(rows, np.int32)
            for row, i in enumerate(batch):
                ids[row, : len(tokens[i])] = tokens[i]
                lengths[row] = max(len(tokens[i]), 1)
            yield [texts[i] for i in batch], ids, lengths
