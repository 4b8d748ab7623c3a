"""A rule or a world that is named on the command line as `module:name`."""

import importlib
import inspect
import re
import sys
from typing import Any

from sigmamem_jax._base.texts import listed
from sigmamem_jax.errors import InputError, excerpt

_REFERENCE = re.compile(r"(\w[\w.]+?|\w)(?:\.py)?:(\w+)")


def rules(text: str) -> Any:
    """From a list with commas, in which each may be `NAME=RULE`."""
    if not {":", "="} & set(text):
        return text
    found = {}
    for item in listed(text):
        name, _, given = item.rpartition("=")
        name = name or given.rpartition(":")[2]
        if name in found:
            raise InputError(f"--rules has {excerpt(name)} twice. Name one, as in other={given}.")
        found[name] = load(given) if ":" in given else given
    return found


def rule(reference: str | None) -> Any:
    """Return the rule that `--rule` names, if it was given."""
    return None if reference is None else load(reference)


def is_reference(text: str) -> bool:
    return bool(_REFERENCE.fullmatch(text))


def load(reference: str) -> Any:
    """The object, or if it is a class or a function, what it returns when given nothing."""
    parts = _REFERENCE.fullmatch(reference)
    if not parts:
        raise InputError(
            f"{excerpt(reference)} names no object. Write module:name, as in my_rules:Mine for "
            "my_rules.py in this folder."
        )
    sys.path.append("")  # last, so that a file here cannot stand in for a library
    importlib.invalidate_caches()
    try:
        module = importlib.import_module(parts[1])
    except ModuleNotFoundError as error:
        raise InputError(
            f"{reference}: there is no module {error.name}. Run this in the folder of "
            f"{error.name}.py, or install it."
        ) from None
    if not hasattr(module, parts[2]):
        raise InputError(f"{reference}: {module.__file__} has no {parts[2]}. Check the name.")
    found = getattr(module, parts[2])
    if not callable(found):
        return found
    try:
        inspect.signature(found).bind()
    except TypeError as error:
        raise InputError(
            f"{reference} needs arguments ({error}). Make one in the module, and name that."
        ) from None
    return found()
