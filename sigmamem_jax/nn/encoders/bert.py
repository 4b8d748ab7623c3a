"""The BERT encoder in Flax, and its weights' names in a transformers checkpoint."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from sigmamem_jax.kernels.precision import PRECISION, contract
from sigmamem_jax.nn.model_files import ModelFiles


@dataclass(frozen=True)
class BertConfig:
    """The sizes, under the names that config.json gives them."""

    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    max_position_embeddings: int
    type_vocab_size: int
    layer_norm_eps: float


def _norm(config: BertConfig, rngs: nnx.Rngs) -> nnx.LayerNorm:
    return nnx.LayerNorm(config.hidden_size, epsilon=config.layer_norm_eps, rngs=rngs)


class Block(nnx.Module):
    def __init__(self, config: BertConfig, rngs: nnx.Rngs) -> None:
        def linear(inputs: int, outputs: int) -> nnx.Linear:
            return nnx.Linear(inputs, outputs, precision=PRECISION, rngs=rngs)

        width, inner = config.hidden_size, config.intermediate_size
        self.heads = config.num_attention_heads
        self.query, self.key, self.value, self.merge = (linear(width, width) for _ in range(4))
        self.up, self.down = linear(width, inner), linear(inner, width)
        self.attention_norm, self.output_norm = _norm(config, rngs), _norm(config, rngs)

    def __call__(
        self, hidden: Float[Array, "positions width"], real: Bool[Array, "texts tokens"]
    ) -> Float[Array, "positions width"]:
        query, key, value = (
            project(hidden).reshape(*real.shape, self.heads, -1).swapaxes(1, 2)
            for project in (self.query, self.key, self.value)
        )
        logits = contract("thqd,thkd->thqk", query * query.shape[-1] ** -0.5, key)
        attention = jax.nn.softmax(logits + jnp.where(real, 0.0, -1e30)[:, None, None, :])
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
        self.segments = nnx.Embed(config.type_vocab_size, config.hidden_size, rngs=rngs)
        self.norm = _norm(config, rngs)
        self.blocks = nnx.List([Block(config, rngs) for _ in range(config.num_hidden_layers)])

    def __call__(
        self, ids: Int[Array, "texts tokens"], real: Bool[Array, "texts tokens"]
    ) -> Float[Array, "texts tokens width"]:
        places = self.positions(jnp.arange(ids.shape[1])[None]) + self.segments.embedding[:1][None]
        hidden: Array = self.norm((self.words(ids) + places).reshape(ids.size, -1))
        for block in self.blocks:
            hidden = block(hidden, real)
        return hidden.reshape(*ids.shape, -1)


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
    weights = {
        name.removeprefix("bert.").replace(".gamma", ".weight").replace(".beta", ".bias"): array
        for name, array in files.weights().items()
    }
    model = nnx.eval_shape(lambda: Bert(config, nnx.Rngs(0)))
    for path, parameter in nnx.to_flat_state(nnx.state(model)):
        name = ".".join(_CHECKPOINT_NAMES.get(str(part), str(part)) for part in path)
        transposed = path[-1] == "kernel"
        array = files.tensor(weights, name, parameter.shape[:: -1 if transposed else 1])
        parameter.set_value(jnp.asarray(array.T if transposed else array, jnp.float32))
    return model
