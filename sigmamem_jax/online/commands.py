"""A change to a memory as plain data, which a journal keeps and replays.

A command is a method's name, its arguments and the time. It holds a task as its vector, and answers
as their grouping. So a replay needs no encoder, and no more text is stored than the memory keeps.
"""

import base64
from collections import defaultdict
from typing import TYPE_CHECKING, Any

import numpy as np

from sigmamem_jax.nn.encoders.loading import Identity
from sigmamem_jax.online import deciding, grading
from sigmamem_jax.online.event import TEXT_CHARACTERS, Compact
from sigmamem_jax.online.tasks import Embedded
from sigmamem_jax.online.validation import GroupedAnswers, Precompared, Pregrouped

if TYPE_CHECKING:
    from sigmamem_jax.online.memory import SigmaMem

Arguments = dict[str, Any]

RESHAPING = ("add_peer", "remove_peer", "rename_peer", "update_peer", "set_budget", "set_baseline")
_METHODS = ("route", "vote", "cascade", "feedback", "record", *RESHAPING)


def prepared(memory: "SigmaMem", arguments: Arguments) -> Arguments:
    """Return the arguments with the task encoded. It changes nothing, so any thread may call it."""
    if "task" not in arguments:
        return arguments
    embedder = memory._state.embedder.copy()
    task = embedder.one(arguments["task"])
    if arguments.get("answers"):
        arguments = arguments | {"answers": Precompared(arguments["answers"], task.text)}
    return arguments | {"task": task if memory.events else task._replace(encoder=embedder.identity)}


def run(
    memory: "SigmaMem", method: str, arguments: Arguments, time: float
) -> tuple[Any, Arguments]:
    """Call the method, and return its result with its arguments as plain data."""
    state = memory._state
    plain = dict(arguments)
    task = arguments.get("task")
    if task:
        width, *parts = Compact.of(task.vector)
        text = task.text[:TEXT_CHARACTERS] if task.text and state.settings.keep_text else None
        coded = (
            base64.b64encode(part.astype(part.dtype.newbyteorder("<")).tobytes()).decode()
            for part in parts
        )
        plain["task"] = [width, *coded, text, task.length, task.encoder]
    answers = arguments.get("answers")
    if answers:
        grouped = GroupedAnswers.of(answers, state.timeline.roster, arguments["task"].text)
        arguments = arguments | {"answers": Pregrouped(answers, grouped)}
        plain["answers"] = [list(answers), grouped.coded.tolist()]
    result = _call(memory, method, arguments, time)
    if method == "route":
        plain["named"] = result.peers
        if result.trials:
            plain["trials"] = result.trials
    return result, plain


def replay(memory: "SigmaMem", command: dict[str, Any]) -> None:
    arguments = command["arguments"]
    task = arguments.get("task")
    if task:
        width, places, values, text, length, encoder = task
        parts = (
            np.frombuffer(base64.b64decode(x), t) for x, t in ((places, "<i4"), (values, "<f4"))
        )
        vector = Compact(width, *parts).dense()
        arguments["task"] = Embedded(vector, text, length, encoder and Identity(*encoder))
    answers = arguments.get("answers")
    if answers:
        coded = np.zeros((4, len(answers[1][0])), np.int32)
        coded[: len(answers[1])] = answers[1]  # Version 1 of the journal has no likeness.
        grouped = GroupedAnswers(coded, defaultdict(str))
        arguments["answers"] = Pregrouped(answers[0], grouped)
    timeline = memory._state.timeline
    timeline.recorded = arguments.pop("named", ())  # Version 1 of the journal has none.
    timeline.replays_unrecorded = not timeline.recorded
    timeline.recorded_trials = arguments.pop("trials", ())
    try:
        _call(memory, command["method"], arguments, command["time"])
    finally:
        timeline.recorded = ()
        timeline.replays_unrecorded = False


def _call(memory: "SigmaMem", method: str, arguments: Arguments, time: float) -> Any:
    state = memory._state
    state.timeline.window.frozen = time
    try:
        if method == "shadow":
            task = state.embedder.one(arguments["task"])
            event = deciding.request(state, task, arguments["available"], arguments["costs"])
            return deciding.shadow(state, event)
        if method == "settle":
            return grading.settle(state, **arguments)
        if method == "set_expiry":
            return state.set_expiry(**arguments)
        if method not in _METHODS:
            raise LookupError(f"there is no command {method!r}")
        return getattr(memory, method)(**arguments)
    finally:
        state.timeline.window.frozen = None
