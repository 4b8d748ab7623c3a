"""What was understood of the input: its formats, the columns used, and anything left out."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

_LISTED = 6


class Part(NamedTuple):
    """Files that were read in the same way."""

    format: str
    files: tuple[str, ...]
    columns: dict[str, str]  # from a role to what filled it


class Origin(NamedTuple):
    """What was understood of a stream's logs, and what was left out.

    Attributes:
        notes: sentences on anything that was assumed or left out.
        doubts: guesses that could change a verdict, each with the flags that settle it. While
            there is one, every verdict is "unknown".
    """

    parts: tuple[Part, ...] = ()
    notes: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()

    def summary(self) -> dict[str, Any]:
        """As plain data."""
        parts = [part._asdict() | {"files": list(part.files)} for part in self.parts]
        return {"parts": parts, "notes": list(self.notes), "doubts": list(self.doubts)}

    def sentences(self) -> list[str]:
        """As the commands print it."""
        lines = [line for doubt in self.doubts for line in doubt.split("\n")]
        for part in self.parts:
            used = "; ".join(f"{role}: {column}" for role, column in part.columns.items())
            lines.append(f"Read {listed(part.files)} as {part.format}{f' ({used})' * bool(used)}.")
        return lines + list(self.notes)


class Notes:
    """Gathers an `Origin`, saying once what holds for many files."""

    def __init__(self) -> None:
        self._parts: dict[tuple[str, tuple[tuple[str, str], ...]], dict[str, None]] = defaultdict(
            dict
        )
        self._about: dict[str, dict[str, None]] = defaultdict(dict)

    def read(self, name: str, format: str, columns: Mapping[str, str]) -> None:
        self._parts[format, tuple(columns.items())][name] = None

    def add(self, sentence: str, *subjects: str) -> None:
        """The subjects of all calls with this sentence are listed after it."""
        self._about[sentence].update(dict.fromkeys(subjects))

    def origin(self) -> Origin:
        parts = (Part(kind, tuple(names), dict(c)) for (kind, c), names in self._parts.items())
        notes = (f"{text}: {listed(of)}." if of else text for text, of in self._about.items())
        return Origin(tuple(parts), tuple(notes))


def listed(names: Iterable[str]) -> str:
    shown = [name if len(name) <= 200 else name[:199] + "…" for name in names]
    more = f" and {len(shown) - _LISTED:,} more" * (len(shown) > _LISTED)
    return ", ".join(shown[:_LISTED]) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
