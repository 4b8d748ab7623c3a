"""`sigmamem train head` and `sigmamem train steering`."""

import dataclasses
import json
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from sigmamem_jax.cli import arguments, runtime, terminal
from sigmamem_jax.cli.logs import Logs, arranged, takes_logs, tell
from sigmamem_jax.cli.options import AsJson, Encoder, Shuffle, Vectors
from sigmamem_jax.texts import printable

app = typer.Typer(no_args_is_help=True, help="Train a projection head, or a judge's steering.")

Out = Annotated[Path, Option(metavar="DIR", help="For the result. The same command resumes there.")]
Config = Annotated[Path | None, Option(metavar="FILE.toml", help="Settings. A flag overrides it.")]
Steps = Annotated[int | None, Option(metavar="N", help="At most; training may stop early.")]
Batch = Annotated[int | None, Option(metavar="N", help="Examples a step, shared among devices.")]
LearningRate = Annotated[float | None, Option(metavar="X", help="At its peak.")]
Seed = Annotated[int | None, Option(metavar="N", help="For the split, the start and the order.")]


@app.command()
@takes_logs
def head(
    logs: Logs,
    out: Out,
    form: Annotated[
        str | None, Option(metavar="NAME", help="general, or centroids as published.")
    ] = None,
    rank: Annotated[int | None, Option(metavar="N", help="Of the directions. Default: 32.")] = None,
    encoder: Encoder = None,
    vectors: Vectors = None,
    config: Config = None,
    steps: Steps = None,
    batch: Batch = None,
    learning_rate: LearningRate = None,
    seed: Seed = None,
    shuffle: Shuffle = False,
    as_json: AsJson = False,
) -> None:
    """Learn each task's direction, the decay and the rate from graded events."""
    arguments.check_one_source(encoder, vectors)
    runtime.prepare()
    from sigmamem_jax import training

    flags = {"steps": steps, "batch": batch, "learning_rate": learning_rate, "seed": seed}
    settings = _settings(training.HeadSettings, config, shuffle, form=form, rank=rank, **flags)
    stream, own = arranged(logs.read(), vectors, None)
    tell(stream, sys.stderr if as_json else None)
    with terminal.progress() as progress:
        run = training.train_head(
            stream, out, settings, encoder=encoder, vectors=own, progress=progress
        )
    learned = {"decay": float(run.model.decay), "rate": float(run.model.rate)}
    _report("head", run.summary(), learned, out, as_json)


@app.command()
@takes_logs
def steering(
    logs: Logs,
    judge: Annotated[str, Option(metavar="MODEL", help="A Llama, Qwen2 or Qwen3 name or folder.")],
    out: Out,
    head: Annotated[
        Path | None, Option(metavar="DIR", help="A trained head. Default: train one first.")
    ] = None,
    encoder: Encoder = None,
    vectors: Vectors = None,
    config: Config = None,
    steps: Steps = None,
    batch: Batch = None,
    learning_rate: LearningRate = None,
    seed: Seed = None,
    shuffle: Shuffle = False,
    max_tokens: Annotated[
        int | None, Option(metavar="N", help="Cut responses to fit a prompt. Default: 1024.")
    ] = None,
    dtype: Annotated[
        str | None, Option(metavar="NAME", help="Of the judge: float32 or bfloat16.")
    ] = None,
    remat: Annotated[bool, Option("--remat", help="Recompute blocks, to save memory.")] = False,
    as_json: AsJson = False,
) -> None:
    """Learn to steer a frozen judge with the memory's readouts."""
    arguments.check_one_source(encoder, vectors)
    runtime.prepare()
    from sigmamem_jax import training

    flags = {"steps": steps, "batch": batch, "learning_rate": learning_rate, "seed": seed}
    model = {"max_tokens": max_tokens, "dtype": dtype, "remat": remat or None}
    settings = _settings(training.SteeringSettings, config, shuffle, **flags, **model)
    stream, own = arranged(logs.read(keep_responses=True), vectors, None)
    tell(stream, sys.stderr if as_json else None)
    source: dict[str, Any] = {"head": head, "encoder": encoder, "vectors": own}
    with terminal.progress() as progress:
        run = training.train_steering(
            stream, out, settings, judge=judge, progress=progress, **source
        )
    _report("steering", run.summary(), {"gain": float(run.model.maps.gain[...])}, out, as_json)


def _settings(kind: Any, config: Path | None, shuffle: bool, **flags: object) -> Any:
    given = {name: value for name, value in flags.items() if value is not None}
    given |= {"shuffle": True} if shuffle else {}
    return dataclasses.replace(kind.load(config) if config else kind(), **given)


def _report(
    name: str, summary: dict[str, Any], learned: dict[str, float], out: Path, as_json: bool
) -> None:
    if as_json:
        print(json.dumps(summary | learned))
        return
    start, best = summary["start_validation_loss"], summary["best_validation_loss"]
    lines = [
        f"Validation loss fell from {start:.4f} to {best:.4f} at step {summary['best_step']:,} "
        f"of {summary['steps']:,}, and that {name} is kept."
        if summary["best_step"]
        else f"No step of {summary['steps']:,} validated better than the start ({start:.4f}), so "
        f"the untrained {name} is kept. More events may help.",
        "It has " + " and ".join(f"{key} {value:.5g}" for key, value in learned.items()) + ".",
        f"Saved in {out}, with metrics.jsonl and loss.png.",
        f"Next, on other events: sigmamem evaluate FILE --{name} {shlex.quote(str(out))}",
    ]
    if summary["resumed_from"]:
        lines.insert(0, f"Resumed from step {summary['resumed_from']:,}.")
    print("\n".join(map(printable, lines)))
