"""Simulated briefings that drift, on which ERRAND is compared with other ways to maintain them."""

from sigmamem_jax.errands.comparison import Comparison, Scores, compare
from sigmamem_jax.errands.worlds import World

__all__ = ["Comparison", "Scores", "World", "compare"]
