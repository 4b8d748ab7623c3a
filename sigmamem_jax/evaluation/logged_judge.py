"""Selection by a judge's scores that the log already holds, alone and with G."""

from dataclasses import replace
from typing import Any

import numpy as np

from sigmamem_jax.events import Stream
from sigmamem_jax.policies import select
from sigmamem_jax.policies.rule import Decided, Decisions
from sigmamem_jax.runtime.blocks import Block


class LoggedJudge:
    """A peer with no score cannot be chosen."""

    def __init__(self, stream: Stream) -> None:
        self._scores = replace(
            stream, entries=stream.entries._replace(label=stream.entries.judge_score)
        )
        self._selector = select.Selector(len(stream.peers))

    def decide(self, block: Block) -> Decided:
        size = len(block.table.present)
        scores = self._scores.table(block.start, block.start + size).labels
        scored = ~np.isnan(scores)
        top: Any = np.where(
            scored.any(axis=1), np.where(scored, scores, -np.inf).argmax(axis=1), -1
        )
        with_g = self._selector.choose(scored, scores.astype(np.float32), block.batch.labels[:size])
        return {"judge": Decisions(top), "judge_with_g": with_g}
