"""A user's rule or world, split into data and code, for a compiled program.

The data is its floats and arrays, which the program takes as arguments. The code is all the rest,
which is compiled in, and is known by a digest of what it computes. So a new number compiles
nothing, and an edit never reuses a program.
"""

import copy
import hashlib
import re
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from numbers import Real
from typing import Any
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import jaxtyping
import numpy as np

from sigmamem_jax.errors import InputError

Scalar = jaxtyping.Real[jaxtyping.ArrayLike, ""]  # a number, which may be traced
Data = dict[str, Any]  # by names such as `forecaster.task_decays.0`

_FLOATS = float, "float", Scalar  # the annotations under which a whole number is a float
_LONGEST_SEQUENCE = 64  # A longer tuple of numbers is a table, and is compiled in.
# For each class, the fields on which its Python code has been found to branch.
_COMPILED_IN: WeakKeyDictionary[type, set[str]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Captured:
    """Two are equal if they compute the same."""

    digest: str
    value: Any = field(compare=False)


def split(value: Any, use: Callable[..., Any], *arguments: Any) -> tuple[Captured, Data]:
    """Capture `use(value, *arguments)`, with every field traced that can be."""
    known = _COMPILED_IN.setdefault(type(value), set())
    data = {
        name: one for name, one in data_of(value).items() if name not in known or is_traced(one)
    }
    try:
        return capture(value, data, use, *arguments), data
    except Exception:
        # The user's code may raise anything at a tracer. A fault of its own is raised again here.
        kept = {name: one for name, one in data.items() if is_traced(one)}
        code = capture(value, kept, use, *arguments)
    for name in [name for name in data if name not in kept]:
        try:
            code = capture(value, kept | {name: data[name]}, use, *arguments)
            kept[name] = data[name]
        except Exception:
            known.add(name)
    return code, kept


def capture(
    value: Any, data: Mapping[str, Any], use: Callable[..., Any], *arguments: Any
) -> Captured:
    """The digest is of all that `use(value, *arguments)` computes, with these fields traced."""
    traced = jax.make_jaxpr(lambda data, *rest: use(changed(value, data), *rest))
    program = traced(jax.tree.map(_as_array, dict(data)), *arguments)
    digest = hashlib.sha256(re.sub("0x[0-9a-f]+", "", f"{sorted(data)}{program}").encode())
    for constant in _constants(program):
        digest.update(_bytes_of(constant))
    return Captured(digest.hexdigest()[:16], without_tracers(value, data))


def without_tracers(value: Any, data: Mapping[str, Any]) -> Any:
    """Blank the fields that hold tracers, which must not outlive their trace in JAX's cache."""
    blanks = {name: None for name, one in data.items() if is_traced(one)}
    return changed(value, blanks, checked=False)


def data_of(value: Any) -> Data:
    """Return the floats and the arrays in a dataclass, by the names that `changed` takes."""
    found = {}
    for name, one, kind in _fields(value):
        leaves = jax.tree.leaves(one)
        if kind is float:
            found[name] = np.float32(one)
        elif leaves and all(isinstance(x, float | np.ndarray | jax.Array) for x in leaves):
            found[name] = jax.tree.map(_as_array, one)
    return found


def numbers(value: Any) -> dict[str, type]:
    """Return the type of each single number in a dataclass, by the names that `changed` takes."""
    return {name: kind for name, _, kind in _fields(value) if kind}


def settings_of(value: Any) -> dict[str, str]:
    """Describe a dataclass's numbers and arrays, in text that no upgrade changes."""
    found = {}
    for name, one in data_of(value).items():
        content = b"".join(map(_bytes_of, jax.tree.leaves(one)))
        found[name] = hashlib.sha256(content).hexdigest()[:16]
    return found | {name: str(one) for name, one, kind in _fields(value) if kind}


def changed(value: Any, settings: Mapping[str, Any], checked: bool = True) -> Any:
    """Return a dataclass with these fields replaced. A name with dots reaches inside a field."""
    own = {name: new for name, new in settings.items() if "." not in name}
    inner: dict[str, dict[str, Any]] = defaultdict(dict)
    for name, new in settings.items():
        head, _, rest = name.partition(".")
        if rest:
            inner[head][rest] = new
    children = {name: child for name, child, _ in _children(value)}
    own |= {head: changed(children[head], rest, checked) for head, rest in inner.items()}
    if not own:
        return value
    if not is_dataclass(value):
        items = (children | own).values()
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if checked:
        return replace(value, **own)  # type: ignore[type-var]
    twin = copy.copy(value)
    for name, new in own.items():
        object.__setattr__(twin, name, new)
    return twin


def is_traced(value: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


def as_float32(numbers: Any) -> Any:
    """Make a number or a table float32, on the host unless it is traced."""
    return (
        jnp.asarray(numbers, np.float32) if is_traced(numbers) else np.asarray(numbers, np.float32)
    )


def require_same_types(what: str, before: Any, after: Any) -> None:
    """A scan would refuse it too, but in words about its own carry."""

    def described(state: Any) -> str:
        return str(jax.tree.map(lambda x: f"{jax.typeof(x).dtype}{list(np.shape(x))}", state))

    if described(before) != described(after):
        raise InputError(
            f"{what} turned a state of {described(before)[:300]} into one of "
            f"{described(after)[:300]}. Keep the shapes and types that init gives."
        )


def _children(value: Any) -> list[tuple[str, Any, Any]]:
    """Return the name, value and annotation of each part of a dataclass or a short sequence."""
    if is_dataclass(value) and not isinstance(value, type):
        return [(f.name, getattr(value, f.name), f.type) for f in fields(value) if f.init]
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return [(name, getattr(value, name), None) for name in value._fields]
    if type(value) in (tuple, list) and len(value) <= _LONGEST_SEQUENCE:
        return [(str(place), item, None) for place, item in enumerate(value)]
    return []


def _fields(value: Any, prefix: str = "") -> Iterator[tuple[str, Any, type | None]]:
    """Yield each innermost field with its dotted name, and if it is a number, int or float."""
    for name, child, annotation in _children(value):
        if _children(child):
            yield from _fields(child, f"{prefix}{name}.")
        elif isinstance(child, Real) and not isinstance(child, bool):
            is_float = isinstance(child, float | np.floating) or annotation in _FLOATS
            yield prefix + name, child, float if is_float else int
        elif type(child) not in (tuple, list):
            yield prefix + name, child, None


def _as_array(leaf: Any) -> Any:
    """Floats become float32 of one kind, so that all of them find the same compiled program."""
    if isinstance(leaf, float):
        return np.float32(leaf)
    is_wide = getattr(leaf, "dtype", None) == np.float64
    return leaf.astype(np.float32) if is_wide or getattr(leaf, "weak_type", False) else leaf


def _bytes_of(constant: Any) -> bytes:
    if is_traced(constant):  # Code that closes over a tracer is like no other.
        return secrets.token_bytes()
    is_key = jnp.issubdtype(jax.typeof(constant).dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(constant) if is_key else constant).tobytes()


def _constants(part: Any) -> Iterator[Any]:
    """Yield the arrays that a jaxpr closes over, which its text leaves out."""
    yield from getattr(part, "consts", ())
    for equation in getattr(part, "eqns", ()):
        yield from (given.val for given in equation.invars if hasattr(given, "val"))
        for inner in jax.tree.leaves(equation.params):
            yield from _constants(inner)
