"""Llama, Qwen2 and Qwen3 in Flax, with a hook that adds a vector to each block's output.

The blocks' weights are stacked and scanned, so compile time does not grow with depth. The residual
stream is float32 whatever the weights are: bfloat16 would round a small steering vector away.
"""

from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from sigmamem_jax.kernels.precision import contract, dot_general
from sigmamem_jax.nn.decoder_config import DecoderConfig

Hidden = Float[Array, "rows tokens width"]


class Layout(NamedTuple):
    """Where each token stands and what it sees. One row may serve all rows."""

    positions: Int[Array, "#rows tokens"]
    visible: Bool[Array, "#rows tokens tokens"]  # [query, key]

    @classmethod
    def causal(cls, tokens: int) -> Self:
        return cls(jnp.arange(tokens)[None], jnp.tri(tokens, dtype=bool)[None])


class Block(nnx.Module):
    def __init__(self, config: DecoderConfig, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        linear = partial(
            nnx.Linear, dtype=dtype, param_dtype=dtype, dot_general=dot_general, rngs=rngs
        )
        norm = partial(nnx.RMSNorm, epsilon=config.epsilon, rngs=rngs)
        width = config.width
        head = config.head_width
        self.config = config
        self.attention_norm = norm(width)
        self.inner_norm = norm(width)
        self.query = linear(width, config.heads * head, use_bias=config.query_bias)
        self.key = linear(width, config.key_heads * head, use_bias=config.query_bias)
        self.value = linear(width, config.key_heads * head, use_bias=config.query_bias)
        self.merge = linear(config.heads * head, width, use_bias=config.merge_bias)
        self.query_norm = norm(head) if config.head_norm else None
        self.key_norm = norm(head) if config.head_norm else None
        self.gate = linear(width, config.inner, use_bias=config.inner_bias)
        self.up = linear(width, config.inner, use_bias=config.inner_bias)
        self.down = linear(config.inner, width, use_bias=config.inner_bias)

    def __call__(
        self, hidden: Hidden, layout: Layout, only: Int[Array, "rows kept"] | None = None
    ) -> Float[Array, "rows kept width"]:
        """The output at every token, or at `only` these."""
        normed = self.attention_norm(hidden)
        key = self._rotated(self._heads(self.key(normed)), self.key_norm, layout.positions)
        value = self._heads(self.value(normed))
        if only is not None:
            hidden, normed, layout = jax.tree.map(partial(_take, only), (hidden, normed, layout))
        query = self._rotated(self._heads(self.query(normed)), self.query_norm, layout.positions)
        hidden += self.merge(_attend(query, key, value, layout.visible)).astype(hidden.dtype)
        normed = self.inner_norm(hidden)
        inner = jax.nn.silu(self.gate(normed)) * self.up(normed)
        return hidden + self.down(inner).astype(hidden.dtype)

    def _heads(
        self, projected: Float[Array, "rows tokens joined"]
    ) -> Float[Array, "rows tokens heads head"]:
        return projected.reshape(*projected.shape[:2], -1, self.config.head_width)

    def _rotated(
        self,
        heads: Float[Array, "rows tokens heads head"],
        norm: nnx.RMSNorm | None,
        positions: Int[Array, "#rows tokens"],
    ) -> Float[Array, "rows tokens heads head"]:
        frequencies = jnp.array(self.config.frequencies, jnp.float32)
        angles = positions.astype(jnp.float32)[:, :, None, None] * frequencies[None, None, None]
        # Without the barrier, XLA computes the sines again for every head.
        cos, sin = jax.lax.optimization_barrier((jnp.cos(angles), jnp.sin(angles)))  # type: ignore[no-untyped-call]
        wide = heads.astype(jnp.float32)
        first, second = jnp.split(norm(wide) if norm else wide, 2, axis=-1)
        turned = [first * cos - second * sin, second * cos + first * sin]
        return jnp.concatenate(turned, axis=-1).astype(heads.dtype)


class Decoder(nnx.Module):
    def __init__(self, config: DecoderConfig, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        table = partial(nnx.Embed, config.vocabulary, config.width, param_dtype=dtype, rngs=rngs)
        self.config = config
        self.words = table()
        keys = jax.random.split(rngs.params(), config.blocks)
        self.blocks = nnx.vmap(lambda key: Block(config, dtype, nnx.Rngs(key)))(keys)
        self.norm = nnx.RMSNorm(config.width, epsilon=config.epsilon, rngs=rngs)
        self.output = None if config.tied else table()

    @property
    def middle(self) -> int:
        """How many blocks are below the middle layer, and so the index of the first steered."""
        return self.config.blocks // 2

    def __call__(self, ids: Int[Array, "rows tokens"]) -> Float[Array, "rows tokens vocabulary"]:
        """The logits of every next token."""
        layout = Layout.causal(ids.shape[1])
        return self.logits(self.run(self.embed(ids), layout, range(self.config.blocks)))

    def embed(self, ids: Int[Array, "rows tokens"]) -> Hidden:
        return self.words(ids).astype(jnp.float32)

    def run(
        self,
        hidden: Hidden,
        layout: Layout,
        blocks: range,
        shift: Float[Array, "rows width"] | None = None,
        remat: bool = False,
    ) -> Hidden:
        """Pass through these blocks, adding `shift` to the output of each at every position.

        With `remat`, a gradient keeps only each block's input, and computes the rest again.
        """

        def step(hidden: Hidden, index: Int[Array, ""]) -> tuple[Hidden, None]:
            hidden = self.block(index)(hidden, layout)
            return hidden if shift is None else hidden + shift[:, None], None

        indices = jnp.arange(blocks.start, blocks.stop)
        # The weights are never kept for the gradient: that would copy every block's.
        policy = None if remat else jax.checkpoint_policies.dots_saveable
        return jax.lax.scan(jax.checkpoint(step, policy=policy), hidden, indices)[0]

    def block(self, index: int | Int[Array, ""]) -> Block:
        return jax.tree.map(lambda stacked: stacked[index], self.blocks)  # type: ignore[no-any-return]

    def logits(
        self, hidden: Hidden, of: Int[Array, " wanted"] | None = None
    ) -> Float[Array, "rows tokens wanted"]:
        """From the last block's output: of the whole vocabulary, or `of` these tokens alone."""
        table = (self.output or self.words).embedding[...]
        wanted = table if of is None else table[of]
        return contract("rtw,vw->rtv", self.norm(hidden), wanted.astype(jnp.float32))


def _take(places: Int[Array, "rows kept"], values: Array) -> Array:
    """Along the token axis."""
    return values[jnp.arange(len(places))[:, None] % len(values), places]


def _attend(
    query: Float[Array, "rows queries heads head"],
    key: Float[Array, "rows tokens key_heads head"],
    value: Float[Array, "rows tokens key_heads head"],
    visible: Bool[Array, "#rows queries tokens"],
) -> Float[Array, "rows queries joined"]:
    """Heads that share a key are laid end to end, so that each key head takes one product."""
    (rows, queries, _, head) = query.shape
    key_heads = key.shape[2]
    grouped = (query * head**-0.5).swapaxes(1, 2).reshape(rows, key_heads, -1, head)
    logits = contract("rhqd,rhkd->rhqk", grouped, key.swapaxes(1, 2)).astype(jnp.float32)
    hidden = jnp.tile(jnp.where(visible, 0.0, -1e30), (1, grouped.shape[2] // queries, 1))
    weights = jax.nn.softmax(logits + hidden[:, None]).astype(value.dtype)
    mixed = contract("rhqk,rhkd->rhqd", weights, value.swapaxes(1, 2))
    return mixed.reshape(rows, -1, queries, head).swapaxes(1, 2).reshape(rows, queries, -1)
