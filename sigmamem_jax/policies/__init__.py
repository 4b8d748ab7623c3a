"""Rules that decide, as pure functions of a state and a batch of events."""

from sigmamem_jax.policies.directions import Tasks
from sigmamem_jax.policies.rule import Batch, Decisions, Rule

__all__ = ["Batch", "Decisions", "Rule", "Tasks"]
