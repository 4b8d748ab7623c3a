"""Simulated briefings that drift, on which ERRAND is compared with other ways to maintain them."""

from sigmamem_jax.revalidation.simulated.comparison import Comparison, Scores, compare
from sigmamem_jax.revalidation.simulated.worlds import World

__all__ = ["Comparison", "Scores", "World", "compare"]
