"""`evaluate`: from settings to rules, and from their decisions to a result."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np
from jaxtyping import ArrayLike, Float

from sigmamem_jax import checks
from sigmamem_jax.errors import InputError
from sigmamem_jax.evaluation import applicable, inputs, lineup, models, scoring
from sigmamem_jax.evaluation.blocks import Block
from sigmamem_jax.evaluation.inputs import Feedback
from sigmamem_jax.evaluation.models import HeadLike, JudgeLike, Models, SteeringLike
from sigmamem_jax.evaluation.replay import replay
from sigmamem_jax.evaluation.result import Evaluation
from sigmamem_jax.events import Stream, remarks
from sigmamem_jax.events.readers.reading import Data, as_stream
from sigmamem_jax.nn import Encoder
from sigmamem_jax.policies.periods import Decided
from sigmamem_jax.progress import Listener, counter
from sigmamem_jax.rule_names import JUDGED


def evaluate(
    events: Data,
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
    progress: Listener | None = None,
) -> Evaluation:
    """Replay the events in order. Each rule starts empty, and decides before it learns.

    Args:
        events: a `Stream`, or anything that `read_events` takes.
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
        progress: called with a `Progress` now and then.
    """
    stream, chosen = as_stream(events), feedback == "chosen"
    applicable.require_labels(stream)
    if abstain_below is not None:
        checks.number("abstain_below", abstain_below, 0, 1, ", such as 0.7 for 70%")
    trained = models.load(head, judge, steering)
    names = applicable.names(stream, rules, chosen, trained)
    applicable.require_used(
        names,
        budget=budget,
        give_up=give_up,
        keep_estimates=keep_estimates or None,
        lineages=lineages or None,
        abstain_below=abstain_below,
        label_budget=label_budget,
        decay=decay,
    )
    labels = lineup.label_budget(label_budget, label_horizon)
    if labels and (feedback not in ("full", "chosen") or trained.judge):
        raise InputError(
            "a label budget needs full or chosen feedback, and no judge. Change those, or leave "
            "the budget out."
        )
    if (allowance := lineup.allowance(budget, give_up)) is not None:
        applicable.require_costs(stream)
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

    replayed = replay(running, blocks, chosen, counter(progress, "replay", len(stream)))
    card = scoring.Scorecard(stream, names, keep_estimates)
    for block, decided in replayed:
        card.add(block.table, {k: v for made in (*decided, judged(block)) for k, v in made.items()})
    records = card.records()
    warnings = _warnings(stream, records, budget, blind=vectors is None and not any(stream.tasks))
    if trained.head and not trained.steering:
        warnings += (
            f"Directions come from a head ({trained.head.form}, rank {trained.head.rank}). To see "
            "what it gains, run again without it.",
        )
    calibration, estimates = card.calibration_error(), card.estimates()
    return Evaluation(
        stream, records, abstain_below, calibration, *estimates, warnings, blocks.vectors
    )


def _judged(
    stream: Stream, names: list[str], trained: Models, seed: int, progress: Listener | None
) -> Callable[[Block], Decided]:
    if trained.judge is None or not set(names) & set(JUDGED):
        return lambda _: {}
    from sigmamem_jax.evaluation import judging  # loads Flax

    judging.require_replies(stream)
    advance = counter(progress, "judge", len(stream))
    return judging.Judging(stream, names, trained.judge, trained.steering, seed, advance).decide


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
