"""Printing users' text safely, and showing progress."""

import io
import sys
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TaskID

_DIRECTION_OVERRIDES = "\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"


def console() -> Console:
    """Standard output, with nothing read as markup. A file or a pipe gets no narrow columns."""
    width = None if sys.stdout.isatty() else 100
    return Console(markup=False, emoji=False, highlight=False, width=width)


def printable(text: str) -> str:
    """The text, with anything that a terminal would act on spelled out."""
    return "".join(
        ascii(c)[1:-1]
        if unicodedata.category(c) in ("Cc", "Cs") or c in _DIRECTION_OVERRIDES
        else c
        for c in text
    )


def tolerate_any_text() -> None:
    """Escape what the output's encoding lacks, rather than fail after the work is done."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


@contextmanager
def progress(total: int) -> Iterator[Callable[[str, int], None]]:
    """A bar for each stage on standard error, if that is a terminal."""
    errors = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal) as bars:
        stages: dict[str, TaskID] = {"replay": bars.add_task("replay", total=total)}

        def advance(stage: str, count: int) -> None:
            if stage not in stages:
                stages[stage] = bars.add_task(stage, total=total)
            bars.advance(stages[stage], count)

        yield advance
