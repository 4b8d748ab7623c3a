"""A memory of which LLMs, agents or people to trust, and on what."""

from typing import TYPE_CHECKING

from sigmamem_jax._base import lazy
from sigmamem_jax._base.progress import Progress
from sigmamem_jax.errors import InputError

if TYPE_CHECKING:
    from sigmamem_jax.briefing.revalidator import Revalidator
    from sigmamem_jax.online.memory import SigmaMem

__all__ = ["InputError", "Progress", "Revalidator", "SigmaMem"]
__version__ = "0.1.0"
__getattr__ = lazy.exports(
    __name__, {"SigmaMem": "online.memory", "Revalidator": "briefing.revalidator"}
)
