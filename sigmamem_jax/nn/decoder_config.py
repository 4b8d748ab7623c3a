"""What a decoder's config.json says, and whether our decoder computes that."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.nn.model_files import ModelFiles

ARCHITECTURES = ("llama", "qwen2", "qwen3")
_ROPE_TYPES = ("default", "linear", "llama3")


@dataclass(frozen=True)
class DecoderConfig:
    vocabulary: int
    width: int
    inner: int
    blocks: int
    heads: int
    key_heads: int
    head_width: int
    context: int
    epsilon: float
    frequencies: tuple[float, ...]  # of RoPE, in radians a position
    tied: bool  # the embedding also gives the logits
    query_bias: bool  # and key and value
    merge_bias: bool
    inner_bias: bool
    head_norm: bool  # on queries and keys


def read_config(files: ModelFiles, needs_logits: bool = True) -> DecoderConfig:
    found = files.settings("config.json")
    kind = found.get("model_type")
    if kind not in ARCHITECTURES:
        raise _unsupported(files, f"its architecture is {excerpt(kind)}")
    for name in found.get("architectures") or ():
        if not str(name).endswith("ForCausalLM" if needs_logits else ("ForCausalLM", "Model")):
            raise _unsupported(files, f"its architecture is {excerpt(name)}")
    if found.get("hidden_act", "silu") != "silu":
        raise _unsupported(files, f"its activation is {excerpt(found['hidden_act'])}")
    if found.get("is_causal") is False or found.get("use_bidirectional_attention"):
        raise _unsupported(files, "its attention runs both ways")
    if found.get("quantization_config"):
        raise _unsupported(files, "it is quantised")
    if found.get("use_sliding_window") or "sliding_attention" in (found.get("layer_types") or ()):
        raise _unsupported(files, "it uses sliding-window attention")
    try:
        return _config(files, found)
    except InputError:
        raise
    except KeyError as error:
        raise _unsupported(files, f"its config.json lacks {error}") from None
    except (TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
        raise _unsupported(files, f"its config.json has a bad value ({error})") from None


def _config(files: ModelFiles, found: dict[str, Any]) -> DecoderConfig:
    kind = found["model_type"]
    heads = int(found["num_attention_heads"])
    head_width = found.get("head_dim") or (
        128 if kind == "qwen3" else found["hidden_size"] // heads
    )
    bias = bool(found.get("attention_bias")) and kind != "qwen2"
    if found["num_hidden_layers"] < 2:
        raise _unsupported(files, "it has fewer than two blocks")
    return DecoderConfig(
        vocabulary=int(found["vocab_size"]),
        width=int(found["hidden_size"]),
        inner=int(found["intermediate_size"]),
        blocks=int(found["num_hidden_layers"]),
        heads=heads,
        key_heads=int(found.get("num_key_value_heads") or heads),
        head_width=int(head_width),
        context=int(found.get("max_position_embeddings", 2048)),
        epsilon=float(found.get("rms_norm_eps", 1e-6)),
        frequencies=tuple(_frequencies(files, found, head_width).tolist()),
        tied=bool(found.get("tie_word_embeddings")),
        query_bias=bias or kind == "qwen2",
        merge_bias=bias,
        inner_bias=bool(found.get("mlp_bias")) and kind == "llama",
        head_norm=kind == "qwen3",
    )


def _frequencies(
    files: ModelFiles, found: dict[str, Any], head_width: int
) -> Float[np.ndarray, " pairs"]:
    # transformers 4 keeps these settings at the top level and in rope_scaling, and 5 in one place.
    rope = found | (found.get("rope_parameters") or {}) | (found.get("rope_scaling") or {})
    scaling = (found.get("rope_scaling") or {}).get("type") or rope.get("rope_type", "default")
    if scaling not in _ROPE_TYPES:
        raise _unsupported(files, f"its RoPE scaling is {excerpt(scaling)}")
    if rope.get("partial_rotary_factor", 1) != 1:
        raise _unsupported(files, "its RoPE is partial")
    plain = float(rope.get("rope_theta", 10_000)) ** -(np.arange(0, head_width, 2) / head_width)
    if scaling == "default":
        return plain
    kept: Any = 0.0
    if scaling == "llama3":  # fast pairs are left alone, slow ones stretched, and the rest blended
        turns = rope["original_max_position_embeddings"] * plain / math.tau
        kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
    return np.multiply(plain, kept + (1 - kept) / rope["factor"])  # type: ignore[no-any-return]


def _unsupported(files: ModelFiles, cause: str) -> InputError:
    return InputError(
        f"{files.name}: this model is not supported, because {cause}. Use a Llama, Qwen2 or Qwen3 "
        f"language model with full attention, and RoPE of type {', '.join(_ROPE_TYPES)}."
    )
