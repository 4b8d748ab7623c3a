"""A language model as an encoder, as in the paper: the token mean of its middle layer."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from sigmamem_jax.nn.decoder import Decoder, Layout
from sigmamem_jax.nn.decoder_weights import load_decoder
from sigmamem_jax.nn.encoders import MAX_TOKENS
from sigmamem_jax.nn.encoders.pretrained import PretrainedEncoder
from sigmamem_jax.nn.model_files import ModelFiles


class MiddleLayerEncoder(PretrainedEncoder):
    """The output of the first ⌊L/2⌋ blocks of a Llama, Qwen2 or Qwen3 model.

    Args:
        name: a hub name or a folder.
        max_tokens: a text is cut after this many tokens.
        cache: whether to keep the vectors on disk.
    """

    def __init__(self, name: str, *, max_tokens: int = MAX_TOKENS, cache: bool = True) -> None:
        files = ModelFiles(name)
        self._model = load_decoder(files, part="lower half")
        config = self._model.config
        super().__init__(files, config.width, max_tokens, config.context, cache)

    def _embed(
        self, ids: Int[np.ndarray, "rows tokens"], lengths: Int[np.ndarray, " rows"]
    ) -> Float[Array, "rows width"]:
        return _middle_mean(self._model, ids, lengths)  # type: ignore[no-any-return]


@jax.jit
def _middle_mean(
    model: Decoder, ids: Int[Array, "rows tokens"], lengths: Int[Array, " rows"]
) -> Float[Array, "rows width"]:
    hidden = model.run(model.embed(ids), Layout.causal(ids.shape[1]), range(model.config.blocks))
    real = jnp.arange(ids.shape[1])[None, :] < lengths[:, None]
    return hidden.mean(axis=1, where=real[:, :, None])
