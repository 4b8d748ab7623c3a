"""An evaluation or a simulation as one HTML page, which needs no other file and runs no script."""

import os

from sigmamem_jax._base import outputs
from sigmamem_jax.evaluation import CostCurve, Evaluation
from sigmamem_jax.pool import Analysis
from sigmamem_jax.report import of_evaluation, of_pool, of_simulation, page
from sigmamem_jax.simulation import Simulation

__all__ = ["write_report"]


def write_report(
    result: Evaluation | Simulation | Analysis,
    path: str | os.PathLike[str],
    *,
    cost_curve: CostCurve | None = None,
) -> None:
    """Write the page. It first says whether routing or voting beats the best single peer.

    Args:
        result: what `evaluate`, `simulate` or `analyse` returned.
        path: the HTML file.
        cost_curve: one to draw, in place of any that the evaluation has.

    Example:
        write_report(evaluate(demo_stream()), "report.html")
    """
    if isinstance(result, Simulation):
        made = of_simulation.page(result)
    elif isinstance(result, Analysis):
        made = of_pool.page(result)
    else:
        made = of_evaluation.page(result, cost_curve or result.cost_curve)
    with outputs.replacing(path) as draft:
        draft.write_text(page.render(made), "utf-8", errors="backslashreplace")
