"""Every stored format. A new version needs a migration, and a fixture in the tests."""

from sigmamem_jax.storage.snapshots import Format

MEMORY = Format("memory", 1)
BRIEFING = Format("briefing", 1)
HEAD = Format("head", 1)
STEERING = Format("steering", 1)
TRAINING = Format("training checkpoint", 1)
SIMULATION = Format("simulation checkpoint", 1)
