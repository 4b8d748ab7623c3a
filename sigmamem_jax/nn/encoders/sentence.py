"""Sentence models of the BERT architecture, such as all-MiniLM-L6-v2."""

import dataclasses
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from sigmamem_jax.errors import InputError
from sigmamem_jax.nn.encoders import MAX_TOKENS, bert
from sigmamem_jax.nn.encoders.pretrained import PretrainedEncoder
from sigmamem_jax.nn.model_files import ModelFiles

_PUBLISHER = "sentence-transformers/"


class SentenceEncoder(PretrainedEncoder):
    """Unit vectors from a model on the Hugging Face hub or in a folder.

    Args:
        name: a hub name or a folder. A bare name is looked for under `sentence-transformers/`.
        max_tokens: a text is cut after this many tokens.
        cache: whether to keep the vectors on disk.
    """

    def __init__(self, name: str, *, max_tokens: int = MAX_TOKENS, cache: bool = True) -> None:
        files = model_files(name)
        config = _config(files)
        self._pooling = _pooling(files)
        self._model = bert.from_checkpoint(config, files)
        context = config.max_position_embeddings
        super().__init__(files, config.hidden_size, max_tokens, context, cache)

    def _embed(
        self, ids: Int[np.ndarray, "rows tokens"], lengths: Int[np.ndarray, " rows"]
    ) -> Float[Array, "rows width"]:
        return _embed(self._model, ids, lengths, self._pooling)  # type: ignore[no-any-return]


def model_files(name: str) -> ModelFiles:
    return ModelFiles(name if "/" in name or Path(name).is_dir() else _PUBLISHER + name)


@partial(jax.jit, static_argnames="pooling")
def _embed(
    model: bert.Bert, ids: Int[Array, "rows tokens"], lengths: Int[Array, " rows"], pooling: str
) -> Float[Array, "rows width"]:
    real = jnp.arange(ids.shape[1])[None, :] < lengths[:, None]
    hidden = model(ids, real)
    pooled = hidden[:, 0] if pooling == "cls" else hidden.sum(axis=1, where=real[:, :, None])
    return pooled / jnp.sqrt(jnp.sum(pooled**2, axis=1, keepdims=True))


def _config(files: ModelFiles) -> bert.BertConfig:
    found = {"position_embedding_type": "absolute", **files.settings("config.json")}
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
        "such as all-MiniLM-L6-v2 or a Llama, Qwen2 or Qwen3 model, or pass your own vectors."
    )
