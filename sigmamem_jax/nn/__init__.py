"""From task text to directions: encoders, and the basis that their vectors are projected on."""

from sigmamem_jax.nn.encoder import Encoder, load_encoder

__all__ = ["Encoder", "load_encoder"]
