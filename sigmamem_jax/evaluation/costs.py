"""The default route at several budgets."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float

from sigmamem_jax import checks
from sigmamem_jax.evaluation import applicable, inputs, lineup, models, scoring
from sigmamem_jax.evaluation.inputs import Feedback
from sigmamem_jax.evaluation.models import HeadLike
from sigmamem_jax.evaluation.replay import replay
from sigmamem_jax.events import Stream
from sigmamem_jax.events.readers.reading import Data, as_stream
from sigmamem_jax.nn import Encoder
from sigmamem_jax.progress import Listener, counter

_CURVE_POINTS = 7


class CostCurve(NamedTuple):
    """What `route` spent a task and earned at each budget."""

    budgets: Float[np.ndarray, " points"]
    costs: Float[np.ndarray, " points"]
    accuracies: Float[np.ndarray, " points"]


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
    stream = as_stream(events)
    applicable.require_labels(stream)
    applicable.require_costs(stream)
    amounts = _spanning_budgets(stream) if budgets is None else np.array(budgets, float)
    checks.shape("budgets", amounts, points=None)
    chosen = feedback == "chosen"
    allowances = [lineup.allowance(amount, None) for amount in amounts]
    loaded = models.load(head).head
    running = [
        lineup.rules(["route"], chosen=chosen, rank=rank, allowance=a, head=loaded)[0]
        for a in allowances
    ]
    blocks = inputs.blocks(stream, encoder, vectors, feedback, seed, rank, progress, loaded)
    advance = counter(progress, "cost curve", len(stream))
    parts = [
        [scoring.score("route", made["route"], block.table) for made in decided]
        for block, decided in replay(running, blocks, chosen, advance)
    ]
    records = [scoring.join(list(column)) for column in zip(*parts, strict=True)]
    return CostCurve(
        amounts,
        np.array([np.nanmean(record.cost) for record in records]),
        np.array([np.nan_to_num(record.label).mean() for record in records]),
    )


def _spanning_budgets(stream: Stream) -> Float[np.ndarray, " points"]:
    means = stream.mean_costs()
    means = means[~np.isnan(means)]
    spacing = np.geomspace if means.min() > 0 else np.linspace
    return np.unique(spacing(means.min(), means.max(), _CURVE_POINTS))
