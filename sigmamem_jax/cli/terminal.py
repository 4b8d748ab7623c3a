"""Printing users' text safely, and showing progress."""

import io
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import MofNCompleteColumn, TaskID, TextColumn
from rich.progress import Progress as Bars

from sigmamem_jax._base.progress import Listener, Progress

_SECONDS_A_LINE = 30


def console() -> Console:
    """Standard output, with nothing read as markup. A file or a pipe gets no narrow columns."""
    width = None if sys.stdout.isatty() else 100
    return Console(markup=False, emoji=False, highlight=False, width=width)


def tolerate_any_text() -> None:
    """Escape what the output's encoding lacks, rather than fail after the work is done."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


@contextmanager
def progress() -> Iterator[Listener]:
    """On standard error: a bar for each stage in a terminal, and elsewhere an occasional line."""
    errors = Console(stderr=True)
    bars = Bars(
        *Bars.get_default_columns(),
        MofNCompleteColumn(),
        TextColumn("{task.fields[losses]}"),
        console=errors,
        transient=True,
        disable=not errors.is_terminal,
        speed_estimate_period=600,
    )
    tasks: dict[str, TaskID] = {}
    losses: dict[str, dict[str, float]] = defaultdict(dict)
    last_line = time.monotonic()

    def report(news: Progress) -> None:
        nonlocal last_line
        stage, done, total, figures = news
        if stage not in tasks:
            tasks[stage] = bars.add_task(stage, total=total, completed=done, losses="")
        losses[stage] |= {key: value for key, value in figures.items() if key.endswith("loss")}
        text = ", ".join(f"{k.replace('_', ' ')} {v:.4f}" for k, v in sorted(losses[stage].items()))
        bars.update(tasks[stage], completed=done, losses=text)
        if bars.disable and time.monotonic() - last_line >= _SECONDS_A_LINE:
            last_line = time.monotonic()
            left = bars.tasks[tasks[stage]].time_remaining
            parts = [
                f"{stage} {done:,}/{total:,}",
                text,
                left and f"{timedelta(seconds=left)} left",
            ]
            print(", ".join(map(str, filter(None, parts))), file=sys.stderr, flush=True)

    with bars:
        yield report
