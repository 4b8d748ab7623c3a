"""Simulated briefings that drift, on which ERRAND is compared with other ways to maintain them."""

from sigmamem_jax.revalidation.simulated.comparison import Comparison, Scores, compare
from sigmamem_jax.revalidation.simulated.episode import Order, Outcome, Policy, View
from sigmamem_jax.revalidation.simulated.worlds import World

__all__ = ["Comparison", "Order", "Outcome", "Policy", "Scores", "View", "World", "compare"]
