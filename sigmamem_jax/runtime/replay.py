"""Rules, side by side, over one stream: each starts empty and decides before it learns."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, pairwise
from typing import Any

import jax
import numpy as np
from jaxtyping import Int

from sigmamem_jax._base.progress import Advance
from sigmamem_jax.nn import basis
from sigmamem_jax.policies.default.rule import Default
from sigmamem_jax.policies.own import aligned
from sigmamem_jax.policies.rule import Batch, Decided, Rule
from sigmamem_jax.runtime import delays, periods
from sigmamem_jax.runtime.blocks import Block, Blocks
from sigmamem_jax.runtime.sparse import Sparse


def replay(
    rules: Sequence[Rule],
    blocks: Blocks,
    chosen: bool,
    advance: Advance | None = None,
    arrivals: Int[np.ndarray, " events"] | None = None,
    dense: bool = False,
) -> Iterator[tuple[Block, list[Decided]]]:
    """Yield each block, with each rule's decisions on it as NumPy arrays.

    With `dense`, every block has a column for each peer, however few of them are present.
    """
    if advance:
        advance(0)  # before the first block compiles
    rules = [aligned(rule, blocks.projector().rank) for rule in rules]
    blocks = blocks if dense or arrivals is not None else blocks.for_rules(rules)
    started = (
        _started(rules, blocks, chosen)
        if arrivals is None
        else delays.replay(rules, blocks, chosen, arrivals)
    )
    # A block is fetched only once the next has started, so the host and the device overlap.
    for (block, decided), _ in pairwise(chain(started, [None])):  # type: ignore[misc]
        size = len(block.table.present)
        yield block, jax.tree.map(lambda x, size=size: np.asarray(x)[:size], decided)
        if advance:
            advance(size)


def _started(
    rules: Sequence[Rule], blocks: Blocks, chosen: bool
) -> Iterator[tuple[Block, list[Decided]]]:
    if blocks.sparse:
        refits = 1 << basis.count_refits(len(blocks.stream)).bit_length()  # few sizes to compile
        rules = [Sparse(rule, chosen, refits) for rule in rules]
        chosen = False
    states = [periods.init(rule, len(blocks.stream.peers)) for rule in rules]
    for block in blocks:
        batch = jax.device_put(block.batch)
        if block.start == 0:
            _compile_together(rules, states, batch, chosen)
        decided = []
        for i, rule in enumerate(rules):
            if block.change is not None:
                states[i] = periods.rebase(rule, states[i], block.change)
            states[i], decisions = periods.run_block(rule, states[i], batch, chosen)
            decided.append(decisions)
        yield block, decided


def _compile_together(rules: Sequence[Rule], states: list[Any], batch: Batch, chosen: bool) -> None:
    """Compile each large program while the next one is traced. JAX keeps them for the calls."""
    with ThreadPoolExecutor() as pool:
        compiling = {}
        for rule, state in zip(rules, states, strict=True):
            structure = jax.tree.structure(rule)
            if isinstance(rule, Default) and structure not in compiling:
                lowered = periods.run_block.lower(rule, state, batch, chosen)
                compiling[structure] = pool.submit(lowered.compile)
        for future in compiling.values():
            future.result()
