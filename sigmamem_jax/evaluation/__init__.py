"""Replaying a stream through the rules and the baselines, and measuring how each did."""

from sigmamem_jax.evaluation.result import CostCurve, Evaluation
from sigmamem_jax.evaluation.run import cost_curve, evaluate
from sigmamem_jax.evaluation.scoring import Record

__all__ = ["CostCurve", "Evaluation", "Record", "cost_curve", "evaluate"]
