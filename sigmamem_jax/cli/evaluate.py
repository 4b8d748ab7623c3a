"""`sigmamem evaluate`."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from sigmamem_jax._base.texts import printable
from sigmamem_jax.cli import arguments, own_code, process, tables, terminal
from sigmamem_jax.cli.logs import Logs, arranged, takes_logs, tell
from sigmamem_jax.cli.options import (
    BASELINE,
    CONFIDENCE,
    GIVE_UP,
    LINEAGE,
    MAX_LOSS,
    NEW_PEER_SHARE,
    RULES,
    TRIALS,
)
from sigmamem_jax.errors import InputError

_MEMORY = "Memory"
_TRAINED = "Trained parts"
_COST = "Cost and confidence"
_OUTPUT = "Output"
_MOST_ENTRIES_FOR_A_FREE_CURVE = 2_000_000  # in a report, without --cost-curve


def _option(panel: str, metavar: str | None, text: str, *flags: str) -> Any:
    return Option(*flags, metavar=metavar, help=text, rich_help_panel=panel)


@takes_logs
def evaluate(
    logs: Logs,
    rules: Annotated[str, _option(_MEMORY, "NAMES", RULES)] = "all",
    encoder: Annotated[
        str | None,
        _option(_MEMORY, "MODEL", "hashed (the default), or a model such as all-MiniLM-L6-v2."),
    ] = None,
    vectors: Annotated[
        Path | None, _option(_MEMORY, "FILE.npy", "Your own task vectors, a row an event.")
    ] = None,
    head: Annotated[
        Path | None, _option(_TRAINED, "DIR", "A head from train head. It brings its encoder.")
    ] = None,
    judge: Annotated[
        str | None, _option(_TRAINED, "MODEL", "A Llama or Qwen model that selects a response.")
    ] = None,
    steering: Annotated[
        Path | None, _option(_TRAINED, "DIR", "From train steering. It brings its head and judge.")
    ] = None,
    max_tokens: Annotated[
        int | None, _option(_TRAINED, "N", "Of a judge's prompt. Default: as trained, or 1024.")
    ] = None,
    dtype: Annotated[str, _option(_TRAINED, "NAME", "float32 or bfloat16.")] = "float32",
    feedback: Annotated[
        str, _option(_MEMORY, "MODE", "The labels seen: full, chosen, or a fraction of events.")
    ] = "full",
    graded: Annotated[
        float | None, _option(_MEMORY, "FRACTION", "Of events whose labels are seen, in any mode.")
    ] = None,
    delay: Annotated[
        str | None, _option(_MEMORY, "N|7d", "Labels arrive so many events late, or so long after.")
    ] = None,
    count_repeats: Annotated[
        bool, _option(_MEMORY, None, "Judge a task each time that it comes.", "--count-repeats")
    ] = False,
    seed: Annotated[int, _option(_MEMORY, "N", "For exploring, shuffling and grading.")] = 0,
    shuffle: Annotated[
        bool, _option(_MEMORY, None, "For a log that is grouped by topic.", "--shuffle")
    ] = False,
    counterfactual: Annotated[
        float | None, _option(_MEMORY, "R", "Replay the paper's CF@r of this log: 0.5 is CF@50.")
    ] = None,
    decay: Annotated[
        float | None,
        _option(_MEMORY, "X", "Of the published rules, from 0 to 1."),
    ] = None,
    rank: Annotated[
        int | None, _option(_MEMORY, "N", "Of every memory. Default: 16 or 32, by rule.")
    ] = None,
    lineage: Annotated[list[str] | None, _option(_MEMORY, "NAME=PEERS", LINEAGE)] = None,
    budget: Annotated[
        float | None, _option(_COST, "COST", "The mean cost of a task for route and cascade.")
    ] = None,
    give_up: Annotated[float | None, _option(_COST, "X", GIVE_UP)] = None,
    baseline: Annotated[str | None, _option(_COST, "PEER", BASELINE)] = None,
    max_loss: Annotated[float, _option(_COST, "X", MAX_LOSS)] = 0.01,
    new_peer_share: Annotated[float | None, _option(_COST, "X", NEW_PEER_SHARE)] = None,
    trials: Annotated[float | None, _option(_COST, "X", TRIALS)] = None,
    confidence: Annotated[float | None, _option(_COST, "X", CONFIDENCE)] = None,
    label_budget: Annotated[
        float | None, _option(_COST, "FRACTION", "Of events to grade, never exceeded.")
    ] = None,
    label_horizon: Annotated[
        int | None, _option(_COST, "N", "Events that it is for: more is spent early.")
    ] = None,
    cost_curve: Annotated[
        bool, _option(_COST, None, "Also show route at a range of budgets.", "--cost-curve")
    ] = False,
    abstain_below: Annotated[
        float | None, _option(_COST, "X", "Withhold decisions of less confidence, from 0 to 1.")
    ] = None,
    report: Annotated[
        Path | None, _option(_OUTPUT, "OUT.html", "Write a page of results and charts.")
    ] = None,
    decisions: Annotated[
        Path | None, _option(_OUTPUT, "OUT.csv", "Write each event's decisions.")
    ] = None,
    estimates: Annotated[
        Path | None, _option(_OUTPUT, "OUT.csv", "Write each peer's probability on each task.")
    ] = None,
    as_json: Annotated[bool, _option(_OUTPUT, None, "Print one JSON object.", "--json")] = False,
) -> None:
    """Replay events through the rules and baselines, and print how each did.

    Each rule starts empty, goes oldest first, and decides before it learns.
    """
    if (max_tokens is not None or dtype != "float32") and not (judge or steering):
        raise InputError("--max-tokens and --dtype are for a judge. Add --judge, or drop them.")
    if cost_curve and label_budget is not None:
        raise InputError("--cost-curve does not take --label-budget. Use --feedback FRACTION.")
    arguments.check_outputs([report, decisions, estimates], [*logs.paths, vectors])
    process.prepare()
    stream = logs.read(keep_responses=bool(judge or steering))
    if counterfactual is not None:
        stream = _counterfactual(stream, counterfactual, seed, vectors)
    stream, own = arranged(stream, vectors, seed if shuffle else None)
    running = own_code.rules(rules)
    from sigmamem_jax import evaluation
    from sigmamem_jax.cli import sheets
    from sigmamem_jax.nn import models
    from sigmamem_jax.runtime.logs import is_logged

    means = stream.mean_costs()
    priced = bool((means >= 0).all()) and len(set(means)) > 1 and label_budget is None
    small = len(stream.entries.peer) <= _MOST_ENTRIES_FOR_A_FREE_CURVE and not is_logged(stream)
    priced &= small
    if report and rules == "all" and priced and (stream.entries.answer >= 0).any():
        running = "all,cascade"  # for the cost curve
    trained = models.load(head, judge, steering, max_tokens, dtype)
    with terminal.progress() as progress:
        result = evaluation.evaluate(
            stream,
            rules=running,
            encoder=encoder,
            vectors=own,
            head=None if steering else trained.head,
            judge=trained.judge,
            steering=trained.steering,
            feedback=arguments.feedback(feedback),
            graded=graded,
            delay=delay,
            count_repeats=count_repeats,
            seed=seed,
            rank=rank,
            decay=decay,
            budget=budget,
            give_up=give_up,
            baseline=baseline,
            max_loss=max_loss,
            new_peer_share=new_peer_share,
            trials=trials,
            confidence=confidence,
            cost_curve=cost_curve or (priced and report is not None),
            label_budget=label_budget,
            label_horizon=label_horizon,
            abstain_below=abstain_below,
            lineages=arguments.lineages(lineage or [], stream.peers),
            keep_estimates=estimates is not None,
            progress=progress,
        )
    if decisions:
        sheets.write_decisions(result, decisions)
    if estimates:
        sheets.write_estimates(result, estimates)
    if report:
        from sigmamem_jax.report import write_report

        write_report(result, report)
    summary = result.summary()
    if as_json:
        print(json.dumps(summary | {"input": stream.origin.summary()}))
    else:
        tell(stream)
        told = *stream.origin.notes, *stream.origin.doubts
        summary["notes"] = [note for note in summary.get("notes", ()) if note not in told]
        tables.print_summary(terminal.console(), summary, result.rules)
        if report:
            print(f"\nWrote {printable(str(report))}.")


def _counterfactual(stream: Any, ratio: float, seed: int, vectors: Path | None) -> Any:
    from sigmamem_jax.events import counterfactual

    if vectors:
        raise InputError("--counterfactual drops and reorders events. Leave --vectors out.")
    made = counterfactual(stream, ratio, seed)
    note = (
        f"This is CF@{100 * ratio:g}, and not the log itself: {len(made):,} of its {len(stream):,} "
        f"events, shuffled, with each domain's best peer made wrong on {ratio:.0%} of them."
    )
    return replace(made, origin=made.origin._replace(notes=(*made.origin.notes, note)))
