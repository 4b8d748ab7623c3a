"""Reading the arguments that need more than a type."""

import fnmatch
import os
import tomllib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from sigmamem_jax._base import folders
from sigmamem_jax.errors import InputError, excerpt


def feedback(text: str) -> Any:
    """A fraction as a number. Anything else is left for the library to accept or refuse."""
    try:
        return float(text)
    except ValueError:
        return text


def names(texts: Sequence[str], whole: Collection[str] = ()) -> list[str]:
    """From texts with commas. One that is in `whole` is a name, commas and all."""
    parts = (part for text in texts for part in ([text] if text in whole else text.split(",")))
    return [part if part in whole else part.strip() for part in parts if part.strip()]


def lineages(groups: Sequence[str], peers: Sequence[str]) -> dict[str, str]:
    """Peer → lineage, from `NAME=PEERS` with names or patterns, as in `llama=llama-*,vicuna`."""
    found: dict[str, str] = {}
    for lineage, members in pairs("--lineage", groups).items():
        for pattern in names([members], peers):
            matched = [pattern] if pattern in peers else fnmatch.filter(peers, pattern)
            if not matched:
                raise InputError(
                    f"--lineage: no peer matches {excerpt(pattern)}. "
                    f"The peers are {excerpt(list(peers), 400)}."
                )
            for peer in matched:
                if found.setdefault(peer, lineage) != lineage:
                    raise InputError(f"--lineage: {excerpt(peer)} is in two lineages. Join them.")
    return found


def settings(texts: Sequence[str]) -> dict[str, Any]:
    return {name: value(text) for name, text in pairs("--set", texts).items()}


def value(text: str) -> Any:
    """As TOML would read it, or else as text."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        if text.isidentifier():
            return text
        raise InputError(
            f"{excerpt(text)} is no value. Write one as 0.5, 1000 or [1, 2]."
        ) from None


def limit(what: str, text: str) -> float | None:
    """A number, or None for `none`."""
    try:
        return None if text == "none" else float(text)
    except ValueError:
        raise InputError(f"{what} is {excerpt(text)}. Give a number, or none.") from None


def pairs(what: str, texts: Sequence[str], names: Collection[str] = ()) -> dict[str, str]:
    """From `NAME=VALUE`, cut after the longest of `names`, or else at the first equals sign."""
    found: dict[str, str] = {}
    for text in texts:
        signs = [i for i, sign in enumerate(text) if sign == "="]
        if not signs:
            raise InputError(f"{what} is {excerpt(text)}. Write the name, then =, then the value.")
        cut = max((i for i in signs if text[:i] in names), default=signs[0])
        if found.setdefault(text[:cut], text[cut + 1 :]) != text[cut + 1 :]:
            raise InputError(f"{what} is given twice for {excerpt(text[:cut])}. Keep one.")
    return found


def plain_pairs(what: str, texts: Sequence[str]) -> dict[str, str]:
    """For values with no equals sign, so that a name such as `t=0` may have one."""
    return pairs(what, texts, {text.rpartition("=")[0] for text in texts})


def numbers(what: str, texts: Sequence[str]) -> dict[str, float]:
    given = plain_pairs(what, texts)
    try:
        return {name: float(value) for name, value in given.items()}
    except ValueError as error:
        raise InputError(f"{what}: {error}. Write a number, as in small=0.002.") from None


def vectors(path: Path, events: int) -> Any:
    import numpy as np

    try:
        array = np.lib.format.open_memmap(path, mode="r")  # which never unpickles
    except OSError as error:
        raise InputError(f"{path}: cannot read it ({error.strerror}). Check the path.") from None
    except ValueError as error:
        raise InputError(
            f"{path}: this is no .npy file of numbers ({error}). Write it with numpy.save."
        ) from None
    if array.ndim != 2 or len(array) != events:
        raise InputError(
            f"{path}: the array has shape {array.shape}, and there are {events:,} events. "
            "Give one row an event, in the same order."
        )
    return array


def check_outputs(outputs: Sequence[Path | None], inputs: Sequence[Path | None]) -> None:
    """Refuse now, not after the work, to write over another file of the run or into nowhere."""
    taken = [path for path in inputs if path]
    for path in map(folders.local, filter(None, outputs)):
        if any(_same_file(path, other) for other in taken):
            raise InputError(f"{path}: this command also uses that file. Write to another path.")
        writable = os.access(path if path.exists() else path.parent, os.W_OK)
        if path.is_dir() or not path.parent.is_dir() or not writable:
            raise InputError(
                f"{path}: cannot write a file there. Name one in a folder that exists."
            )
        taken.append(path)


def _same_file(first: Path, second: Path) -> bool:
    if second.is_dir():  # of which every file but a report is read
        read = first.exists() and first.suffix != ".html"
        return read and first.resolve().is_relative_to(second.resolve())
    if first.exists() and second.exists():
        return first.samefile(second)
    return first.resolve() == second.resolve()
