"""A decoder from a transformers checkpoint."""

import re
from dataclasses import replace
from typing import Literal

import jax.numpy as jnp
import numpy as np
from flax import nnx

from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.nn.decoder import Decoder
from sigmamem_jax.nn.decoder_config import read_config
from sigmamem_jax.nn.model_files import ModelFiles

DTYPES = ("float32", "bfloat16")

_CHECKPOINT_NAMES = {
    "words": "model.embed_tokens",
    "norm": "model.norm",
    "output": "lm_head",
    "blocks": "model.layers.{}",
    "attention_norm": "input_layernorm",
    "inner_norm": "post_attention_layernorm",
    "query": "self_attn.q_proj",
    "key": "self_attn.k_proj",
    "value": "self_attn.v_proj",
    "merge": "self_attn.o_proj",
    "query_norm": "self_attn.q_norm",
    "key_norm": "self_attn.k_norm",
    "gate": "mlp.gate_proj",
    "up": "mlp.up_proj",
    "down": "mlp.down_proj",
    "embedding": "weight",
    "kernel": "weight",
    "scale": "weight",
}


def load_decoder(
    model: str | ModelFiles,
    dtype: str = "float32",
    part: Literal["whole", "all blocks", "lower half"] = "whole",
) -> Decoder:
    """A Llama, Qwen2 or Qwen3 model by hub name or folder, with its products in `dtype`.

    An encoder asks for a `part`, and the other weights are not read.
    """
    if dtype not in DTYPES:
        raise InputError(f"dtype is {excerpt(dtype)}. Choose from {', '.join(DTYPES)}.")
    files = ModelFiles(model) if isinstance(model, str) else model
    config = read_config(files, needs_logits=part == "whole")
    if part != "whole":
        config = replace(config, tied=True, blocks=config.blocks // (1 + (part == "lower half")))
    weights = files.weights(lambda name: re.sub(r"^(?!model\.|lm_head)", "model.", name))
    decoder = nnx.eval_shape(lambda: Decoder(config, jnp.dtype(dtype), nnx.Rngs(0)))
    for path, parameter in nnx.to_flat_state(nnx.state(decoder)):
        name = ".".join(_CHECKPOINT_NAMES.get(str(part), str(part)) for part in path)
        stacked = path[0] == "blocks"
        transposed = path[-1] == "kernel"
        shape = parameter.shape[stacked:][:: -1 if transposed else 1]
        found = [
            files.tensor(weights, name.format(index), shape)
            for index in range(config.blocks if stacked else 1)
        ]
        array = np.stack([part.T if transposed else part for part in found], dtype=np.float32)
        parameter.set_value(jnp.asarray(array if stacked else array[0], parameter.dtype))
    return decoder
