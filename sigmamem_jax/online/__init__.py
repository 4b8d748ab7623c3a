"""The live memory: decide now, learn later, restart at any time."""

from sigmamem_jax.evaluation.portraits import Trait
from sigmamem_jax.online.memory import SigmaMem
from sigmamem_jax.online.profile import PeerRecord, Profile
from sigmamem_jax.online.results import Appraisal, Decision, Estimate, Selection, Vote

__all__ = [
    "Appraisal",
    "Decision",
    "Estimate",
    "PeerRecord",
    "Profile",
    "Selection",
    "SigmaMem",
    "Trait",
    "Vote",
]
