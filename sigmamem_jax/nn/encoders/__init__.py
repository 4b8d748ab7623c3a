"""From a task's text to its vector. `loading.py` finds an encoder by its name."""

MAX_TOKENS = 128
