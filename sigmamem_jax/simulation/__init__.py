"""Simulated pools of peers, generated on the device: ours, and how to write your own."""

from sigmamem_jax.simulation.drawing import Events, draw
from sigmamem_jax.simulation.fitted import FittedWorld
from sigmamem_jax.simulation.loop import Speed
from sigmamem_jax.simulation.protocol import BaseWorld, Event
from sigmamem_jax.simulation.recording import Recording
from sigmamem_jax.simulation.result import Eigenvalues, Simulation
from sigmamem_jax.simulation.rolling import Rollout, rollout
from sigmamem_jax.simulation.run import simulate
from sigmamem_jax.simulation.world import TrustWorld, World

__all__ = [
    "BaseWorld",
    "Eigenvalues",
    "Event",
    "Events",
    "FittedWorld",
    "Recording",
    "Rollout",
    "Simulation",
    "Speed",
    "TrustWorld",
    "World",
    "draw",
    "rollout",
    "simulate",
]
