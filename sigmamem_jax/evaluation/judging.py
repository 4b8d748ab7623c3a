"""A judge over a stream: alone, steered by the memory, and with G. This loads Flax."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import jax
import numpy as np
from jaxtyping import Float

from sigmamem_jax._base.progress import Advance
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.events import Stream
from sigmamem_jax.nn.head import Head
from sigmamem_jax.nn.judge.prompts import Candidate, Prompt
from sigmamem_jax.nn.judge.scoring import Judge, Shifts
from sigmamem_jax.nn.judge.steering import Steering
from sigmamem_jax.policies import readout, select
from sigmamem_jax.policies.rule import Decisions
from sigmamem_jax.runtime.blocks import Block

_READOUT_CELLS = 1 << 22


class Judging:
    """Makes the decisions of these names, block after block."""

    def __init__(
        self,
        stream: Stream,
        names: Sequence[str],
        judge: Judge,
        steering: Steering | None,
        seed: int,
        advance: Advance,
    ) -> None:
        self._stream = stream
        self._judge = judge
        self._steering = steering
        self._seed = seed
        self._advance = advance
        wanted = {name.removesuffix("_with_g") for name in names}
        self._variants = [name for name in ("judge", "steered", "shuffled") if name in wanted]
        peers = len(stream.peers)
        self._selector = select.Selector(peers) if "steered_with_g" in names else None
        self._memory = readout.init(peers, steering.head.rank) if steering else None
        for event in range(len(stream)):  # refuse a prompt that is too long now, not an hour in
            prompt(judge, stream, event)

    def decide(self, block: Block) -> dict[str, Decisions]:
        present = block.table.present
        labels = block.batch.labels[: len(present)]
        shifts = self._shifts(block)
        utilities = np.full((len(self._variants), *present.shape), -np.inf, np.float32)
        for row, there in enumerate(present):
            utilities[:, row, there] = self._utilities(block.start + row, next(shifts))
            self._advance(1)
        found = dict(zip(self._variants, utilities, strict=True))
        decided = {name: Decisions(values.argmax(axis=1)) for name, values in found.items()}
        if self._selector:
            decided["steered_with_g"] = self._selector.choose(present, found["steered"], labels)
        return decided

    def _shifts(self, block: Block) -> Iterator[Shifts | None]:
        present = block.table.present
        batch = block.batch
        if self._steering is None:
            return iter([None] * len(present))
        head = self._steering.head
        maps = self._steering.maps
        # Without the padding, which would decay the memory.
        real = batch.tasks.coordinates[: len(present)], batch.labels[: len(present)]
        self._memory, found = readout.replay(self._memory, *real, head.decay, head.rate)
        rows = zip(np.asarray(found), present, strict=True)
        return (np.asarray(maps(readouts[there])) for readouts, there in rows)

    def _utilities(self, event: int, shifts: Shifts | None) -> Float[np.ndarray, "variants peers"]:
        variants = {"judge": None, "steered": shifts}
        if shifts is not None:
            variants["shuffled"] = np.random.default_rng([self._seed, event]).permutation(shifts)
        task = self._stream.tasks[event]
        candidates = _candidates(self._stream, event)
        with _at(self._stream, event):
            return self._judge.utilities(task, candidates, [variants[v] for v in self._variants])


def require_replies(stream: Stream) -> None:
    if not (np.any(stream.entries.answer >= 0) or any(stream.entries.response)):
        raise InputError(
            'a judge reads what the peers said, and no event has that. Add "response" or "answer" '
            'beside "correct".'
        )


def prompt(judge: Judge, stream: Stream, event: int) -> Prompt:
    with _at(stream, event):
        return judge.prompt(stream.tasks[event], _candidates(stream, event))


def readouts(
    stream: Stream, directions: Float[np.ndarray, "events rank"], head: Head
) -> Iterator[Float[np.ndarray, "candidates rank"]]:
    """Of the peers present in each event, from a memory of the events before it."""
    state = readout.init(len(stream.peers), head.rank)
    size = max(_READOUT_CELLS // (len(stream.peers) * head.rank), 1)
    for start in range(0, len(stream), size):
        table = stream.table(start, min(start + size, len(stream)))
        events = directions[start : start + size], table.labels.astype(np.float32)
        state, found = readout.replay(state, *events, head.decay, head.rate)
        yield from (r[there] for r, there in zip(jax.device_get(found), table.present, strict=True))


def _candidates(stream: Stream, event: int) -> list[Candidate]:
    return [Candidate(*reply) for reply in stream.replies(event).values()]


@contextmanager
def _at(stream: Stream, event: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"event {excerpt(stream.ids[event])}: {error}") from None
