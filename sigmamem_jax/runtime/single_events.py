"""One event at a time, for any rule: deciding, ending the event, and labels that come late.

Only the default rule has the separate methods `decide`, `tick` and `learn`, which are its verbs.
They are reached through any wrapper around it. Every other rule has only `step`, which does all.
"""

from collections.abc import Callable
from typing import Any

from jaxtyping import Array, Float, Int

from sigmamem_jax.policies.default.definition import Assessment, DefaultState, Definition
from sigmamem_jax.policies.feedback import Calls, Feedback, Request
from sigmamem_jax.policies.rule import Batch, Decided, Decisions, Rule

Verbs = Callable[[Definition, DefaultState, Batch, Assessment], DefaultState]


def run(rule: Rule, state: Any, event: Batch, chosen: bool) -> tuple[Any, Decided]:
    """Replay one event. With `chosen`, only the peers that the rule asks are graded."""
    if isinstance(rule, Definition):
        return rule.run_event(state, event, chosen)
    if not chosen:
        return rule.step(state, event)
    decided = decide(rule, state, event)
    made = asking(rule, decided)
    seen = event.seen_by(made.everyone_asked)
    return close(rule, state, seen, Calls.of(made, seen, chosen)), decided


def decide(rule: Rule, state: Any, event: Batch) -> Decided:
    """Decide without the event's labels, and change nothing."""
    reading = _with_verbs(rule, lambda default, state, event, assessment: state)
    return reading.step(state, event.ungraded())[1]  # type: ignore[no-any-return]


def close(
    rule: Rule,
    state: Any,
    event: Batch,
    calls: Calls,
    shares: Float[Array, "1 peers"] | None = None,
) -> Any:
    """End an event with its labels so far. `shares` scales their weights, for the default alone."""

    def verbs(default: Definition, state: Any, event: Batch, assessment: Assessment) -> Any:
        feedback = Feedback.of(event, calls.routed)
        if shares is not None:
            feedback = feedback._replace(graded=feedback.graded * shares)
        state = default.tick(state, feedback.request, calls, assessment)
        return default.learn(state, feedback, assessment)

    return _with_verbs(rule, verbs).step(state, event)[0]


def learn_late(
    rule: Rule, state: Any, event: Batch, routed: Int[Array, " 1"], age: Float[Array, " 1"]
) -> Any:
    """Learn the labels of an earlier event. A rule with no verbs takes them as one more event."""

    def verbs(default: Definition, state: Any, event: Batch, assessment: Assessment) -> Any:
        return default.learn(state, Feedback.of(event, routed, age), assessment)

    return _with_verbs(rule, verbs).step(state, event)[0]


def contains_default(rule: Rule) -> bool:
    """Say whether it is the default rule, or a wrapper of that."""
    return rule.around(Definition.run_event) is not None  # The step is never called.


def asking(rule: Rule, decided: Decided) -> Decisions:
    """Return the decision that says whom to ask: a route, or else a cascade."""
    routes = [name for name, kind in rule.outputs.items() if kind == "route"]
    return decided[routes[0] if routes else next(iter(rule.outputs))]


def _with_verbs(rule: Rule, verbs: Verbs) -> Rule:
    """Return the rule, changed so that the default within it decides and then calls these."""

    def step(default: Definition, state: Any, event: Batch) -> tuple[Any, Decided]:
        decided, assessment = default.decide(state, Request.of(event))
        return verbs(default, state, event, assessment), decided

    return rule.around(step) or rule
