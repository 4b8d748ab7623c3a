"""Training a projection head, and the maps that steer a judge. This loads Flax, Optax and Orbax."""

from sigmamem_jax.training.head import train_head
from sigmamem_jax.training.loop import Run
from sigmamem_jax.training.losses import forecast_loss
from sigmamem_jax.training.settings import HeadSettings, SteeringSettings
from sigmamem_jax.training.steering import train_steering

__all__ = [
    "HeadSettings",
    "Run",
    "SteeringSettings",
    "forecast_loss",
    "train_head",
    "train_steering",
]
