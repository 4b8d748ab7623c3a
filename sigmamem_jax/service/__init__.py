"""A store as a service. `Client` calls `sigmamem serve`, and needs no jax."""

from sigmamem_jax.service.client import Client

__all__ = ["Client"]
