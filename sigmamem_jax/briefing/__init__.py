"""An agent's briefing, `Revalidator`, and what it takes and answers with."""

from sigmamem_jax.briefing.claims import Admission, Source
from sigmamem_jax.briefing.focus import Focus
from sigmamem_jax.briefing.items import Check, Entry, Status, Task

__all__ = ["Admission", "Check", "Entry", "Focus", "Source", "Status", "Task"]
