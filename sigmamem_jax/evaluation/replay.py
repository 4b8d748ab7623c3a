"""Rules, side by side, over one stream: each starts empty and decides before it learns."""

from collections.abc import Iterator, Sequence

import jax
import numpy as np

from sigmamem_jax.evaluation import scan
from sigmamem_jax.evaluation.blocks import Block, Blocks
from sigmamem_jax.evaluation.inputs import Progress
from sigmamem_jax.policies.rule import Rule


def replay(
    rules: Sequence[Rule], blocks: Blocks, chosen: bool, progress: Progress | None = None
) -> Iterator[tuple[Block, list[scan.Decided]]]:
    """Each block, with each rule's decisions on it as NumPy arrays."""
    states = [scan.init(rule, len(blocks.stream.peers)) for rule in rules]
    for block in blocks:
        if block.change is not None:
            states = [scan.rebase(r, s, block.change) for r, s in zip(rules, states, strict=True)]
        batch, size, decided = jax.device_put(block.batch), len(block.table.present), []
        for i, rule in enumerate(rules):
            states[i], decisions = scan.run(rule, states[i], batch, chosen)
            decided.append(decisions)
        yield block, jax.tree.map(lambda x, size=size: np.asarray(x)[:size], decided)
        if progress:
            progress("replay", size)
