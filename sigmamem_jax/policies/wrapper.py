"""Rules that are made of another rule."""

import copy
from dataclasses import dataclass
from typing import Any

from jaxtyping import Array, Float

from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.policies.directions import Change
from sigmamem_jax.policies.rule import BasisMaps, Batch, Rule, Step

_BEHAVIOUR = ("init", "choose", "update", "step", "refresh", "decay_idle")


def _of_inner(name: str) -> Any:
    return property(lambda self: getattr(self.rule, name))


class Delegating(Rule):
    """It does as `self.rule` does, and keeps that rule's state."""

    rule: Any
    kind = _of_inner("kind")
    outputs = _of_inner("outputs")
    follows_basis = _of_inner("follows_basis")

    @property
    def periodic(self) -> bool:
        return self.rule.periodic or type(self).refresh is not Delegating.refresh

    def init(self, peers: int) -> Any:
        return self.rule.init(peers)

    def step(self, state: Any, batch: Batch) -> Any:
        return self.rule.step(state, batch)

    def refresh(self, state: Any) -> Any:
        return self.rule.refresh(state)

    def decay_idle(self, state: Any, events: Float[Array, ""]) -> Any:
        return self.rule.decay_idle(state, events)

    def memory(self, state: Any) -> Any:
        return self.rule.memory(state)

    def basis_maps(self, change: Change) -> Any:
        return self.rule.basis_maps(change)

    def apply_basis_maps(self, state: Any, maps: BasisMaps) -> Any:
        return self.rule.apply_basis_maps(state, maps)


@dataclass(frozen=True)
class Wrapper(Delegating):
    """A rule that is another one, state and all, except for what you override.

    It takes late labels and changes of basis as that rule does. One that overrides a method may
    come to depend on a peer's index, so it sets `may_be_sparse` itself if that still holds.

    Args:
        rule: the one that it wraps.

    Example:
        class Forgetful(Wrapper):  # learns from every other event only
            def step(self, state, batch):
                labels = jnp.where(batch.clock[:, None] % 2, jnp.nan, batch.labels)
                return self.rule.step(state, batch._replace(labels=labels))
    """

    rule: Rule

    def __post_init__(self) -> None:
        if not isinstance(self.rule, Rule):
            raise InputError(
                f"{type(self).__name__} wraps {excerpt(self.rule)}. Give a Rule, such as Default() "
                "or Beta()."
            )

    @property
    def may_be_sparse(self) -> bool:  # type: ignore[override]
        return not _overrides(self, _BEHAVIOUR) and self.rule.may_be_sparse

    def around(self, step: Step) -> Rule | None:
        inner = self.rule.around(step)
        if inner is None:
            return None
        twin = copy.copy(self)
        object.__setattr__(twin, "rule", inner)
        return twin

    def choose(self, state: Any, event: Batch) -> Any:
        return self.rule.choose(state, event)

    def update(self, state: Any, event: Batch) -> Any:
        return self.rule.update(state, event)

    def step(self, state: Any, batch: Batch) -> Any:
        return Rule.step(self, state, batch) if by_events(self.rule) else super().step(state, batch)


def unwrapped(rule: Rule) -> Rule:
    """Strip the wrappers that change nothing, so that the rule within runs at its own speed."""
    while isinstance(rule, Wrapper) and not _overrides(
        rule, (*_BEHAVIOUR, "kind", "may_be_sparse")
    ):
        rule = rule.rule
    return rule


def _overrides(wrapper: Wrapper, members: tuple[str, ...]) -> bool:
    return any(getattr(type(wrapper), name) is not getattr(Wrapper, name) for name in members)


def by_events(rule: Rule) -> bool:
    """Whether its `step` is made of its `choose` and `update`."""
    step = type(rule).step
    return step is Rule.step or (step is Wrapper.step and by_events(rule.rule))  # type: ignore[attr-defined]


def ignores_overrides(rule: Rule) -> bool:
    """Whether it has a `choose` or an `update` of its own that an inherited `step` never calls."""
    for kind in type(rule).__mro__:
        if "step" in vars(kind):
            return False
        if {"choose", "update"} & set(vars(kind)):
            return not by_events(rule) and type(rule).step.__module__.startswith("sigmamem_jax.")
    return False
