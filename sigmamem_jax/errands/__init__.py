"""Simulated briefings that drift, on which ERRAND is compared with other ways to maintain them."""

from sigmamem_jax.errands.comparison import Comparison, compare
from sigmamem_jax.errands.worlds import SCHEDULES, World

__all__ = ["SCHEDULES", "Comparison", "World", "compare"]
