"""Encoders, projection heads and judges. Flax is loaded only when one that needs it is used."""

from typing import TYPE_CHECKING

from sigmamem_jax._base import lazy
from sigmamem_jax.nn.encoders.loading import Encoder, EncoderAdapter, load_encoder

if TYPE_CHECKING:
    from sigmamem_jax.nn.head import Head
    from sigmamem_jax.nn.judge.scoring import Judge
    from sigmamem_jax.nn.judge.steering import Steering

__all__ = ["Encoder", "EncoderAdapter", "Head", "Judge", "Steering", "load_encoder"]
__getattr__ = lazy.exports(
    __name__, {"Head": "head", "Judge": "judge.scoring", "Steering": "judge.steering"}
)
