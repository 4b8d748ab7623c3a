"""`evaluate`: from settings to rules, and from their decisions to a result."""

import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float

from sigmamem_jax._base import checks
from sigmamem_jax._base.progress import Listener, counter
from sigmamem_jax._base.texts import money
from sigmamem_jax.errors import InputError
from sigmamem_jax.evaluation import applicable, controls, off_policy, scoring, verdicts
from sigmamem_jax.evaluation.logged_judge import LoggedJudge
from sigmamem_jax.evaluation.result import CostCurve, Evaluation
from sigmamem_jax.events import Stream, remarks, times
from sigmamem_jax.events.readers.reading import Data, as_stream
from sigmamem_jax.events.times import Delay
from sigmamem_jax.kernels.precision import in_32_bits
from sigmamem_jax.nn import Encoder, models
from sigmamem_jax.nn.models import HeadLike, JudgeLike, Models, SteeringLike
from sigmamem_jax.policies import programs, registry
from sigmamem_jax.policies.registry import RULES, Entries, Options, Rules
from sigmamem_jax.policies.rule import Decided, Rule
from sigmamem_jax.runtime import logs
from sigmamem_jax.runtime.blocks import Block, Blocks, Feedback, stream_blocks
from sigmamem_jax.runtime.label_budget import checked as checked_label_budget
from sigmamem_jax.runtime.replay import replay

_CURVE_UNDER_A_BASELINE = (
    "On the cost curve, the baseline comes before a budget, so route overspends any that would "
    "lose accuracy. Leave the baseline out to see what each budget buys."
)
_CURVE_POINTS = 7
_UNSETTLED = "The log can be read in more than one way. Give one of the flags that settle it."


@in_32_bits
def evaluate(
    events: Data,
    *,
    rules: Rules = "all",
    encoder: str | Encoder | None = None,
    vectors: Float[ArrayLike, "events width"] | None = None,
    head: HeadLike = None,
    judge: JudgeLike = None,
    steering: SteeringLike = None,
    feedback: Feedback = "full",
    graded: float | None = None,
    label_budget: float | None = None,
    label_horizon: int | None = None,
    seed: int = 0,
    decay: float | None = None,
    rank: int | None = None,
    budget: float | None = None,
    give_up: float | None = None,
    baseline: str | None = None,
    max_loss: float = 0.01,
    new_peer_share: float | None = None,
    trials: float | None = None,
    confidence: float | None = None,
    abstain_below: float | None = None,
    lineages: Mapping[str, str] | None = None,
    delay: Delay | None = None,
    count_repeats: bool = False,
    cost_curve: bool | Sequence[float] = False,
    keep_estimates: bool = False,
    progress: Listener | None = None,
) -> Evaluation:
    """Replay the events, oldest first. Each rule starts empty, and decides before it learns.

    On a log of one router's choices with their propensities, accuracies are off-policy estimates.

    Args:
        events: a `Stream`, or anything that `read_events` takes.
        rules: names of built-in rules, "all", or "paper" for the published rules and the baselines.
            Or a dict, from the name to show to a `Rule` or a built-in's name. `cascade` runs only
            if it is named.
        encoder: "hashed", a model's hub name or folder, or an `Encoder`. By default the head's,
            or else "hashed".
        vectors: your own embedding of each task, used in place of an encoder.
        head: a trained head or its folder. It gives every rule its directions.
        judge: a `Judge`, or a language model's hub name or folder. By default the steering's.
        steering: trained steering or its folder, which holds its own head.
        feedback: "full"; "chosen", where each routing rule sees only its own choice's label and
            votes are left out; or the fraction of events whose labels are seen.
        graded: the fraction of events whose labels are seen, in either feedback mode.
        label_budget: the same as a limit that is never passed. The events are picked at random.
        label_horizon: the events that this budget is for, so that more of it can be spent early.
        seed: for exploration, and for which events are graded.
        decay: of the published rules; 0.877, or the head's. The defaults mix several horizons.
        rank: of every memory. By default 16 for the published rules and for chosen-peer
            feedback, and otherwise 32.
        budget: the mean cost of a task that `route` and `cascade` keep within. If the log has no
            costs and only `cascade` needs them, a call costs 1.
        give_up: instead of a budget, the accuracy that `route` may trade for cost. With a
            baseline, `route` and `cascade` spend as little as they can within that much of it,
            and this takes the place of `max_loss`.
        baseline: a peer that `route` starts on, and is guarded against trailing by `max_loss`.
        max_loss: as a fraction: 0.01 is one point.
        new_peer_share: the largest share of routes for a peer that has under 30 labels.
        trials: under chosen feedback, the largest share of events on which `route` also asks other
            peers. They are paid for and graded, and not served.
        confidence: `cascade` goes on asking until its answer is this likely to be right.
        abstain_below: `route` and `vote` withhold a decision of less confidence than this.
            They learn from the event all the same.
        lineages: peer → lineage. The peers of a lineage share one vote.
        delay: labels arrive so many events late, or by the events' times, as in "7d".
        count_repeats: judge every event, and not only each task's first appearance.
        cost_curve: also run `route` at these budgets, or with True at seven that span the peers'.
        keep_estimates: keep each peer's probability and evidence on each task.
        progress: called with a `Progress` now and then.

    Example:
        result = evaluate(demo_stream(), rules="route,best_fixed", feedback="chosen")
        print(result.accuracy, result.verdict)
    """
    given = as_stream(events)
    chosen = feedback == "chosen"
    stream, order = times.in_order(given)
    applicable.require_labels(stream)
    if abstain_below is not None:
        checks.number("abstain_below", abstain_below, 0, 1, ", such as 0.7 for 70%")
    trained = models.load(head, judge, steering)
    logged = logs.is_logged(stream)
    running, notes = applicable.entries(stream, rules, chosen, logged, trained)
    registry.require_used(
        running,
        budget=budget,
        give_up=give_up,
        keep_estimates=keep_estimates or None,
        lineages=lineages or None,
        abstain_below=abstain_below,
        label_budget=label_budget,
        decay=decay,
        baseline=baseline,
        new_peer_share=new_peer_share,
        trials=trials,
        confidence=confidence,
    )
    if (baseline is None) != (give_up is None) and not registry.name_of("route", running):
        raise InputError("cascade takes a baseline only with give_up. Give both, or run route too.")
    if chosen and None not in (baseline, give_up) and registry.name_of("cascade", running):
        registry.warn_of_unkept_limit()
    if graded is not None:
        checks.number("graded", graded, 0, 1, ", such as 0.05")
    labels = checked_label_budget(label_budget, label_horizon)
    if labels and (feedback not in ("full", "chosen") or graded is not None or trained.judge):
        raise InputError(
            "a label budget needs full or chosen feedback, and no judge. Change those, or leave "
            "the budget out."
        )
    allowance = registry.allowance(budget, give_up)
    if allowance is not None:
        if np.isnan(stream.entries.cost).all() and not registry.name_of("route", running):
            calls = stream.entries._replace(cost=np.ones_like(stream.entries.label))
            stream = replace(stream, entries=calls)
        applicable.require_costs(stream)
    roots = registry.lineages(stream.peers, lineages)
    chosen &= not logged  # the log has made the choices whose labels are seen
    options = Options(chosen, decay, rank, allowance, roots, trained.head, logged=logged)
    options = replace(
        options,
        baseline=registry.baseline(stream.peers, baseline, max_loss),
        new_peer_share=new_peer_share,
        trials=trials,
        confidence=confidence,
        subsets=applicable.has_small_votes(stream),
    )
    if logged and (baseline is not None or cost_curve is not False):
        raise InputError(
            "a log of another router's choices cannot show a cost curve, or how a baseline would "
            "hold. Leave those out; the estimates compare route with every peer."
        )
    lineup = registry.lineup(running, options)
    curves = ("route", "cascade") if registry.name_of("cascade", running) else ("route",)
    points = list(product(curves, _budgets(stream, cost_curve)))
    budgeted = [_at_budget(options, name, amount) for name, amount in points]
    arrivals = None if delay is None else times.arrivals(stream, delay)
    if arrivals is not None and np.all(arrivals == np.arange(1, len(stream) + 1)):
        arrivals = None
    judges = any(entry.kind == "judge" for entry in running.values())
    if arrivals is not None and judges:
        raise InputError("a delay does not go with a judge. Leave one out, as with --rules route.")
    blocks = stream_blocks(
        stream,
        encoder,
        vectors,
        feedback,
        seed,
        rank,
        progress,
        trained.head,
        order,
        graded,
        labels,
    )
    if logged:
        blocks = replace(blocks, weights=logs.weights(stream), offered=len(stream.peers))
    judged = _judged(stream, running, trained, seed, progress)
    doubts = registry.doubts(running, len(stream.peers))
    for doubt in doubts.values():
        warnings.warn(doubt, stacklevel=3)

    dense = keep_estimates or judges  # which need a column for every peer
    advance = counter(progress, "replay", len(stream))
    card = scoring.Scorecard(stream, running, keep_estimates)
    curve = [scoring.Scorecard(stream, {name: RULES[name]}) for name, _ in points]
    estimator = off_policy.Estimator(stream, list(running)) if logged else None
    for block, decided in replay(lineup.rules + budgeted, blocks, chosen, advance, arrivals, dense):
        card.add(block.table, named := lineup.named(decided) | judged(block))
        if estimator:
            estimator.add(
                block, named, np.asarray(named[registry.name_of("route", running)].probabilities)
            )
        for point, routed in zip(curve, decided[len(lineup.rules) :], strict=True):
            point.add(block.table, routed)
    records = card.records()
    by_budget = {"route": {}, "cascade": dict[float, scoring.Record]()}
    for (name, amount), point in zip(points, curve, strict=True):
        by_budget[name][amount] = point.records()[name]
    if labels:
        learners = (name for name, entry in running.items() if entry.make or entry.rule)
        records |= {name: records[name]._replace(graded=blocks.graded) for name in learners}

    notes = [*stream.origin.doubts, *notes, *doubts.values()]
    notes += [registry.invalid_choices(*pair) for pair in (+card.invalid).items()]
    routed_record = records.get(registry.name_of("route", running))
    notes += _warnings(
        stream, None if logged else routed_record, budget, vectors is None and not any(stream.tasks)
    )
    if baseline is not None and points:
        notes.append(_CURVE_UNDER_A_BASELINE)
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
        running,
        records,
        abstain_below,
        card.calibration_error(),
        *card.estimates(),
        tuple(notes),
        blocks.vectors,
        verdicts.Comparer(stream, verdicts.first_appearances(keys)),
        by_budget["route"],
        doubts | dict.fromkeys(running if stream.origin.doubts else (), _UNSETTLED),
        by_budget["cascade"],
        baseline,
    )
    if estimator:
        return off_policy.LoggedEvaluation(**vars(result), estimator=estimator)

    def again(blocks: Blocks, arrivals: Any, order: Any) -> Evaluation:
        rerun = {name: entry for name, entry in running.items() if entry.kind != "judge"}
        card = scoring.Scorecard(blocks.stream, rerun)
        for block, decided in replay(lineup.rules, blocks, chosen, None, arrivals):
            card.add(block.table, lineup.named(decided))
        keys = order if count_repeats else _task_keys(blocks, vectors is not None)
        comparer = verdicts.Comparer(blocks.stream, verdicts.first_appearances(keys))
        return replace(result, stream=blocks.stream, records=card.records(), comparer=comparer)

    result = controls.check_order(
        result, blocks, again, arrivals, delay is None and not labels, seed
    )
    return result if vectors is not None else controls.check_text(result, blocks.encoder)


def _at_budget(options: Options, name: str, amount: float) -> Rule:
    make = RULES[name].make
    allowance = registry.allowance(amount, None)
    assert make is not None
    rule = make(replace(options, allowance=allowance, lineages=None, confidence=None), [name])
    return programs.with_float32(rule)


def _task_keys(blocks: Blocks, own_vectors: bool) -> Iterator[Hashable]:
    """Equal for two events of one task: by its text, or else its vector, or else its id."""
    stream = blocks.stream
    for t, task in enumerate(stream.tasks):
        text = " ".join(task.casefold().split())
        if text:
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
    stream: Stream, running: Entries, trained: Models, seed: int, progress: Listener | None
) -> Callable[[Block], Decided]:
    names = {name: entry.builtin for name, entry in running.items() if entry.kind == "judge"}
    if not names:
        return lambda _: {}
    judge: Any = LoggedJudge(stream) if trained.judge is None else None
    if trained.judge:
        from sigmamem_jax.evaluation import judging  # loads Flax

        judging.require_replies(stream)
        advance = counter(progress, "judge", len(stream))
        wanted = [*names.values()]
        judge = judging.Judging(stream, wanted, trained.judge, trained.steering, seed, advance)

    def decide(block: Block) -> Decided:
        decided = judge.decide(block)
        return {name: decided[builtin] for name, builtin in names.items()}

    return decide


def _warnings(
    stream: Stream, routed: scoring.Record | None, budget: float | None, blind: bool
) -> list[str]:
    notes = []
    if blind:
        notes.append(remarks.TASK_BLIND)
    if routed and budget is not None and (spent := np.nanmean(routed.cost)) > budget * 1.001:
        notes.append(
            f"route spent {money(spent)} a task, over the budget of {money(budget)}: the peers "
            "available cost more, a baseline holds it, or the stream is too short to pay for "
            "trying each one."
        )
    entries = stream.entries
    # A router's log also lists peers that were present and not asked.
    answered = ~np.isnan(entries.label) | (entries.answer >= 0)
    unpriced = np.isnan(entries.cost[answered])
    if unpriced.any() and not unpriced.all():
        notes.append(f"Answers with no cost, left out of the mean costs: {unpriced.sum():,}.")
    return notes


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
    """What `route` earns and spends at several budgets. Each point is what `evaluate` gives.

    Args:
        events: as in `evaluate`, with costs.
        budgets: by default seven, from the cheapest peer's mean cost to the highest.
        encoder: as in `evaluate`.
        vectors: as in `evaluate`.
        head: as in `evaluate`.
        feedback: as in `evaluate`.
        seed: as in `evaluate`.
        rank: as in `evaluate`.
        progress: as in `evaluate`.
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
