"""Which rules can run on a stream, and whether each setting has a rule to apply to."""

from collections.abc import Iterable

import numpy as np

from sigmamem_jax import rule_names
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.evaluation import scoring
from sigmamem_jax.events import Stream
from sigmamem_jax.nn.models import Models
from sigmamem_jax.rule_names import (
    CONTROL,
    HINDSIGHT,
    JUDGED,
    LEARNED,
    is_route,
)


def names(stream: Stream, asked: str | Iterable[str], chosen: bool, models: Models) -> list[str]:
    """Those of the rules asked for that can run on this stream."""
    judged = JUDGED if models.steering else ("judge",) if models.judge else ()
    unasked = tuple(name for name in judged if name != CONTROL)
    presets = {preset: rules + unasked for preset, rules in rule_names.PRESETS.items()}
    wanted = rule_names.expanded(asked, (*LEARNED, *HINDSIGHT, *JUDGED), presets)
    if unmet := [name for name in wanted if name in JUDGED and name not in judged]:
        needed = "judge" if unmet[0] == "judge" else "trained steering"
        raise InputError(f"{unmet[0]} needs a {needed}. Give one.")
    if chosen and set(wanted) & set(JUDGED):
        raise InputError("a judge reads every peer's response. Use it with feedback on all peers.")
    if chosen or not np.any(stream.entries.answer >= 0):
        wanted = list(filter(is_route, wanted))
    if scoring.best_fixed_peer(stream) is None:
        wanted = [name for name in wanted if name != "best_fixed"]
    if not wanted:
        raise InputError(
            "none of these rules can run: votes need answers and feedback on all peers, and "
            "best_fixed needs a peer that saw half the events. Ask for other rules."
        )
    return wanted


def require_labels(stream: Stream) -> None:
    if np.isnan(stream.entries.label).all():
        raise InputError(
            'no answer is graded, so there is nothing to learn or measure. Add "correct": true '
            "or false to the peers' entries."
        )


def require_costs(stream: Stream) -> None:
    """A peer with no cost would look free, and take all the traffic."""
    priced = stream.entries.peer[~np.isnan(stream.entries.cost)]
    if len(missing := np.setdiff1d(stream.entries.peer, priced)):
        raise InputError(
            f"peer {excerpt(stream.peers[missing[0]])} has no cost in any event, and routing by "
            'cost needs one for every peer. Add "cost" beside "correct"; 0 means free.'
        )
