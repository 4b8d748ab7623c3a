"""BERT, RoBERTa, XLM-RoBERTa and MPNet in Flax, and their weights' names in a checkpoint."""

import re
from dataclasses import dataclass, fields

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from sigmamem_jax.kernels.precision import PRECISION, contract
from sigmamem_jax.nn.encoders.sentence_config import unsupported
from sigmamem_jax.nn.model_files import ModelFiles

ARCHITECTURES = ("bert", "mpnet", "roberta", "xlm-roberta")
_BUCKETS, _FARTHEST = 32, 128  # of the distances between tokens, in MPNet


@dataclass(frozen=True)
class BertConfig:
    """The sizes, under the names that config.json gives them."""

    model_type: str
    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    max_position_embeddings: int
    type_vocab_size: int
    layer_norm_eps: float
    pad_token_id: int

    @property
    def context(self) -> int:
        """All but BERT number their positions from after the padding token's id."""
        return self.max_position_embeddings - (
            0 if self.model_type == "bert" else self.pad_token_id + 1
        )


def read_config(files: ModelFiles) -> BertConfig:
    found = files.settings("config.json")
    kind = found.get("model_type")
    if kind not in ARCHITECTURES:
        raise unsupported(files, f"its model_type is {kind!r}")
    needed = {"hidden_act": "gelu", "position_embedding_type": "absolute", "is_decoder": False}
    for key, value in needed.items():
        if found.get(key, value) != value:
            raise unsupported(files, f"its {key} is {found[key]!r}, not {value!r}")
    found = {"pad_token_id": 1} | found | ({"type_vocab_size": 0} if kind == "mpnet" else {})
    try:
        return BertConfig(*(found[field.name] for field in fields(BertConfig)))
    except KeyError as error:
        raise unsupported(files, f"its config.json lacks {error}") from None


def _norm(config: BertConfig, rngs: nnx.Rngs) -> nnx.LayerNorm:
    return nnx.LayerNorm(config.hidden_size, epsilon=config.layer_norm_eps, rngs=rngs)


class Block(nnx.Module):
    def __init__(self, config: BertConfig, rngs: nnx.Rngs) -> None:
        def linear(inputs: int, outputs: int) -> nnx.Linear:
            return nnx.Linear(inputs, outputs, precision=PRECISION, rngs=rngs)

        width = config.hidden_size
        inner = config.intermediate_size
        self.heads = config.num_attention_heads
        self.query, self.key, self.value, self.merge = (linear(width, width) for _ in range(4))
        self.up = linear(width, inner)
        self.down = linear(inner, width)
        self.attention_norm = _norm(config, rngs)
        self.output_norm = _norm(config, rngs)

    def __call__(
        self,
        hidden: Float[Array, "positions width"],
        bias: Float[Array, "texts _heads _queries tokens"],
    ) -> Float[Array, "positions width"]:
        query, key, value = (
            project(hidden).reshape(len(bias), bias.shape[-1], self.heads, -1).swapaxes(1, 2)
            for project in (self.query, self.key, self.value)
        )
        logits = contract("thqd,thkd->thqk", query * query.shape[-1] ** -0.5, key)
        attention = jax.nn.softmax(logits + bias)
        mixed = contract("thqk,thkd->thqd", attention, value).swapaxes(1, 2)
        hidden = self.attention_norm(hidden + self.merge(mixed.reshape(hidden.shape)))
        inner = self.up(hidden)
        # The exact GELU. jax.nn.gelu computes it through erfc, which is slower on a CPU.
        inner = 0.5 * inner * (1 + jax.lax.erf(inner * 0.5**0.5))
        return self.output_norm(hidden + self.down(inner))  # type: ignore[no-any-return]


class Bert(nnx.Module):
    def __init__(self, config: BertConfig, rngs: nnx.Rngs) -> None:
        self.words = nnx.Embed(config.vocab_size, config.hidden_size, rngs=rngs)
        self.positions = nnx.Embed(config.max_position_embeddings, config.hidden_size, rngs=rngs)
        self.config = config
        relative = config.model_type == "mpnet"
        self.segments = (
            None if relative else nnx.Embed(config.type_vocab_size, config.hidden_size, rngs=rngs)
        )
        self.distances = (
            nnx.Embed(_BUCKETS, config.num_attention_heads, rngs=rngs) if relative else None
        )
        self.norm = _norm(config, rngs)
        self.blocks = nnx.List([Block(config, rngs) for _ in range(config.num_hidden_layers)])

    def __call__(
        self, ids: Int[Array, "texts tokens"], real: Bool[Array, "texts tokens"]
    ) -> Float[Array, "texts tokens width"]:
        numbers = jnp.arange(ids.shape[1])[None]
        bias = jnp.where(real, 0.0, -1e30)[:, None, None]
        if self.config.model_type != "bert":
            counted = ids != self.config.pad_token_id
            numbers = self.config.pad_token_id + counted * counted.cumsum(axis=1)
        places = self.positions(numbers)
        if self.segments:
            places += self.segments.embedding[:1][None]
        if self.distances:
            bias += self.distances(jnp.asarray(_buckets(ids.shape[1]))).transpose(2, 0, 1)[None]
        hidden: Array = self.norm((self.words(ids) + places).reshape(ids.size, -1))
        for block in self.blocks:
            hidden = block(hidden, bias)
        return hidden.reshape(*ids.shape, -1)


def _buckets(tokens: int) -> Int[np.ndarray, "tokens tokens"]:
    """Half for keys behind the query and half for those ahead: one a distance, then by its log."""
    ahead = np.arange(tokens) - np.arange(tokens)[:, None]
    half = _BUCKETS // 2
    exact = _BUCKETS // 4
    far = np.log2(np.maximum(np.abs(ahead), exact) / exact) / np.log2(_FARTHEST / exact)
    bucket = np.minimum(np.minimum(np.abs(ahead), exact) + (far * exact).astype(int), half - 1)
    return bucket + half * (ahead > 0)  # type: ignore[no-any-return]


_MPNET_NAMES = {
    "distances": "encoder.relative_attention_bias",
    "query": "attention.attn.q",
    "key": "attention.attn.k",
    "value": "attention.attn.v",
    "merge": "attention.attn.o",
    "attention_norm": "attention.LayerNorm",
}
_CHECKPOINT_NAMES = {
    "words": "embeddings.word_embeddings",
    "positions": "embeddings.position_embeddings",
    "segments": "embeddings.token_type_embeddings",
    "norm": "embeddings.LayerNorm",
    "blocks": "encoder.layer",
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "merge": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "up": "intermediate.dense",
    "down": "output.dense",
    "output_norm": "output.LayerNorm",
    "embedding": "weight",
    "kernel": "weight",
    "scale": "weight",
}


def from_checkpoint(config: BertConfig, files: ModelFiles) -> Bert:
    def renamed(name: str) -> str:
        name = re.sub(r"^(bert|roberta|mpnet)\.", "", name)
        return name.replace(".gamma", ".weight").replace(".beta", ".bias")

    weights = files.weights(renamed)
    names = _CHECKPOINT_NAMES | (_MPNET_NAMES if config.model_type == "mpnet" else {})
    model = nnx.eval_shape(lambda: Bert(config, nnx.Rngs(0)))
    for path, parameter in nnx.to_flat_state(nnx.state(model)):
        name = ".".join(names.get(str(part), str(part)) for part in path)
        transposed = path[-1] == "kernel"
        array = files.tensor(weights, name, parameter.shape[:: -1 if transposed else 1])
        parameter.set_value(jnp.asarray(array.T if transposed else array, jnp.float32))
    return model
