"""A memory of which LLMs, agents or people to trust, and on what."""

from typing import TYPE_CHECKING

from sigmamem_jax.errors import InputError

if TYPE_CHECKING:
    from sigmamem_jax.online import SigmaMem

__all__ = ["InputError", "SigmaMem"]
__version__ = "0.1.0"


def __getattr__(name: str) -> object:
    """`SigmaMem` is imported on first use, so that `sigmamem --help` does not wait for jax."""
    if name == "SigmaMem":
        from sigmamem_jax.online import SigmaMem

        return SigmaMem
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
