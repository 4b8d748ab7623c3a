"""Simulated pools of peers, generated on the device."""

from sigmamem_jax.simulation.drawing import Events, draw
from sigmamem_jax.simulation.result import Simulation
from sigmamem_jax.simulation.run import simulate
from sigmamem_jax.simulation.world import World

__all__ = ["Events", "Simulation", "World", "draw", "simulate"]
