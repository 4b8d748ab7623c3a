"""A user's rule or world as a static argument of a compiled program, known by what it computes."""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any

import jax
import numpy as np

from sigmamem_jax.errors import InputError


@dataclass(frozen=True)
class Captured:
    """Two are equal if they compute the same, so an edit reuses no program and no checkpoint."""

    digest: str
    value: Any = field(compare=False)


def capture(
    value: Any, floats: Mapping[str, Any], use: Callable[..., Any], *arguments: Any
) -> Captured:
    """The digest is of all that `use(value, *arguments)` computes, with these fields traced."""
    traced = jax.make_jaxpr(lambda floats, *rest: use(changed(value, floats), *rest))
    program = traced(jax.tree.map(np.float32, dict(floats)), *arguments)
    digest = hashlib.sha256(re.sub("0x[0-9a-f]+", "", f"{sorted(floats)}{program}").encode())
    for constant in _constants(program):
        is_key = jax.numpy.issubdtype(jax.typeof(constant).dtype, jax.dtypes.prng_key)
        digest.update(np.asarray(jax.random.key_data(constant) if is_key else constant).tobytes())
    return Captured(digest.hexdigest()[:16], value)


def changed(value: Any, settings: Mapping[str, Any]) -> Any:
    """A dataclass with these fields replaced. A name such as `forecaster.anchor` reaches inside."""
    own = {name: new for name, new in settings.items() if "." not in name}
    for name, new in settings.items():
        head, _, rest = name.partition(".")
        if rest:
            own[head] = changed(own.get(head, getattr(value, head)), {rest: new})
    return replace(value, **own) if own else value


def require_same_types(what: str, before: Any, after: Any) -> None:
    """A scan would refuse it too, but in words about its own carry."""

    def described(state: Any) -> str:
        return str(jax.tree.map(lambda x: f"{jax.typeof(x).dtype}{list(np.shape(x))}", state))

    if described(before) != described(after):
        raise InputError(
            f"{what} turned a state of {described(before)[:300]} into one of "
            f"{described(after)[:300]}. Keep the shapes and types that init gives."
        )


def numbers(value: Any, prefix: str = "") -> dict[str, type]:
    """The fields of a dataclass that hold a number, by the names that `changed` takes."""
    found: dict[str, type] = {}
    for one in fields(value) if is_dataclass(value) else ():
        inner = getattr(value, one.name)
        if one.init and isinstance(inner, int | float) and not isinstance(inner, bool):
            is_float = isinstance(inner, float) or one.type in (float, "float")
            found[prefix + one.name] = float if is_float else int
        elif one.init:
            found |= numbers(inner, f"{prefix}{one.name}.")
    return found


def _constants(part: Any) -> Iterator[Any]:
    """The arrays that a jaxpr closes over, which its text leaves out."""
    yield from getattr(part, "consts", ())
    for equation in getattr(part, "eqns", ()):
        yield from (given.val for given in equation.invars if hasattr(given, "val"))
        for inner in jax.tree.leaves(equation.params):
            yield from _constants(inner)
