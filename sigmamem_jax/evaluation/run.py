"""The two ways to replay a stream: every rule once, or the default route at several budgets."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float

from sigmamem_jax import checks
from sigmamem_jax.errors import InputError
from sigmamem_jax.evaluation import inputs, lineup, metrics, models, scoring
from sigmamem_jax.evaluation.blocks import Block
from sigmamem_jax.evaluation.inputs import Feedback, Progress
from sigmamem_jax.evaluation.models import HeadLike, JudgeLike, Models, SteeringLike
from sigmamem_jax.evaluation.replay import replay
from sigmamem_jax.evaluation.result import Evaluation
from sigmamem_jax.evaluation.scan import JUDGED
from sigmamem_jax.events import Stream, remarks
from sigmamem_jax.nn import Encoder
from sigmamem_jax.policies.periods import Decided

_CURVE_POINTS = 7


def evaluate(
    stream: Stream,
    *,
    rules: str | Iterable[str] = "all",
    encoder: str | Encoder | None = None,
    vectors: Float[ArrayLike, "events width"] | None = None,
    head: HeadLike = None,
    judge: JudgeLike = None,
    steering: SteeringLike = None,
    feedback: Feedback = "full",
    label_budget: float | None = None,
    label_horizon: int | None = None,
    seed: int = 0,
    decay: float | None = None,
    rank: int | None = None,
    budget: float | None = None,
    give_up: float | None = None,
    abstain_below: float | None = None,
    lineages: Mapping[str, str] | None = None,
    keep_estimates: bool = False,
    progress: Progress | None = None,
) -> Evaluation:
    """Replay the events in order. Each rule starts empty, and decides before it learns.

    Args:
        stream: the events.
        rules: names of rules, "all", or "paper" for the published rules and the baselines.
        encoder: "hashed", a model's hub name or folder, or an `Encoder`. By default the head's,
            or else "hashed".
        vectors: your own embedding of each task, used in place of an encoder.
        head: a trained head or its folder. It gives every rule its directions.
        judge: a `Judge`, or a language model's hub name or folder. By default the steering's.
        steering: trained steering or its folder, which holds its own head.
        feedback: "full"; "chosen", where each routing rule sees only its own choice's label and
            votes are left out; or the fraction of events whose labels are seen.
        label_budget: the share of events that may be graded. `route` and `vote` choose which, and
            the other rules get as many at random.
        label_horizon: the events that this budget is for, so that more of it can be spent early.
        seed: for exploration, and for which events are graded.
        decay: of the published rules; 0.877, or the head's. The defaults mix several horizons.
        rank: of every memory. By default 16 for the published rules and for chosen-peer
            feedback, and otherwise 32.
        budget: the mean cost of a task that `route` keeps within.
        give_up: instead of a budget, the accuracy that `route` may trade for cost.
        abstain_below: `route` and `vote` withhold a decision of less confidence than this.
            They learn from the event all the same.
        lineages: peer → lineage. The peers of a lineage share one vote.
        keep_estimates: keep each peer's probability and evidence on each task.
        progress: called with "encode", "judge" or "replay", and the number of events just done.
    """
    _require_labels(stream)
    if abstain_below is not None:
        checks.within("abstain_below", abstain_below, 0, 1, ", such as 0.7 for 70%")
    chosen = feedback == "chosen"
    trained = models.load(head, judge, steering)
    names = lineup.names(stream, rules, chosen, trained)
    if "route" not in names and (keep_estimates or budget is not None or give_up is not None):
        raise InputError("estimates and routing by cost belong to route. Add it to the rules.")
    if abstain_below is not None and not {"route", "vote"} & set(names):
        raise InputError("only route and vote can abstain. Add one of them to the rules.")
    if lineages and "vote" not in names:
        raise InputError(
            "lineages are for vote, which is not running: it needs answers, feedback on all peers "
            "and a place among the rules. Leave the lineages out."
        )
    labels = lineup.label_budget(label_budget, label_horizon)
    if labels and (
        feedback not in ("full", "chosen") or trained.judge or not {"route", "vote"} & set(names)
    ):
        raise InputError(
            "a label budget is spent by route or vote, with full or chosen feedback and no judge. "
            "Change those, or leave the budget out."
        )
    if (allowance := lineup.allowance(budget, give_up)) is not None:
        lineup.require_costs(stream)
    running = lineup.rules(
        names,
        chosen=chosen,
        decay=decay,
        rank=rank,
        allowance=allowance,
        lineages=lineup.lineages(stream.peers, lineages),
        head=trained.head,
        labels=labels,
    )
    blocks = inputs.blocks(
        stream, encoder, vectors, feedback, seed, rank, progress, trained.head, bool(labels)
    )
    if not keep_estimates and trained.judge is None:  # those have a column for every peer
        blocks = blocks.for_rules(running)
    judged = _judged(stream, names, trained, seed, progress)

    best = scoring.best_fixed_peer(stream)
    parts, calibration, estimates = defaultdict(list), [], []
    for block, decided in replay(running, blocks, chosen, progress):
        table, decisions = block.table, {k: v for made in decided for k, v in made.items()}
        decisions |= judged(block)
        for name in names:
            if name == "oracle":
                parts[name].append(scoring.oracle(table))
            elif name == "best_fixed" and best is not None:
                parts[name].append(scoring.fixed(best, table))
            else:
                parts[name].append(scoring.score(name, decisions[name], table))
        if routed := decisions.get("route"):
            probabilities, evidence = np.asarray(routed.probabilities), np.asarray(routed.evidence)
            calibration.append(metrics.calibration_sums(probabilities, table.labels))
            if keep_estimates:
                estimates.append(np.where(table.present, [probabilities, evidence], np.nan))

    records = {name: scoring.join(parts.pop(name)) for name in names}
    kept = np.concatenate(estimates, axis=1) if estimates else (None, None)
    return Evaluation(
        stream,
        records,
        abstain_below,
        metrics.calibration_error(np.sum(calibration, axis=0)) if calibration else None,
        kept[0],
        kept[1],
        _warnings(stream, records, budget, blind=vectors is None and not any(stream.tasks)),
        blocks.vectors,
    )


def _judged(
    stream: Stream, names: list[str], trained: Models, seed: int, progress: Progress | None
) -> Callable[[Block], Decided]:
    if trained.judge is None or not set(names) & set(JUDGED):
        return lambda _: {}
    from sigmamem_jax.evaluation import judging  # loads Flax

    judging.require_replies(stream)
    advance = partial(progress or (lambda *_: None), "judge")
    return judging.Judging(stream, names, trained.judge, trained.steering, seed, advance).decide


class CostCurve(NamedTuple):
    """What `route` spent a task and earned at each budget."""

    budgets: Float[np.ndarray, " points"]
    costs: Float[np.ndarray, " points"]
    accuracies: Float[np.ndarray, " points"]


def cost_curve(
    stream: Stream,
    budgets: Sequence[float] | None = None,
    *,
    encoder: str | Encoder | None = None,
    vectors: Float[ArrayLike, "events width"] | None = None,
    head: HeadLike = None,
    feedback: Feedback = "full",
    seed: int = 0,
    rank: int | None = None,
    progress: Progress | None = None,
) -> CostCurve:
    """Accuracy against cost. The budgets run from the cheapest peer's mean cost to the dearest's
    unless given. Each point is what `evaluate` gives with that budget and these other arguments.
    """
    _require_labels(stream)
    lineup.require_costs(stream)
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
    parts = [
        [scoring.score("route", made["route"], block.table) for made in decided]
        for block, decided in replay(running, blocks, chosen, progress)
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


def _require_labels(stream: Stream) -> None:
    if np.isnan(stream.entries.label).all():
        raise InputError(
            'no answer is graded, so there is nothing to learn or measure. Add "correct": true '
            "or false to the peers' entries."
        )


def _warnings(
    stream: Stream, records: dict[str, scoring.Record], budget: float | None, blind: bool
) -> tuple[str, ...]:
    warnings = []
    if blind:
        warnings.append(remarks.TASK_BLIND)
    if remarks.is_grouped(stream):
        warnings.append(remarks.GROUPED)
    if budget is not None and (spent := np.nanmean(records["route"].cost)) > budget * 1.001:
        warnings.append(
            f"route spent {spent:.4g} a task, over the budget of {budget:.4g}: the peers "
            "available cost more, or the stream is too short to pay for trying each one."
        )
    unpriced = np.isnan(stream.entries.cost)
    if unpriced.any() and not unpriced.all():
        warnings.append(f"Answers with no cost, left out of the mean costs: {unpriced.sum():,}.")
    return tuple(warnings)
