"""Every stored format. A new version needs a migration, and a fixture in the tests."""

from sigmamem_jax.storage.snapshots import Format

MEMORY = Format("memory", 3, "next_serial")
BRIEFING = Format("briefing", 4, "atoms")
HEAD = Format("head", 3, "form")
STEERING = Format("steering", 1, "head")
TRAINING = Format("training checkpoint", 1, "history")
SIMULATION = Format("simulation checkpoint", 4, "identity")

JOURNALED = (MEMORY, BRIEFING)
SNAPSHOTS = (MEMORY, BRIEFING, HEAD, STEERING, TRAINING)
