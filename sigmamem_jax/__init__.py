"""A memory of which LLMs, agents or people to trust, and on what."""

import importlib
from typing import TYPE_CHECKING

from sigmamem_jax.errors import InputError
from sigmamem_jax.progress import Progress

if TYPE_CHECKING:
    from sigmamem_jax.briefing import Revalidator
    from sigmamem_jax.online import SigmaMem

__all__ = ["InputError", "Progress", "Revalidator", "SigmaMem"]
__version__ = "0.1.0"


def __getattr__(name: str) -> object:
    """The objects are imported on first use, so that `sigmamem --help` does not wait for jax."""
    if home := {"SigmaMem": "online", "Revalidator": "briefing"}.get(name):
        return getattr(importlib.import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
