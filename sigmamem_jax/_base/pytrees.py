"""Small tools for pytrees: settings objects as pytrees, and trees with a leading axis of rows."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

Tree = TypeVar("Tree")
Class = TypeVar("Class", bound=type)


def register(*static: str) -> Callable[[Class], Class]:
    """Make a frozen dataclass a pytree, in which all fields but those named are data.

    Unlike `jax.tree_util.register_dataclass`, this rebuilds an object without its checks. A
    gradient has the form of a rule, and need not be a valid one.
    """

    def registered(kind: Class) -> Class:
        data = [field.name for field in fields(kind) if field.name not in static]

        def flatten(value: Any) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
            children = [(jax.tree_util.GetAttrKey(name), getattr(value, name)) for name in data]
            return children, tuple(getattr(value, name) for name in static)

        def unflatten(fixed: tuple[Any, ...], children: Any) -> Any:
            value: Any = object.__new__(kind)
            vars(value).update(zip([*static, *data], [*fixed, *children], strict=True))
            return value

        jax.tree_util.register_pytree_with_keys(kind, flatten, unflatten)
        return kind

    return registered


def rows(tree: Tree, index: Any) -> Tree:
    """Index the leading axis of every leaf. An index of None adds such an axis."""
    return jax.tree.map(lambda leaf: leaf[index], tree)  # type: ignore[no-any-return]


def joined(*trees: Tree) -> Tree:
    """Concatenate the trees along the leading axis of every leaf."""
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *trees)  # type: ignore[no-any-return]


def select(condition: Bool[Array, ""], if_true: Tree, if_false: Tree) -> Tree:
    """`jnp.where` on every leaf. A leaf that both trees share is passed on untouched."""

    def chosen(first: Array, second: Array) -> Array:
        return first if first is second else jnp.where(condition, first, second)

    return jax.tree.map(chosen, if_true, if_false)  # type: ignore[no-any-return]


def scan_groups(
    size: int,
    step: Callable[[Tree, Any], tuple[Tree, Any]],
    state: Tree,
    inputs: Any,
    unroll: int = 1,
) -> tuple[Tree, Any]:
    """`jax.lax.scan`, where each step takes `size` rows of the inputs and gives as many."""
    groups = jax.tree.map(lambda x: x.reshape(len(x) // size, size, *x.shape[1:]), inputs)
    state, outputs = jax.lax.scan(step, state, groups, unroll=unroll)
    return state, jax.tree.map(lambda x: x.reshape(len(x) * x.shape[1], *x.shape[2:]), outputs)


def recomputed(step: Callable[..., Any]) -> Callable[..., Any]:
    """Have a backward pass compute this step of a scan again, and not keep what is within it."""
    return jax.checkpoint(step, prevent_cse=False)
