"""Which rules can run on a stream, and whether each setting has a rule to apply to."""

import numpy as np

from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.evaluation import scoring
from sigmamem_jax.events import Stream
from sigmamem_jax.nn.models import Models
from sigmamem_jax.policies import registry
from sigmamem_jax.policies.default.cascade import MAX_ASKED
from sigmamem_jax.policies.registry import Entry, Rules

_MOST_DENSE_PEERS = 256  # a larger pool of small votes is replayed sparsely, and is all alike
_HINDSIGHT = ("best_fixed", "oracle")
_STEERED = ("steered", "steered_with_g", "shuffled")
_JUDGED = tuple(name for name, entry in registry.RULES.items() if entry.kind == "judge")


def entries(
    stream: Stream, rules: Rules, chosen: bool, logged: bool, models: Models
) -> tuple[dict[str, Entry], list[str]]:
    """Those of the rules asked for that can run on this stream, and notes on the others."""
    judged = ("judge",) * bool(models.judge) + _STEERED * bool(models.steering)
    if not (models.judge or chosen or logged or np.isnan(stream.entries.judge_score).all()):
        judged = ("judge", "judge_with_g")
    unasked = (*_HINDSIGHT, *(name for name in judged if name != "shuffled"))
    asked = registry.entries(rules, len(stream.peers), (*_HINDSIGHT, *_JUDGED), unasked)
    judges = [entry.builtin for entry in asked.values() if entry.kind == "judge"]
    unmet = [name for name in judges if name not in judged]
    if unmet:
        needed = {"judge": "judge", "judge_with_g": '"judge_score" in the log, and no judge model'}
        raise InputError(
            f"{unmet[0]} needs a {needed.get(unmet[0], 'trained steering')}. Give one."
        )
    if chosen and judges:
        raise InputError("a judge reads every peer's response. Use it with feedback on all peers.")
    answers = not logged and bool(np.any(stream.entries.answer >= 0))
    running, notes = registry.runnable(asked, answers, chosen)
    if logged:  # every estimate rests on the forecast of route
        running = {name: entry for name, entry in running.items() if entry.kind == "route"}
        running |= {} if registry.name_of("route", running) else {"route": registry.RULES["route"]}
    if scoring.best_fixed_peer(stream) is None:
        running = {name: entry for name, entry in running.items() if entry.builtin != "best_fixed"}
    if not running:
        raise InputError(
            "none of these rules can run: votes need answers and feedback on all peers, and "
            "best_fixed needs a peer that saw half the events. Ask for other rules."
        )
    return running, notes


def has_small_votes(stream: Stream) -> bool:
    """Whether some votes are among so few of the peers that they need their own confidence."""
    counts = np.bincount(stream.event_of_entries(), stream.entries.answer >= 0)
    few = (counts > 0) & (counts <= MAX_ASKED) & (counts < len(stream.peers))
    return len(stream.peers) <= _MOST_DENSE_PEERS and bool(few.any())


def require_labels(stream: Stream) -> None:
    if np.isnan(stream.entries.label).all():
        raise InputError(
            'no answer is graded, so there is nothing to learn or measure. Add "correct": true '
            "or false to the peers' entries."
        )


def require_costs(stream: Stream) -> None:
    """A peer with no cost would look free, and take all the traffic."""
    priced = stream.entries.peer[~np.isnan(stream.entries.cost)]
    missing = np.setdiff1d(stream.entries.peer, priced)
    if len(missing):
        raise InputError(
            f"peer {excerpt(stream.peers[missing[0]])} has no cost in any event, and routing by "
            'cost needs one for every peer. Add "cost" beside "correct"; 0 means free.'
        )
