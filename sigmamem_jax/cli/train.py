"""`sigmamem train head` and `sigmamem train steering`."""

import dataclasses
import json
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from sigmamem_jax._base import config_files
from sigmamem_jax._base.texts import printable
from sigmamem_jax.cli import arguments, process, terminal
from sigmamem_jax.cli.logs import Logs, arranged, takes_logs, tell
from sigmamem_jax.cli.options import AsJson, Encoder, Settings, Shuffle, Vectors
from sigmamem_jax.errors import InputError

if TYPE_CHECKING:
    from sigmamem_jax.events import Stream
    from sigmamem_jax.training import Run

_FEW_EVENTS = 500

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
    changes: Settings = None,
    steps: Steps = None,
    batch: Batch = None,
    learning_rate: LearningRate = None,
    seed: Seed = None,
    shuffle: Shuffle = False,
    start: Annotated[
        Path | None, Option(metavar="DIR", help="A trained head to go on from.")
    ] = None,
    separate: Annotated[
        bool, Option("--separate", help="Each log is a stream with its own pool.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Learn each task's direction from graded events, and say whether that helps."""
    process.prepare()
    from sigmamem_jax import training

    flags = {"steps": steps, "batch": batch, "learning_rate": learning_rate, "seed": seed}
    settings = _settings(
        training.HeadSettings, config, changes, shuffle, form=form, rank=rank, **flags
    )
    if separate and vectors:
        raise InputError("--vectors is for one stream. Leave --separate out, or use Python.")
    each = [dataclasses.replace(logs, files=[name]) for name in logs.files] if separate else [logs]
    streams = [one.read() for one in each]
    own = vectors and [arguments.vectors(vectors, len(streams[0]))]
    for stream in () if as_json else streams:
        tell(stream)
    with _resumable(out), terminal.progress() as progress:
        run = training.train_head(
            streams, out, settings, encoder=encoder, vectors=own, start=start, progress=progress
        )
    _report("head", run, max(streams, key=len), out, as_json)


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
    changes: Settings = None,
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
    process.prepare()
    from sigmamem_jax import training

    flags = {"steps": steps, "batch": batch, "learning_rate": learning_rate, "seed": seed}
    model = {"max_tokens": max_tokens, "dtype": dtype, "remat": remat or None}
    settings = _settings(training.SteeringSettings, config, changes, shuffle, **flags, **model)
    stream, own = arranged(logs.read(keep_responses=True), vectors, None)
    if not as_json:
        tell(stream)
    source: dict[str, Any] = {"head": head, "encoder": encoder, "vectors": own}
    with _resumable(out), terminal.progress() as progress:
        run = training.train_steering(
            stream, out, settings, judge=judge, progress=progress, **source
        )
    _report("steering", run, stream, out, as_json)


def _settings(
    kind: Any, config: Path | None, changes: list[str] | None, shuffle: bool, **flags: object
) -> Any:
    given = arguments.settings(changes or [])
    config_files.require_known(given, [field.name for field in dataclasses.fields(kind)])
    given |= {name: value for name, value in flags.items() if value is not None}
    given |= {"shuffle": True} if shuffle else {}
    return dataclasses.replace(kind.load(config) if config else kind(), **given)


@contextmanager
def _resumable(out: Path) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        text = f"Stopped. The same command resumes from the last checkpoint in {out}."
        print(printable(text), file=sys.stderr)
        raise


def _report(name: str, run: "Run[Any]", stream: "Stream", out: Path, as_json: bool) -> None:
    summary = run.summary()
    if as_json:
        print(json.dumps(summary | {name: run.model.summary(), "input": stream.origin.summary()}))
        return
    start = summary["start_validation_loss"]
    best = summary["best_validation_loss"]
    lines = [
        f"Validation loss fell from {start:.4f} to {best:.4f} at step {summary['best_step']:,} "
        f"of {summary['steps']:,}, and that {name} is kept."
        if summary["best_step"]
        else f"No step of {summary['steps']:,} validated better than the start ({start:.4f}), so "
        f"the untrained {name} is kept. More events may help.",
        f"Saved in {out}, with metrics.jsonl and loss.png. That folder is all that others need.",
        run.gain["reason"]
        if run.gain
        else f"To see what it gains, evaluate other events with --{name} "
        f"{shlex.quote(str(out))}, and without.",
    ]
    if len(stream) < _FEW_EVENTS:
        lines.insert(1, f"With only {len(stream):,} events, that may be luck.")
    if summary["resumed_from"]:
        lines.insert(0, f"Resumed from step {summary['resumed_from']:,}.")
    print("\n".join(map(printable, lines)))
