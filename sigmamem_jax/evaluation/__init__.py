"""Replaying a stream through the rules and the baselines, and measuring how each did."""

from sigmamem_jax.evaluation.result import Evaluation, Record
from sigmamem_jax.evaluation.run import CostCurve, cost_curve, evaluate

__all__ = ["CostCurve", "Evaluation", "Record", "cost_curve", "evaluate"]
