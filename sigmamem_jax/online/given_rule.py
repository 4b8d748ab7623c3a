"""A rule that was given to a live memory: what it can support, and how a store records it.

A `Default` is stored whole, as its numbers. Of any other rule a store has the name, the
numbers and the state, and never the code, so that rule has to be given again to open it.
"""

import warnings
from dataclasses import asdict, fields, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sigmamem_jax._base import captured, checks
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.online.own_engine import OwnEngine
from sigmamem_jax.policies import checking, programs, tally
from sigmamem_jax.policies.default.exploring import Explorer
from sigmamem_jax.policies.default.forecast import Forecaster
from sigmamem_jax.policies.default.posterior import Ridges
from sigmamem_jax.policies.default.rule import Default
from sigmamem_jax.policies.default.voting import Voter
from sigmamem_jax.policies.rule import Rule
from sigmamem_jax.policies.wrapper import unwrapped
from sigmamem_jax.storage import keys
from sigmamem_jax.storage.arrays import Arrays

Record = dict[str, Any]

_PARTS = {part.__name__: part for part in (Forecaster, Explorer)}
_OF_DEFAULT_ALONE = ("budget", "give_up", "baseline", "new_peer_share", "trials")


def checked(rule: Rule | None) -> Rule | None:
    """Return the rule without any wrapper that changes nothing."""
    if rule is None:
        return None
    checking.require_rule(rule, "the rule")
    rule = unwrapped(rule)
    default = as_default(rule)
    if default is None:
        return rule
    others = [field.name for field in fields(default) if field.name not in ("forecaster", "voter")]
    if any(getattr(default, name) is not getattr(Default, name) for name in others):
        raise InputError(
            "a live memory takes only the forecaster and the voter of a Default. Give a budget, a "
            "baseline, lineages or new_peer_share to SigmaMem itself."
        )
    for name in ("task_decays", "recent_decays"):
        for decay in getattr(default.forecaster, name):
            checks.number(f"in a live memory, one of {name}", decay, tally.FASTEST_LAZY_DECAY, 1)
    return default


def as_default(rule: Rule | None) -> Default | None:
    """Return the rule if it is the default one with other numbers, which can do all that does."""
    return rule if isinstance(rule, Default) and programs.is_builtin(rule) else None


def as_own(rule: Rule | None) -> Rule | None:
    return None if as_default(rule) else rule


def with_parts_of(given: Default, usual: Default) -> Default:
    """Put the given forecaster and voter in the rule that the memory's settings make."""
    forecaster = given.forecaster
    if isinstance(forecaster, Forecaster):
        forecaster = replace(forecaster, watches=True)  # This changes none of its decisions.
    return replace(usual, forecaster=forecaster, voter=given.voter or usual.voter)


def require_supported(rule: Rule | None, settings: Any, has_lineages: bool) -> None:
    """Refuse the settings that only the default rule reads."""
    if as_own(rule) is None:
        return
    given = [name for name in _OF_DEFAULT_ALONE if getattr(settings, name) is not None]
    for name in given + ["lineages"] * has_lineages:
        raise InputError(
            f"{name} is for the default rule, and this memory runs {type(rule).__name__}. Leave "
            f"{name} out, or give a Default."
        )


def require_kind(own: OwnEngine | None, call: str) -> None:
    """Refuse a route, a vote or a cascade that the user's rule does not make."""
    if own and own.kind != call:
        raise InputError(
            f"this memory runs {own.name}, which makes a {own.kind} and no {call}. Call "
            f"{own.kind}, or keep another memory for that."
        )


def record_of(rule: Rule | None) -> Record | None:
    if rule is None:
        return None
    record: Record = {"name": _name_of(rule)}
    default = as_default(rule)
    if default:
        plain = jax.tree.map(lambda number: np.asarray(number).tolist(), default)
        record["part"] = type(plain.forecaster).__name__
        record["forecaster"] = asdict(plain.forecaster)
        record["voter"] = plain.voter and asdict(plain.voter)
    else:
        record["numbers"] = captured.settings_of(rule)
    return record


def for_store(
    record: Record | None, given: Rule | None, usual: Default, holder: str
) -> Rule | None:
    """Return the rule to open a store with. `usual` is the default that its settings make."""
    given = checked(given)
    if record and "forecaster" not in record:
        return _own_for_store(record, given, holder)
    stored = record and _default_of(record)
    if given is None:
        return stored or None
    default = as_default(given)
    old = with_parts_of(stored, usual) if stored else usual
    if default is None or _meaning(with_parts_of(default, usual)) != _meaning(old):
        raise InputError(
            f"{holder} has the state of the default rule with {old.forecaster}, which does not fit "
            f"{excerpt(given, 200)}. Leave the rule out, or make a new memory and learn from a log."
        )
    return default


def arrays_of(own: OwnEngine | None) -> Arrays:
    if own is None:
        return {}
    leaves = map(np.array, jax.tree.leaves(_without_prng_keys(own.state)))
    return dict(zip(_keys(own.state), leaves, strict=True))


def restore(own: OwnEngine, stored: Arrays, holder: str) -> None:
    """Give the engine its stored state, or refuse one of other names, shapes or types."""
    wanted = arrays_of(own)
    found = {name: array for name, array in stored.items() if name.split(".")[0] == "rule"}
    found |= {name: array for name, array in wanted.items() if not array.size}  # never stored
    for name in sorted({*wanted, *found}):
        if _described(found.get(name)) != _described(wanted.get(name)):
            raise InputError(
                f"{holder} has a state that does not fit {own.name}: {name} is "
                f"{_described(found.get(name))} there, and {_described(wanted.get(name))} in the "
                "rule. Give the rule that it was made with, or make a new memory."
            )
    fresh, structure = jax.tree.flatten(own.state)
    leaves = [_like(leaf, found[name]) for leaf, name in zip(fresh, wanted, strict=True)]
    own.state = jax.tree.unflatten(structure, leaves)


def _own_for_store(record: Record, given: Rule | None, holder: str) -> Rule:
    name = record["name"]
    numbers = record.get("numbers", {})
    if given is None or as_default(given):
        raise InputError(
            f"{holder} runs the rule {excerpt(name, 200)}{_listed(numbers)}, and a store holds no "
            "code. Give that rule: rule= in Python, or --rule module:name to a command."
        )
    changed = {
        field: number
        for field, number in captured.settings_of(given).items()
        if numbers.get(field, number) != number
    }
    # A class has another module's name when its file is run as a script.
    if _name_of(given).partition(":")[2] != name.partition(":")[2]:
        warnings.warn(
            f"{holder} was made with the rule {excerpt(name, 200)}, and is given "
            f"{_name_of(given)}, which takes over its state if that fits.",
            stacklevel=1,
        )
    elif changed:
        before = {field: numbers[field] for field in changed}
        warnings.warn(
            f"{holder} ran its rule{_listed(before)}, and will now run it{_listed(changed)}. If "
            "you did not mean that, give the rule that it was made with.",
            stacklevel=1,
        )
    return given


def _listed(numbers: dict[str, str]) -> str:
    """An array is known by its digest."""
    listed = ", ".join(f"{field}={number}" for field, number in numbers.items())
    return f" with {excerpt(listed, 200)}" if numbers else ""


def _name_of(rule: Rule) -> str:
    return f"{type(rule).__module__}:{type(rule).__qualname__}"


def _default_of(record: Record) -> Default:
    stored = record["forecaster"]
    given: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in stored.items()}
    if "ridges" in given:
        given["ridges"] = Ridges(*given["ridges"])
    return Default(_PARTS[record["part"]](**given), record["voter"] and Voter(**record["voter"]))


def _meaning(rule: Default) -> tuple[Any, ...]:
    """List what gives a default rule's stored numbers their shapes and their meaning."""
    part = rule.forecaster
    return jax.tree.structure(rule), *np.array([part.anchor, part.whitening], np.float32)


def _keys(state: Any) -> list[str]:
    return keys.of_leaves(state, "rule") if jax.tree.leaves(state) else []


def _is_prng_key(leaf: Any) -> bool:
    return bool(jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key))


def _without_prng_keys(state: Any) -> Any:
    return jax.tree.map(lambda x: jax.random.key_data(x) if _is_prng_key(x) else x, state)


def _like(fresh: Any, stored: np.ndarray) -> Any:
    if _is_prng_key(fresh):
        return jax.random.wrap_key_data(jnp.array(stored), impl=jax.random.key_impl(fresh))
    return jnp.array(stored)


def _described(array: np.ndarray | None) -> str:
    return "missing" if array is None else f"{array.dtype}{list(array.shape)}"
