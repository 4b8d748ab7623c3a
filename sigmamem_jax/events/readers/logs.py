"""What the readers of other tools' logs share."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.events.gather import Gatherer
from sigmamem_jax.events.readers import cells
from sigmamem_jax.events.readers.layout import SHORT_ANSWER
from sigmamem_jax.events.readers.options import Reading


class Log(NamedTuple):
    """A file of a known format. `fill` gathers it, and returns what served in each role."""

    name: str
    format: str
    fill: Callable[[Gatherer], dict[str, str]]


@contextmanager
def placed(place: str, tool: str) -> Iterator[None]:
    """Any fault in one record names its place."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    except (KeyError, TypeError, AttributeError, IndexError, ValueError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:100]
        raise InputError(
            f"{place}: this is not as {tool} writes it ({cause}). Export the log again."
        ) from None


def chosen(kind: str, options: list[str], wanted: str | None, reading: Reading) -> str:
    """The metric that the user wants, or else the first."""
    if wanted and wanted not in options:
        raise InputError(
            f"there is no {kind} {excerpt(wanted)}. Choose from {excerpt(options, 300)}."
        )
    if not wanted and len(options) > 1:
        reading.notes.add(f"Other {kind}s were left out, and --metric chooses one", *options[1:])
    return wanted or options[0]


def label(value: Any, reading: Reading) -> float:
    return cells.label(cells.text(value), reading.scale)


def short(value: Any) -> str | None:
    """As an answer, if it is short enough for two peers to share."""
    text = cells.text(value).strip()
    return text if 0 < len(text) <= SHORT_ANSWER else None


def within(record: Any, *path: str) -> Any:
    """None if any step is missing."""
    for key in path:
        record = record.get(key) if isinstance(record, Mapping) else None
    return record
