"""An agent's briefing, kept true on a limited budget of checks."""

from sigmamem_jax.briefing.claims import Admission, Source
from sigmamem_jax.briefing.items import Check, Entry, Status
from sigmamem_jax.briefing.revalidator import Revalidator

__all__ = ["Admission", "Check", "Entry", "Revalidator", "Source", "Status"]
