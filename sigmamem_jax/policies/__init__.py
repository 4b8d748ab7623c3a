"""Rules that decide, as pure functions of a state and events: ours, and how to write your own."""

from sigmamem_jax.policies.baselines import Beta, Majority
from sigmamem_jax.policies.checking import check_rule
from sigmamem_jax.policies.default.exploring import Explorer
from sigmamem_jax.policies.default.forecast import Forecaster
from sigmamem_jax.policies.default.rule import Default
from sigmamem_jax.policies.default.voting import Voter
from sigmamem_jax.policies.directions import Tasks
from sigmamem_jax.policies.paper import Paper
from sigmamem_jax.policies.rule import Batch, Decisions, Rule
from sigmamem_jax.policies.wrapper import Wrapper

__all__ = [
    "Batch",
    "Beta",
    "Decisions",
    "Default",
    "Explorer",
    "Forecaster",
    "Majority",
    "Paper",
    "Rule",
    "Tasks",
    "Voter",
    "Wrapper",
    "check_rule",
]
