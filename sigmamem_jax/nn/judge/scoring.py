"""A frozen language model that scores an event's candidates: U = log P(" Yes") − log P(" No").

The lower blocks are not steered, so they see the shared part of the prompts once, followed by every
ending under a mask that keeps the endings apart. The upper blocks take a row for each candidate.
"""

import hashlib
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from sigmamem_jax._base import checks
from sigmamem_jax._base.folders import cache_folder
from sigmamem_jax.errors import InputError
from sigmamem_jax.nn.decoder import Decoder, Hidden, Layout
from sigmamem_jax.nn.decoder_weights import load_decoder
from sigmamem_jax.nn.encoders.loading import Identity
from sigmamem_jax.nn.encoders.vector_cache import VectorCache
from sigmamem_jax.nn.judge.prompts import Candidate, Prompt, Prompter
from sigmamem_jax.nn.model_files import ModelFiles

MAX_TOKENS = 1024

Shifts = Float[np.ndarray, "candidates width"]


class Rows(NamedTuple):
    """An event's candidates at the middle layer, ready for the steered blocks."""

    hidden: Float[ArrayLike, "candidates tokens width"]
    ends: Int[ArrayLike, " candidates"]  # the place of each one's last token


class Judge:
    """A Llama, Qwen2 or Qwen3 model by hub name or folder.

    Args:
        name: a hub name or a folder.
        max_tokens: responses are cut so that a prompt has no more tokens than this.
        dtype: "float32" or "bfloat16", for the weights and the products.
        cache: whether to keep utilities on disk, so that a stopped evaluation resumes.
    """

    def __init__(
        self, name: str, *, max_tokens: int = MAX_TOKENS, dtype: str = "float32", cache: bool = True
    ) -> None:
        checks.count("max_tokens", max_tokens)
        files = ModelFiles(name)
        self.model = load_decoder(files, dtype)
        tokenizer = files.tokenizer()
        self.prompt = Prompter(tokenizer, max_tokens, self.model.config.context)
        verdicts = [tokenizer.encode(w, add_special_tokens=False).ids for w in (" Yes", " No")]
        # SentencePiece adds a space of its own, which comes out as a token in front of both.
        verdicts = [ids[verdicts[0][0] == verdicts[1][0] :] for ids in verdicts]
        if any(len(ids) != 1 for ids in verdicts):
            raise InputError(
                f'{name}: its tokenizer has no single token for " Yes" or " No". Use another judge.'
            )
        self.verdicts = np.concatenate(verdicts)
        self.max_tokens = max_tokens
        self.dtype = dtype
        self.identity = Identity(files.portable_name, files.fingerprint()[:32], loadable=True)
        self.cache_name = f"{self.identity.fingerprint}-{dtype}"
        self._cache = VectorCache(cache_folder(), f"{self.cache_name}-judge") if cache else None

    def utilities(
        self, task: str, candidates: Sequence[Candidate], shifts: Sequence[Shifts | None] = (None,)
    ) -> Float[np.ndarray, "variants candidates"]:
        """The candidates' utilities under each of `shifts`; None is the judge alone."""
        prompt = self.prompt(task, candidates)
        middle = None
        keys = [cache_key(prompt, shift) for shift in shifts]
        known = self._cache.get(keys) if self._cache else {}
        for key, shift in zip(keys, shifts, strict=True):
            if key not in known:
                middle = self.middle(prompt) if middle is None else middle
                known[key] = np.asarray(self._score(prompt, middle, shift))
                if self._cache:
                    self._cache.put([key], known[key][None])
        return np.array([known[key] for key in keys])

    def middle(self, prompt: Prompt) -> Float[np.ndarray, "packed width"]:
        """The lower blocks' output on the shared part and then on every ending."""
        return np.asarray(_lower(self.model, *_packed(prompt))).squeeze(0)

    def _score(
        self, prompt: Prompt, middle: Float[np.ndarray, "packed width"], shifts: Shifts | None
    ) -> Float[Array, " candidates"]:
        if shifts is not None:
            return steered(self.model, self.verdicts, rows(prompt, middle), shifts)  # type: ignore[no-any-return]
        ends = len(prompt.shared) + np.cumsum([len(ending) for ending in prompt.endings]) - 1
        return _upper(self.model, self.verdicts, middle[None], _packed(prompt)[1], ends[None])[0]  # type: ignore[no-any-return]


def rows(prompt: Prompt, middle: Float[np.ndarray, "packed width"], length: int = 0) -> Rows:
    """Padded to at least `length` tokens."""
    places = prompt.rows(_padded(max(length, prompt.lengths.max())))
    return Rows(middle[places], prompt.lengths - 1)


@partial(jax.jit, static_argnames="remat")
def steered(
    model: Decoder,
    verdicts: Int[Array, " 2"],
    candidates: Rows,
    shifts: Float[Array, "candidates width"],
    remat: bool = False,
) -> Float[Array, " candidates"]:
    """Each candidate's utility, with its shift added to every upper block's output."""
    hidden, ends = jax.tree.map(jax.numpy.asarray, candidates)
    layout = Layout.causal(hidden.shape[1])
    return _upper(model, verdicts, hidden, layout, ends[:, None], shifts, remat)[:, 0]  # type: ignore[no-any-return]


def cache_key(prompt: Prompt, shifts: Shifts | None = None) -> str:
    steering = "" if shifts is None else hashlib.sha256(shifts.tobytes()).hexdigest()
    return f"{prompt.shared}{prompt.endings}{steering}"


@jax.jit
def _lower(model: Decoder, ids: Int[Array, "1 packed"], layout: Layout) -> Hidden:
    return model.run(model.embed(ids), layout, range(model.middle))


@partial(jax.jit, static_argnames="remat")
def _upper(
    model: Decoder,
    verdicts: Int[Array, " 2"],
    hidden: Hidden,
    layout: Layout,
    ends: Int[Array, "rows ends"],
    shifts: Float[Array, "rows width"] | None = None,
    remat: bool = False,
) -> Float[Array, "rows ends"]:
    last = model.config.blocks - 1
    hidden = model.run(hidden, layout, range(model.middle, last), shifts, remat)
    hidden = model.block(last)(hidden, layout, only=ends)
    logits = model.logits(hidden if shifts is None else hidden + shifts[:, None], of=verdicts)
    return logits[..., 0] - logits[..., 1]  # the softmax's normaliser cancels


def _packed(prompt: Prompt) -> tuple[Int[np.ndarray, "1 packed"], Layout]:
    parts = [prompt.shared, *prompt.endings]
    owner = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    starts = [0] + [len(prompt.shared)] * len(prompt.endings)
    positions = np.concatenate([s + np.arange(len(p)) for s, p in zip(starts, parts, strict=True)])
    padding = (0, _padded(len(owner)) - len(owner))
    ids, owner, positions = (np.pad(x, padding) for x in (np.concatenate(parts), owner, positions))
    visible = np.tri(len(owner), dtype=bool) & ((owner == 0) | (owner == owner[:, None]))
    return ids[None], Layout(positions[None], visible[None])  # type: ignore[arg-type]


def _padded(tokens: int) -> int:
    """Eight lengths to each doubling: few shapes to compile, and at most an eighth wasted."""
    step = max(8, 1 << max(int(tokens).bit_length() - 4, 0))
    return int(tokens + -tokens % step)
