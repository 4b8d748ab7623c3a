"""Two readings of one log, side by side, each with the flag that chooses it."""

import glob
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from sigmamem_jax.errors import InputError
from sigmamem_jax.events.origin import counted, listed
from sigmamem_jax.events.stream import Stream

Choice = Mapping[str, Any]  # arguments of `read_events`

_MOST_TRIED = 4  # doubts whose other readings are tried, at a pass over the log each


def side_by_side(
    doubts: Mapping[str, Sequence[Choice]], taken: Stream, read: Callable[[Choice], Stream]
) -> tuple[str, ...]:
    """Each doubt as text. It is dropped if its other readings all fail, or give the same labels."""
    found = []
    for n, (question, (first, *others)) in enumerate(doubts.items()):
        lines = []
        for choice in others:
            with suppress(InputError):
                if n >= _MOST_TRIED:
                    lines.append(f"  {flags(choice)}")
                elif not _alike(other := read(choice), taken):
                    lines.append(f"  {flags(choice)} gives {_described(other)}.")
        if lines or not others:
            taken_line = f"  {flags(first)}, as it was read here, gives {_described(taken)}."
            found.append("\n".join([f"In doubt: {question}", taken_line, *lines]))
    return tuple(found)


def merged(given: Mapping[str, Any], choice: Choice) -> dict[str, Any]:
    """The choice, with its names added to those that were given."""
    return {
        name: [*given[name], *value]
        if isinstance(value, list)
        else given[name] | value
        if isinstance(value, dict)
        else value
        for name, value in choice.items()
    }


def flags(choice: Choice) -> str:
    """Return the choice as it is typed on a command line."""
    given = []
    for name, value in choice.items():
        if name == "columns":
            given += [("column", f"{role}={column}") for role, column in value.items()]
        elif name == "labels":
            given += [(name, f"{word}={label:g}") for word, label in value.items()]
        elif name == "scale":
            given.append((name, "{:g}:{:g}".format(*value)))
        elif isinstance(value, list):
            # A comma would part a name, so a pattern stands for it.
            names = (glob.escape(one).replace(",", "?") if "," in one else one for one in value)
            given.append((name.replace("_", "-"), ",".join(names)))
        else:
            given.append((name, value))
    return " ".join(
        f"--{name}{'=' if text.startswith('-') else ' '}{shlex.quote(text)}" for name, text in given
    )


def _described(stream: Stream) -> str:
    peer, label, size = *stream.entries[:2], len(stream.peers)
    sums, counts = (np.bincount(peer, of, size) for of in (np.nan_to_num(label), ~np.isnan(label)))
    means = sums / np.maximum(counts, 1)
    best = (f"{stream.peers[p]} {means[p]:.0%}" for p in np.argsort(-means, kind="stable"))
    return f"{counted(len(stream), 'event')}, with {listed(best)}"


def _alike(first: Stream, second: Stream) -> bool:
    labels = first.entries.label, second.entries.label
    return first.peers == second.peers and np.array_equal(*labels, equal_nan=True)
