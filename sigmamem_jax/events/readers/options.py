"""What the user says about an input, where its content cannot tell."""

import fnmatch
import io
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any

from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.events.origin import Notes

EVENT_ROLES = ("id", "task", "domain", "gold", "time")
REPLY_ROLES = ("correct", "answer", "response", "cost", "propensity", "seconds", "judge_score")
ROLES = (*EVENT_ROLES, "peer", *REPLY_ROLES)

Source = str | os.PathLike[str] | Any
Choice = dict[str, Any]  # arguments of `read_events`


class UnrecognisedError(InputError):
    """This is no log at all. In a folder or a workbook it is left out, and elsewhere an error."""


@dataclass(frozen=True)
class Reading:
    """The keyword arguments of `read_events`, and what has been noticed so far."""

    columns: Mapping[str, str] = field(default_factory=dict)
    peer_columns: Sequence[str] = ()
    ignore: Sequence[str] = ()
    keep: Sequence[str] = ()
    scale: tuple[float, float] | None = None
    cells: str | None = None
    blank: str | None = None
    rows: str | None = None
    metric: str | None = None
    part: str | None = None
    peer_from: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    labels: Mapping[str, float | None] = field(default_factory=dict)
    notes: Notes = field(default_factory=Notes, init=False)
    doubts: dict[str, tuple[Choice, ...]] = field(default_factory=dict, init=False)
    metrics: dict[str, bool] = field(default_factory=dict, init=False)  # whether it was asked for

    def __post_init__(self) -> None:
        for name, value, options in [
            *(("a column's role", role, ROLES) for role in self.columns),
            ("cells", self.cells, ("labels", "answers")),
            ("blank", self.blank, ("ungraded", "wrong", "right")),
            ("rows", self.rows, ("tasks", "peers")),
            ("peer_from", self.peer_from, ("file", "folder")),
        ]:
            if value is not None and value not in options:
                raise InputError(f"{name} is {excerpt(value)}. Choose from {', '.join(options)}.")
        for word, label in self.labels.items():
            if not (label is None or (isinstance(label, Real) and 0 <= label <= 1)):
                raise InputError(
                    f"the label for {excerpt(word)} is {excerpt(label)}. Give a number from 0 to "
                    "1, or nothing for an answer that was not graded."
                )
        scale = self.scale
        if scale and not (len(scale) == 2 and 0 < abs(scale[1] - scale[0]) < math.inf):
            raise InputError(f"the scale is {excerpt(scale)}. Give the worst score and the best.")
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise InputError(f"the delimiter is {excerpt(self.delimiter)}. Give one sign, or tab.")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except LookupError:
            raise InputError(
                f"no encoding is named {excerpt(self.encoding)}. Try cp1251."
            ) from None

    @cached_property
    def _words(self) -> dict[str, str]:
        # A percentage is the one number that no scale applies to.
        return {
            str(word).strip().casefold(): "ungraded" if label is None else f"{100 * label:g}%"
            for word, label in self.labels.items()
        }

    def translated(self, cell: str) -> str:
        """Return the label that the user has given this word, or else the cell."""
        return self._words.get(cell.strip().casefold(), cell) if self.labels else cell

    def doubt(self, question: str, taken: Choice, *others: Choice) -> None:
        """A guess that could change the verdict, with the flags for it and for the others."""
        self.doubts.setdefault(question, (taken, *others))


def matching(names: Iterable[str], *patterns: str) -> dict[str, None]:
    """For each pattern, that very name, or else those that match it in any case."""
    names = list(names)
    found = dict[str, None]()
    for pattern in patterns:
        folded = pattern.strip().casefold()
        alike = (
            n for n in names if folded == n.casefold() or fnmatch.fnmatchcase(n.casefold(), folded)
        )
        found |= dict.fromkeys([pattern] if pattern in names else alike)
    return found
