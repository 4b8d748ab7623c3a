"""The live memory, `SigmaMem`, and what it answers with."""

from sigmamem_jax.online.profile import Profile, Standing
from sigmamem_jax.online.results import Appraisal, Decision, Estimate, Selection, Step, Vote
from sigmamem_jax.online.state import Settings
from sigmamem_jax.runtime.profiles import Trait

__all__ = [
    "Appraisal",
    "Decision",
    "Estimate",
    "Profile",
    "Selection",
    "Settings",
    "Standing",
    "Step",
    "Trait",
    "Vote",
]
