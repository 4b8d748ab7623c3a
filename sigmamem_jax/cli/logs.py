"""The arguments of every command that reads logs."""

import functools
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

from typer import Argument, Option

from sigmamem_jax._base.texts import printable
from sigmamem_jax.cli import arguments
from sigmamem_jax.errors import InputError, excerpt

if TYPE_CHECKING:
    from sigmamem_jax.events import Stream

_FILES = "Tables, other tools' logs, folders, a dataset's hub name, or - for standard input."
_ROLES = "A column's role: id, task, domain, gold, time, peer, correct, answer, response, cost, "
_ROLES += "propensity, seconds or judge_score."


def _option(metavar: str, text: str) -> Any:
    return Option(
        metavar=metavar, help=text, rich_help_panel="Reading, where detection cannot tell"
    )


@dataclass(frozen=True)
class Logs:
    files: Annotated[list[str], Argument(metavar="FILE...", help=_FILES)]
    gold: Annotated[str | None, _option("FILE", "A table of gold answers.")] = None
    column: Annotated[list[str] | None, _option("ROLE=NAME", f"{_ROLES} Repeatable.")] = None
    peer_columns: Annotated[list[str] | None, _option("NAMES", "The only peers: 'a,gpt-*'.")] = None
    ignore: Annotated[
        list[str] | None, _option("NAMES", "Columns, peers or totals to leave out.")
    ] = None
    keep: Annotated[list[str] | None, _option("NAMES", "Peers or rows that look like none.")] = None
    scale: Annotated[str | None, _option("WORST:BEST", "Of scores, such as 0:10.")] = None
    labels: Annotated[
        list[str] | None, _option("WORD=LABEL", "What a word means: 1, 0 or nothing. Repeatable.")
    ] = None
    cells: Annotated[str | None, _option("KIND", "Of a wide table: labels or answers.")] = None
    blank: Annotated[str | None, _option("KIND", "An empty label: ungraded, wrong or right.")] = (
        None
    )
    rows: Annotated[str | None, _option("KIND", "Of a table: tasks or peers.")] = None
    metric: Annotated[str | None, _option("NAME", "Another tool's metric or scorer.")] = None
    part: Annotated[str | None, _option("NAME", "One sheet, or one split.")] = None
    peer_from: Annotated[str | None, _option("WHAT", "Names a lone peer: file or folder.")] = None
    encoding: Annotated[str | None, _option("NAME", "Of text, such as cp1251.")] = None
    delimiter: Annotated[str | None, _option("SIGN", "Between cells, such as : or tab.")] = None
    task_after: Annotated[
        list[str] | None, _option("TEXT", "Keep of each task what follows this. Repeatable.")
    ] = None

    @property
    def paths(self) -> list[Path]:
        return [Path(name) for name in (*self.files, self.gold) if name]

    def read(self, keep_responses: bool = False) -> "Stream":
        from sigmamem_jax.events import read_events

        return read_events(
            *self.files,
            gold=self.gold,
            columns=arguments.pairs("--column", self.column or []),
            peer_columns=arguments.names(self.peer_columns or []),
            ignore=arguments.names(self.ignore or []),
            keep=arguments.names(self.keep or []),
            blank=self.blank,
            rows=self.rows,
            encoding=self.encoding,
            delimiter="\t" if self.delimiter in ("tab", r"\t") else self.delimiter,
            scale=_scale(self.scale),
            labels=dict(map(_label, self.labels or ())),
            cells=self.cells,
            metric=self.metric,
            part=self.part,
            peer_from=self.peer_from,
            task_after=self.task_after or (),
            keep_responses=keep_responses,
        )


def takes_logs(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of `Logs` in place of the command's parameter `logs`."""
    fields = inspect.signature(Logs).parameters
    own = [p for p in inspect.signature(command).parameters.values() if p.name != "logs"]
    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own, *fields.values())]

    @functools.wraps(command)
    def run(**given: Any) -> None:
        logs = Logs(**{name: given.pop(name) for name in fields})
        command(logs=logs, **given)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in parameters}
    return run


def tell(stream: "Stream", file: TextIO | None = None) -> None:
    """Say what was understood."""
    from sigmamem_jax.events.origin import counted, listed

    sizes = f"{counted(len(stream), 'event')} and {counted(len(stream.peers), 'peer')}"
    lines = [*stream.origin.sentences(), f"Found {sizes}: {listed(stream.peers)}.", ""]
    print("\n".join(map(printable, lines)), file=file, flush=True)


def arranged(stream: "Stream", vectors: Path | None, seed: int | None) -> tuple["Stream", Any]:
    """The events and any vectors of the user's; oldest first, or given a seed shuffled."""
    from sigmamem_jax.events import times

    own = None if vectors is None else arguments.vectors(vectors, len(stream))
    if seed is None:
        stream, order = times.in_order(stream)
    else:
        order = stream.random_order(seed)
        stream = stream.take(order)
    return stream, None if own is None else own[order]


def _label(text: str) -> tuple[str, float | None]:
    word, sign, label = text.rpartition("=")
    if not (sign and re.fullmatch(r"\s*(\d*\.?\d+)?\s*", label)):
        raise InputError(
            f"--labels is {excerpt(text)}. Write a word and its label, as in --labels Refusal=0, "
            "and repeat the flag for each word."
        )
    return word, float(label) if label.strip() else None


def _scale(text: str | None) -> tuple[float, float] | None:
    """A lone number is the best score, and then the worst is 0."""
    if text is None:
        return None
    worst, _, best = text.rpartition(":")
    try:
        return float(worst or 0), float(best)
    except ValueError:
        raise InputError(
            f"--scale is {excerpt(text)}. Write it as 0:10, or --scale=-1:1."
        ) from None
