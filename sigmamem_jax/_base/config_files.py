"""Settings from a TOML file, into a dataclass that checks them."""

import os
import tomllib
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

from sigmamem_jax._base.decoding import encoding_of
from sigmamem_jax.errors import InputError, excerpt

MAX_BYTES = 1 << 20

Settings = TypeVar("Settings")


def read(kind: type[Settings], path: str | os.PathLike[str]) -> Settings:
    """What the file leaves out keeps its default."""
    found = _table(Path(path))
    try:
        require_known(found, [field.name for field in fields(kind)])  # type: ignore[arg-type]
        return kind(**found)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def require_known(given: Iterable[str], names: list[str]) -> None:
    unknown = [name for name in given if name not in names]
    if unknown:
        raise InputError(
            f"there is no setting {excerpt(unknown[0])}. Choose from {', '.join(names)}."
        )


def _table(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ValueError(f"it is over {MAX_BYTES:,} bytes")
        return tomllib.loads(content.decode(encoding_of(content)))
    except OSError as error:
        raise InputError(f"{path}: cannot read it ({error.strerror}). Check the path.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path}: this is no TOML config ({error}). Write name = value on each line, with text "
            "in quotes."
        ) from None
