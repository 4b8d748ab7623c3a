"""Encoders, projection heads and judges. Flax is loaded only when one that needs it is used."""

from typing import TYPE_CHECKING

from sigmamem_jax import lazy
from sigmamem_jax.nn.encoder import Encoder, load_encoder

if TYPE_CHECKING:
    from sigmamem_jax.nn.head import Head
    from sigmamem_jax.nn.judge import Judge
    from sigmamem_jax.nn.steering import Steering

__all__ = ["Encoder", "Head", "Judge", "Steering", "load_encoder"]
__getattr__ = lazy.exports(__name__, {"Head": "head", "Judge": "judge", "Steering": "steering"})
