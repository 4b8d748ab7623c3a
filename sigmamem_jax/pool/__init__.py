"""Three questions about a pool: who is a specialist, who are near copies, and whom to keep."""

from sigmamem_jax.pool.analysis import Analysis, analyse
from sigmamem_jax.pool.choosing import Shortlist
from sigmamem_jax.pool.specialists import Specialty

__all__ = ["Analysis", "Shortlist", "Specialty", "analyse"]
