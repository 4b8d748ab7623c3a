"""Ways in which a log can mislead, each of which turns a verdict into "unknown"."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float

from sigmamem_jax.evaluation.result import Evaluation
from sigmamem_jax.events import remarks, times
from sigmamem_jax.nn import Encoder
from sigmamem_jax.runtime.blocks import Blocks


def check_order(
    result: Evaluation,
    blocks: Blocks,
    again: Callable[[Blocks, Any, Any], Evaluation],
    arrivals: Any,
    may_be_late: bool,
    seed: int,
) -> Evaluation:
    """Where the log's order may flatter a rule, a gain counts only if a control replay has it."""
    stream = result.stream
    won = [name for name, v in result.verdict.items() if v == "better"]
    if remarks.is_grouped(stream):
        note = remarks.GROUPED
        cause = "the events are shuffled"
        order = stream.random_order(seed)

        def shuffled(start: int, stop: int) -> Float[np.ndarray, "events width"]:
            return blocks.vectors_of(order[start:stop])

        control = replace(blocks, stream=stream.take(order), vectors=shuffled), arrivals, order
    elif may_be_late and times.share_times(stream):
        note = remarks.SHARED_TIMES
        cause = "labels wait until the time has moved on"
        late = times.arrivals(stream, "0.001s")
        control = (blocks, late, np.arange(len(stream)))
        won = won * bool(late[0] < len(stream))
    else:
        return result
    found = again(*control).verdict if won else {}
    lost = [name for name in won if found.get(name, "better") != "better"]
    doubts = dict.fromkeys(lost, f"The gain does not hold when {cause}. {note}")
    return replace(result, warnings=(*result.warnings, note), doubts={**result.doubts, **doubts})


def check_text(result: Evaluation, encoder: Encoder | None) -> Evaluation:
    """A rule that could not read what tells the tasks apart has not been shown to gain nothing."""
    tasks = result.stream.tasks
    doubts = dict(result.doubts)
    cut = getattr(encoder, "note_on_cut", lambda _: "")(tasks)
    notes = remarks.preambles(tasks)
    if cut and notes:  # reading more of a preamble is no remedy
        notes = [f"{cut.partition('. ')[0]}. {notes[0]}"]
        failed = [name for name, found in result.verdict.items() if found in ("level", "worse")]
        doubts |= dict.fromkeys(failed, notes[0])
    elif cut:
        notes = [cut]
    return replace(result, warnings=(*result.warnings, *notes), doubts=doubts)
