"""Compiling a memory's calls beforehand, by making each of them on an empty twin."""

import copy
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from sigmamem_jax.errors import InputError
from sigmamem_jax.online.event_rows import FEW
from sigmamem_jax.online.memory import SigmaMem
from sigmamem_jax.online.state import MemoryState
from sigmamem_jax.policies.rule import PERIOD


def warm_up(memory: SigmaMem, method: str = "", arguments: dict[str, Any] | None = None) -> None:
    """Compile for the memory as it is, or as it will be after a change to its peers or settings."""
    state = memory._state
    twin = SigmaMem.__new__(SigmaMem)
    if not method and state.embedder.identity and state.embedder.identity.loadable:
        for words in (1, 24, 48, 96, 192, 384, 768):  # a model compiles for each padded length
            state.embedder.encode(["a " * words])
    embedder = copy.copy(state.embedder)
    head = state.timeline.projector.head
    roster = state.timeline.roster
    roster = type(roster)([peer._replace(joined=0) for peer in roster.peers], roster.next_serial)
    settings = replace(state.settings, pending_seconds=None, max_pending=4 * PERIOD)
    empty = MemoryState.empty(settings, roster, embedder, head, state.lazy_judge, state.rule)
    twin._start(empty, memory._checkpointer)
    with warnings.catch_warnings(action="ignore"):
        try:
            if method:
                getattr(twin, method)(**arguments or {})
        except InputError:
            return  # the memory itself will say so
        if twin.peers:
            _exercise(twin, np.eye(PERIOD + 2, embedder.width or 8, dtype=np.float32))


def _exercise(twin: SigmaMem, tasks: np.ndarray) -> None:
    """Make each kind of call that the memory's rule takes."""
    first = twin.peers[0]
    some = twin.peers[: FEW + 1]
    answers = dict.fromkeys(some, "a")
    own = twin._state.timeline.engine.own
    if own and own.kind == "vote":
        ids = [twin.vote(task, answers).id for task in tasks]
    else:
        ids = [twin.route(task, costs={first: 0}, max_cost=1).id for task in tasks]
    twin.feedback(ids[0], {first: True}, costs={first: 1.0})
    twin.feedback(ids[1], dict.fromkeys(some, True))
    for graded in (some, some[:1]):
        labels = dict.fromkeys(graded, True)
        if own:
            twin.record(tasks[0], labels, answers=answers)
        else:
            twin.feedback(twin.vote(tasks[0], answers).id, labels)
            twin.cascade(tasks[0], {first: "a"})
    twin.summary()
    twin.update_peer(first, cost=1.0)
    twin.set_budget(twin.settings.budget, give_up=twin.settings.give_up)
