"""The default route at several budgets."""

from collections.abc import Sequence

from jaxtyping import ArrayLike, Float

from sigmamem_jax.evaluation.inputs import Feedback
from sigmamem_jax.evaluation.models import HeadLike
from sigmamem_jax.evaluation.result import CostCurve
from sigmamem_jax.evaluation.run import evaluate
from sigmamem_jax.events.readers.reading import Data
from sigmamem_jax.nn import Encoder
from sigmamem_jax.progress import Listener


def cost_curve(
    events: Data,
    budgets: Sequence[float] | None = None,
    *,
    encoder: str | Encoder | None = None,
    vectors: Float[ArrayLike, "events width"] | None = None,
    head: HeadLike = None,
    feedback: Feedback = "full",
    seed: int = 0,
    rank: int | None = None,
    progress: Listener | None = None,
) -> CostCurve:
    """Accuracy against cost. The budgets run from the cheapest peer's mean cost to the dearest's
    unless given. Each point is what `evaluate` gives with that budget and these other arguments.
    """
    curve = evaluate(
        events,
        rules="oracle",
        cost_curve=True if budgets is None else budgets,
        encoder=encoder,
        vectors=vectors,
        head=head,
        feedback=feedback,
        seed=seed,
        rank=rank,
        progress=progress,
    ).cost_curve
    assert curve is not None
    return curve
