"""The live memory, `SigmaMem`, and what it answers with."""

from sigmamem_jax.evaluation.portraits import Trait
from sigmamem_jax.online.parts import Settings
from sigmamem_jax.online.profile import Profile, Standing
from sigmamem_jax.online.results import Appraisal, Decision, Estimate, Selection, Vote

__all__ = [
    "Appraisal",
    "Decision",
    "Estimate",
    "Profile",
    "Selection",
    "Settings",
    "Standing",
    "Trait",
    "Vote",
]
