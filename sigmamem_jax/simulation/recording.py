"""A real log as arrays, which `rollout` replays as `evaluate` does."""

from dataclasses import dataclass, field
from typing import Any, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from sigmamem_jax._base import pytrees
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.events import times
from sigmamem_jax.events.readers.reading import Data, as_stream
from sigmamem_jax.nn import Encoder
from sigmamem_jax.policies import schedule
from sigmamem_jax.policies.directions import Change
from sigmamem_jax.policies.own import aligned
from sigmamem_jax.policies.rule import Batch, Kind, Rule
from sigmamem_jax.runtime import logs, softened
from sigmamem_jax.runtime.blocks import stream_blocks
from sigmamem_jax.runtime.softened import Temperature
from sigmamem_jax.simulation import totals

_MAX_CELLS = 1 << 27  # events times peers; each takes 17 bytes


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Recording:
    """A real log in the form that `rollout` takes in place of a world. Make one with `of`.

    It is a pytree of arrays, so pass it to a jitted function as an argument.

    Attributes:
        events: the whole log as one `Batch`, oldest first.
        peers: their names, in the order of its columns.
    """

    events: Batch
    changes: Change  # of the basis, with a row for each refit
    refits: Int[ArrayLike, " events"]  # the refit that comes before each event, or −1
    peers: tuple[str, ...] = field(metadata={"static": True})
    feedback: str = field(metadata={"static": True})
    has_answers: bool = field(metadata={"static": True})

    @classmethod
    def of(
        cls,
        log: Data,
        *,
        encoder: str | Encoder | None = None,
        vectors: Float[ArrayLike, "events width"] | None = None,
        feedback: Literal["full", "chosen"] = "full",
    ) -> Self:
        """Encode a log once. Each task's coordinates are fitted on earlier tasks alone.

        Args:
            log: a `Stream`, or anything that `read_events` takes.
            encoder: as in `evaluate`.
            vectors: your own embedding of each task, in place of an encoder.
            feedback: "full" shows a rule every label, and "chosen" only that of the peer it chose.
        """
        if feedback not in ("full", "chosen"):
            raise InputError(f"feedback is {excerpt(feedback)}. Give full or chosen.")
        stream, order = times.in_order(as_stream(log))
        if logs.is_logged(stream) or np.isnan(stream.entries.label).all():
            raise InputError(
                "this log does not say what other choices would have earned, since it has no "
                "labels or only those of another router's choices. Use evaluate, which estimates."
            )
        if len(stream) * len(stream.peers) > _MAX_CELLS:
            raise InputError(
                f"{len(stream):,} events of {len(stream.peers):,} peers are over {_MAX_CELLS:,} "
                "cells, which is too many to hold at once. Give a part, with the stream's take."
            )
        blocks = stream_blocks(stream, encoder, vectors, feedback, order=order)
        rank = blocks.projector().rank
        # The first row is never used. It keeps the shapes of a log too short for any refit.
        changes = [Change(np.eye(rank), np.zeros(rank), np.ones(rank), np.ones(rank))]
        refits = np.full(len(stream), -1, np.int32)
        batches = []
        for block in blocks:
            batches.append(pytrees.rows(block.batch, slice(len(block.table.present))))
            if block.change is not None:
                refits[block.start] = len(changes)
                changes.append(block.change)
        return cls(
            events=jax.device_put(jax.tree.map(lambda *parts: np.concatenate(parts), *batches)),
            changes=jax.tree.map(lambda *parts: np.stack(parts).astype(np.float32), *changes),
            refits=refits,
            peers=tuple(stream.peers),
            feedback=feedback,
            has_answers=bool(stream.answers),
        )


def replay(
    recording: Recording,
    rule: Rule,
    output: str,
    seed: Int[Array, ""],
    temperature: Temperature,
) -> tuple[Float[Array, ""], Float[Array, ""], Any]:
    """Return the accuracy, the regret against the best label of each event, and the last state."""
    running = aligned(rule, recording.events.tasks.coordinates.shape[1])
    chosen = recording.feedback == "chosen"

    def period(state: Any, rows: tuple[Batch, Array]) -> tuple[Any, Array]:
        batch, refits = rows
        change = pytrees.rows(recording.changes, refits[0])
        state = jax.lax.cond(refits[0] >= 0, running.rebase, lambda same, _: same, state, change)
        state, decided = softened.run(running, state, batch, chosen, temperature)
        kind = rule.outputs[output]
        taken = totals.taking(decided[output], kind, batch, temperature)
        credit, graded = _credit(batch, kind)
        # Choosing nobody, or a peer that is not allowed, counts as a wrong answer.
        judged = jnp.where(decided[output].peer < 0, 1, taken(graded))
        return state, jnp.stack([taken(credit), judged, credit.max(axis=1) * judged], axis=1)

    # Seed 0 leaves the draws of `evaluate`, and any other moves each by a draw of its own.
    events = recording.events
    shift = jax.random.uniform(jax.random.key(seed, impl="threefry2x32"), events.chance.shape)
    events = events._replace(chance=(events.chance + jnp.where(seed == 0, 0, shift)) % 1)
    state, figures = schedule.by_periods(
        lambda state: state,  # `period` has refreshed it.
        pytrees.recomputed(period),
        running.init(len(recording.peers)),
        (events, recording.refits),
    )
    earned, judged, best = figures.sum(axis=0)
    return earned / judged, best - earned, state if running is rule else state.inner


def _credit(
    batch: Batch, kind: Kind
) -> tuple[Float[Array, "events peers"], Float[Array, "events peers"]]:
    """Return what choosing each peer earns, and 1 where that is known."""
    graded = batch.graded.astype(jnp.float32)
    credit = jnp.nan_to_num(batch.labels)
    if kind == "route":
        return credit, graded
    # If an answer's speaker was not graded, others who gave that answer may have been.
    answers = batch.answers
    others = answers.spread(answers.sums(graded))
    shared = answers.spread(answers.sums(credit)) / jnp.maximum(others, 1)
    return jnp.where(batch.graded, credit, shared), jnp.minimum(others, 1)
