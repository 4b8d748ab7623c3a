"""`evaluate`: from settings to rules, and from their decisions to a result."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float

from sigmamem_jax._base import checks
from sigmamem_jax._base.progress import Listener, counter
from sigmamem_jax._base.texts import money
from sigmamem_jax.errors import InputError
from sigmamem_jax.evaluation import applicable, scoring, verdicts
from sigmamem_jax.evaluation.result import CostCurve, Evaluation
from sigmamem_jax.events import Stream, remarks, times
from sigmamem_jax.events.readers.reading import Data, as_stream
from sigmamem_jax.events.times import Delay
from sigmamem_jax.kernels.precision import in_32_bits
from sigmamem_jax.nn import Encoder, models
from sigmamem_jax.nn.models import HeadLike, JudgeLike, Models, SteeringLike
from sigmamem_jax.policies import registry
from sigmamem_jax.rule_names import JUDGED
from sigmamem_jax.runtime.blocks import Block, Blocks, Feedback, stream_blocks
from sigmamem_jax.runtime.periods import Decided
from sigmamem_jax.runtime.replay import replay

_CURVE_POINTS = 7


@in_32_bits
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
    delay: Delay | None = None,
    count_repeats: bool = False,
    cost_curve: bool | Sequence[float] = False,
    keep_estimates: bool = False,
    progress: Listener | None = None,
) -> Evaluation:
    """Replay the events, oldest first. Each rule starts empty, and decides before it learns.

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
        delay: labels arrive so many events late, or by the events' times, as in "7d".
        count_repeats: judge every event, and not only each task's first appearance.
        cost_curve: also run `route` at these budgets, or with True at seven that span the peers'.
        keep_estimates: keep each peer's probability and evidence on each task.
        progress: called with a `Progress` now and then.
    """
    given, chosen = as_stream(events), feedback == "chosen"
    stream, order = times.in_order(given)
    applicable.require_labels(stream)
    if abstain_below is not None:
        checks.number("abstain_below", abstain_below, 0, 1, ", such as 0.7 for 70%")
    trained = models.load(head, judge, steering)
    names = applicable.names(stream, rules, chosen, trained)
    registry.require_used(
        names,
        budget=budget,
        give_up=give_up,
        keep_estimates=keep_estimates or None,
        lineages=lineages or None,
        abstain_below=abstain_below,
        label_budget=label_budget,
        decay=decay,
    )
    labels = registry.label_budget(label_budget, label_horizon)
    if labels and (feedback not in ("full", "chosen") or trained.judge):
        raise InputError(
            "a label budget needs full or chosen feedback, and no judge. Change those, or leave "
            "the budget out."
        )
    if (allowance := registry.allowance(budget, give_up)) is not None:
        applicable.require_costs(stream)
    running = registry.rules(
        names,
        chosen=chosen,
        decay=decay,
        rank=rank,
        allowance=allowance,
        lineages=registry.lineages(stream.peers, lineages),
        head=trained.head,
        labels=labels,
    )
    budgets = _budgets(stream, cost_curve)
    allowances = [registry.allowance(amount, None) for amount in budgets]
    budgeted = [
        registry.rules(["route"], chosen=chosen, rank=rank, allowance=one, head=trained.head)[0]
        for one in allowances
    ]
    arrivals = None if delay is None else times.arrivals(stream, delay)
    if arrivals is not None and np.all(arrivals == np.arange(1, len(stream) + 1)):
        arrivals = None
    if arrivals is not None and (labels or trained.judge):
        raise InputError("a delay does not go with a label budget or a judge. Leave one out.")
    blocks = stream_blocks(
        stream, encoder, vectors, feedback, seed, rank, progress, trained.head, bool(labels), order
    )
    judged = _judged(stream, names, trained, seed, progress)

    # Estimates, judges and late labels need a column for every peer.
    dense = keep_estimates or trained.judge or arrivals is not None
    laid_out = blocks if dense else blocks.for_rules(running + budgeted)
    advance = counter(progress, "replay", len(stream))
    card = scoring.Scorecard(stream, names, keep_estimates)
    curve = [scoring.Scorecard(stream, ["route"], False) for _ in budgets]
    for block, decided in replay(running + budgeted, laid_out, chosen, advance, arrivals):
        made = (*decided[: len(running)], judged(block))
        card.add(block.table, {name: one for some in made for name, one in some.items()})
        for point, routed in zip(curve, decided[len(running) :], strict=True):
            point.add(block.table, routed)
    records = card.records()

    notes = _warnings(stream, records, budget, blind=vectors is None and not any(stream.tasks))
    notes += tuple(
        note
        for note in stream.origin.notes
        if note not in given.origin.notes or note == times.REORDERED
    )
    if trained.head and not trained.steering:
        notes += (
            f"Directions come from a head ({trained.head.form}, rank {trained.head.rank}). To see "
            "what it gains, run again without it.",
        )
    keys = range(len(stream)) if count_repeats else _task_keys(blocks, vectors is not None)
    result = Evaluation(
        stream,
        records,
        abstain_below,
        card.calibration_error(),
        *card.estimates(),
        notes,
        blocks.vectors,
        verdicts.Comparer(stream, verdicts.first_appearances(keys)),
        {amount: point.records()["route"] for amount, point in zip(budgets, curve, strict=True)},
        {},
    )

    def again(blocks: Blocks, arrivals: Any, order: Any) -> Evaluation:
        card = scoring.Scorecard(blocks.stream, [n for n in names if n not in JUDGED], False)
        for block, decided in replay(running, blocks, chosen, None, arrivals):
            card.add(block.table, {name: one for some in decided for name, one in some.items()})
        keys = order if count_repeats else _task_keys(blocks, vectors is not None)
        comparer = verdicts.Comparer(blocks.stream, verdicts.first_appearances(keys))
        return replace(result, stream=blocks.stream, records=card.records(), comparer=comparer)

    result = _checked_for_order(result, blocks, again, arrivals, delay is None and not labels, seed)
    return result if vectors is not None else _checked_for_text(result, blocks.encoder)


def _checked_for_order(
    result: Evaluation,
    blocks: Blocks,
    again: Callable[[Blocks, Any, Any], Evaluation],
    arrivals: Any,
    may_be_late: bool,
    seed: int,
) -> Evaluation:
    """Where the log's order may flatter a rule, a gain counts only if a control replay has it."""
    stream, won = result.stream, [name for name, v in result.verdict.items() if v == "better"]
    if remarks.is_grouped(stream):
        note, cause, order = remarks.GROUPED, "the events are shuffled", stream.random_order(seed)

        def shuffled(start: int, stop: int) -> Float[np.ndarray, "events width"]:
            return blocks.vectors_of(order[start:stop])

        control = replace(blocks, stream=stream.take(order), vectors=shuffled), arrivals, order
    elif may_be_late and times.share_times(stream):
        note, cause = remarks.SHARED_TIMES, "labels wait until the time has moved on"
        late = times.arrivals(stream, "0.001s")
        control, won = (blocks, late, np.arange(len(stream))), won * bool(late[0] < len(stream))
    else:
        return result
    found = again(*control).verdict if won else {}
    lost = [name for name in won if found.get(name, "better") != "better"]
    doubts = dict.fromkeys(lost, f"The gain does not hold when {cause}. {note}")
    return replace(result, warnings=(*result.warnings, note), doubts=doubts)


def _checked_for_text(result: Evaluation, encoder: Encoder | None) -> Evaluation:
    """A rule that could not read what tells the tasks apart has not been shown to gain nothing."""
    tasks, doubts = result.stream.tasks, dict(result.doubts)
    cut, notes = getattr(encoder, "note_on_cut", lambda _: "")(tasks), remarks.preambles(tasks)
    if cut and notes:  # reading more of a preamble is no remedy
        notes = [f"{cut.partition('. ')[0]}. {notes[0]}"]
        failed = [name for name, found in result.verdict.items() if found in ("level", "worse")]
        doubts |= dict.fromkeys(failed, notes[0])
    elif cut:
        notes = [cut]
    return replace(result, warnings=(*result.warnings, *notes), doubts=doubts)


def _task_keys(blocks: Blocks, own_vectors: bool) -> Iterator[Hashable]:
    """Equal for two events of one task: by its text, or else its vector, or else its id."""
    stream = blocks.stream
    for t, task in enumerate(stream.tasks):
        if text := " ".join(task.casefold().split()):
            yield hash(text)
        elif own_vectors and (vector := blocks.vectors(t, t + 1)).any():
            yield hash(vector.tobytes())
        else:
            yield stream.domains[t], stream.ids[t]


def _budgets(stream: Stream, asked: bool | Sequence[float]) -> list[float]:
    if asked is False:
        return []
    applicable.require_costs(stream)
    if asked is not True:
        checks.shape("budgets", np.array(asked, float), points=None)
        return [float(amount) for amount in asked]
    means = stream.mean_costs()
    means = means[~np.isnan(means)]
    spacing = np.geomspace if means.min() > 0 else np.linspace
    return np.unique(spacing(means.min(), means.max(), _CURVE_POINTS)).tolist()  # type: ignore[no-any-return]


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
    if budget is not None and (spent := np.nanmean(records["route"].cost)) > budget * 1.001:
        warnings.append(
            f"route spent {money(spent)} a task, over the budget of {money(budget)}: the peers "
            "available cost more, or the stream is too short to pay for trying each one."
        )
    unpriced = np.isnan(stream.entries.cost)
    if unpriced.any() and not unpriced.all():
        warnings.append(f"Answers with no cost, left out of the mean costs: {unpriced.sum():,}.")
    return tuple(warnings)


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
