"""A memory of which LLMs, agents or people to trust, and on what."""

__version__ = "0.1.0"
