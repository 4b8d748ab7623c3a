"""Simulated pools of peers, generated on the device."""

from sigmamem_jax.simulation.result import Simulation
from sigmamem_jax.simulation.run import simulate
from sigmamem_jax.simulation.world import PRESETS, World

__all__ = ["PRESETS", "Simulation", "World", "simulate"]
