"""Sentence models, such as all-MiniLM-L6-v2, run as sentence-transformers runs them."""

import hashlib
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from tokenizers import normalizers

from sigmamem_jax.nn import decoder_config
from sigmamem_jax.nn.decoder import Decoder, Layout
from sigmamem_jax.nn.decoder_weights import load_decoder
from sigmamem_jax.nn.encoders import MAX_TOKENS, bert, sentence_config
from sigmamem_jax.nn.encoders.pretrained import PretrainedEncoder
from sigmamem_jax.nn.encoders.sentence_config import SentenceConfig
from sigmamem_jax.nn.model_files import ModelFiles

_PUBLISHER = "sentence-transformers/"


class SentenceEncoder(PretrainedEncoder):
    """Vectors from a sentence model on the Hugging Face hub or in a folder.

    Args:
        name: a hub name or a folder. A bare name is looked for under `sentence-transformers/`.
        max_tokens: a text is cut after this many tokens, or where the model's own settings say.
        cache: whether to keep the vectors on disk.
        prompt: a text to put before each task, or the name of one of the model's own prompts.
        version_1: read only the folder's pooling, as the makers of version 1 stores did.
    """

    def __init__(
        self,
        name: str,
        *,
        max_tokens: int = MAX_TOKENS,
        cache: bool = True,
        prompt: str | None = None,
        version_1: bool = False,
    ) -> None:
        files = model_files(name)
        self._model: bert.Bert | Decoder
        if "AutoModel" in (files.settings("config.json").get("auto_map") or ()) and not version_1:
            raise sentence_config.unsupported(files, "it runs code of its own (auto_map)")
        if is_decoder(files):
            self._model = load_decoder(files, part="all blocks")
            first = None
            width = self._model.config.width
            context = self._model.config.context
        else:
            sizes = bert.read_config(files)
            first = sentence_config.version_1(files)
            self._model = bert.from_checkpoint(sizes, files)
            width = sizes.hidden_size
            context = sizes.context
        # From other `ModelFiles`, so that the fingerprint changes only if the vectors do.
        config, longest = (
            (first, None)
            if version_1 and first
            else sentence_config.read(model_files(name), prompt)
        )
        self._config = config
        joined = width * len(config.pooling)
        variant = hashlib.sha256(repr(config).encode()).hexdigest()[:8] if config != first else ""
        super().__init__(
            files,
            min(config.width or joined, joined),
            max_tokens,
            min(longest or context, context),
            cache,
            variant,
        )
        self.version_1_fingerprint = f"{self.fingerprint[:32]}-{min(max_tokens, context)}"
        self._prompt = config.prompt
        self._suffix = "" if prompt is None else f"#{prompt}"
        self._says_any_cut = longest is not None
        if config.lower_case:
            steps = [normalizers.Lowercase(), self._tokenizer.normalizer]
            self._tokenizer.normalizer = normalizers.Sequence([step for step in steps if step])
        opening = self._tokenizer.encode(config.prompt)
        skips = config.prompt and not config.pools_prompt
        self._skipped = len(opening.ids) - opening.special_tokens_mask[-1] if skips else 0

    def _embed(
        self, ids: Int[np.ndarray, "rows tokens"], lengths: Int[np.ndarray, " rows"]
    ) -> Float[Array, "rows width"]:
        return _embed(self._model, ids, lengths, self._skipped, self._config)  # type: ignore[no-any-return]


def model_files(name: str) -> ModelFiles:
    return ModelFiles(name if "/" in name or Path(name).is_dir() else _PUBLISHER + name)


def is_decoder(files: ModelFiles) -> bool:
    return files.settings("config.json").get("model_type") in decoder_config.ARCHITECTURES


@partial(jax.jit, static_argnames="config")
def _embed(
    model: bert.Bert | Decoder,
    ids: Int[Array, "rows tokens"],
    lengths: Int[Array, " rows"],
    skipped: int,
    config: SentenceConfig,
) -> Float[Array, "rows width"]:
    places = jnp.arange(ids.shape[1])[None, :]
    real = places < lengths[:, None]
    if isinstance(model, Decoder):
        layout = Layout.causal(ids.shape[1])
        blocks = range(model.config.blocks)
        hidden = model.norm(model.run(model.embed(ids), layout, blocks))
    else:
        hidden = model(ids, real)
    pooled = jnp.hstack(
        [_pool(hidden, real & (places >= skipped), mode) for mode in config.pooling]
    )
    if config.normalize:
        pooled /= jnp.maximum(jnp.linalg.norm(pooled, axis=1, keepdims=True), 1e-12)
    return pooled[:, : config.width]


def _pool(
    hidden: Float[Array, "rows tokens width"], counted: Bool[Array, "rows tokens"], mode: str
) -> Float[Array, "rows width"]:
    rows = jnp.arange(len(hidden))
    places = jnp.arange(1, hidden.shape[1] + 1)[None, :]
    if mode in ("cls", "lasttoken"):
        return hidden[rows, (counted if mode == "cls" else counted * places).argmax(axis=1)]
    if mode == "max":
        return hidden.max(axis=1, where=counted[:, :, None], initial=-1e9)
    weights = (counted * places if mode == "weightedmean" else counted).astype(hidden.dtype)
    total = jnp.maximum(weights.sum(axis=1, keepdims=True), 1e-9)
    summed = jnp.sum(hidden * weights[:, :, None], axis=1)
    return summed / (jnp.sqrt(total) if mode == "mean_sqrt_len_tokens" else total)
