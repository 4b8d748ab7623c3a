"""What the user says about an input, where its content cannot tell."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.events.origin import Notes

EVENT_ROLES = ("id", "task", "domain", "gold", "time")
REPLY_ROLES = ("correct", "answer", "response", "cost")
ROLES = (*EVENT_ROLES, "peer", *REPLY_ROLES)

Source = str | os.PathLike[str] | Any


class UnrecognisedError(InputError):
    """This is no log at all. In a folder or a workbook it is left out, and elsewhere an error."""


@dataclass(frozen=True)
class Reading:
    """The keyword arguments of `read_events`, and the notes taken so far."""

    columns: Mapping[str, str] = field(default_factory=dict)
    peers: Sequence[str] = ()
    ignore: Sequence[str] = ()
    scale: tuple[float, float] | None = None
    cells: str | None = None
    metric: str | None = None
    part: str | None = None
    peer_from: str | None = None
    notes: Notes = field(default_factory=Notes)

    def __post_init__(self) -> None:
        for role in self.columns:
            _one_of("a column's role", role, ROLES)
        _one_of("cells", self.cells, ("labels", "answers"))
        _one_of("peer_from", self.peer_from, ("file", "folder"))
        if self.scale and not (
            len(self.scale) == 2 and 0 < abs(self.scale[1] - self.scale[0]) < math.inf
        ):
            raise InputError(
                f"the scale is {excerpt(self.scale)}. Give the worst score and the best, such as "
                "0 and 10."
            )


def _one_of(name: str, value: str | None, options: Sequence[str]) -> None:
    if value is not None and value not in options:
        raise InputError(f"{name} is {excerpt(value)}. Choose from {', '.join(options)}.")
