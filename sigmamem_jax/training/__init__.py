"""Training a projection head, and the maps that steer a judge. This loads Flax, Optax and Orbax."""

from sigmamem_jax.training.head import train_head
from sigmamem_jax.training.loop import Run
from sigmamem_jax.training.settings import HeadSettings, SteeringSettings
from sigmamem_jax.training.steering import train_steering

__all__ = ["HeadSettings", "Run", "SteeringSettings", "train_head", "train_steering"]
