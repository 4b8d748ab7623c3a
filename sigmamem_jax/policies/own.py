"""A user's rule, made to behave like a built-in one."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from sigmamem_jax._base import captured
from sigmamem_jax._base.captured import Captured
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.kernels.precision import contract
from sigmamem_jax.policies.directions import Change, Tasks, padded
from sigmamem_jax.policies.rule import (
    INVALID,
    MAX_RANK,
    PERIOD,
    BasisMaps,
    Batch,
    Decided,
    Decisions,
    Delegating,
    Kind,
    Rule,
    ignores_overrides,
)

_USUAL_RANK = 16


def outputs(rule: Rule, peers: int) -> dict[str, Kind]:
    """The names and kinds of its decisions, found by tracing it. A malformed result is refused."""
    if ignores_overrides(rule):
        raise InputError(
            f"{type(rule).__name__} overrides choose or update, but the rule that it builds on "
            "takes whole batches and calls neither. Override step, as help(Wrapper) shows."
        )
    shapes = jax.eval_shape(lambda batch: _exercise(rule, batch)[1], _shapes(rule, peers))
    declared = {name: "vote" for name in shapes if name.endswith(("vote", "majority"))}
    usual = "vote" if rule.kind == "vote" else "route"
    return {name: (declared | rule.outputs).get(name, usual) for name in shapes}  # type: ignore[misc]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Own(Delegating):
    """It names the decisions, and marks a choice that is not allowed as `INVALID`."""

    floats: dict[str, Any]  # the fields that a sweep sets
    code: Captured = field(metadata={"static": True})
    wanted: tuple[tuple[str, Kind], ...] = field(metadata={"static": True})

    @classmethod
    def of(
        cls, rule: Rule, peers: int, wanted: Mapping[str, Kind], floats: Mapping[str, Any]
    ) -> "Own":
        code = captured.capture(rule, floats, _exercise, _shapes(rule, peers))
        flags = rule.may_be_sparse, rule.one_at_a_time, rule.periodic, getattr(rule, "rank", None)
        return cls(dict(floats), replace(code, digest=f"{code.digest} {flags}"), (*wanted.items(),))

    @property
    def rule(self) -> Any:
        return _with_arrays(captured.changed(self.code.value, self.floats))

    @property
    def outputs(self) -> dict[str, Kind]:
        return dict(self.wanted)

    @property
    def may_be_sparse(self) -> bool:  # type: ignore[override]
        return bool(self.code.value.may_be_sparse)

    def init(self, peers: int) -> Any:
        return _init(self.rule, peers)

    def step(self, state: Any, batch: Batch) -> tuple[Any, Decided]:
        state, decided = _step(self.rule, state, batch)
        return state, {name: _allowed(decided[name], kind, batch) for name, kind in self.wanted}

    def basis_maps(self, change: Change) -> BasisMaps:
        return self.rule.basis_maps(Change(*(padded(x, MAX_RANK, np.ndim(x)) for x in change)))  # type: ignore[no-any-return]


class AlignedState(NamedTuple):
    inner: Any
    rotation: Float[Array, "components components"]  # from the present basis to the rule's


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Aligned(Rule):
    """For a rule that cannot carry its state into a new basis: the basis is turned to meet it.

    A refit can flip and swap components. The orthogonal map that best undoes that (Procrustes) is
    applied to the coordinates, apart to those that the rule reads and to the rest.
    """

    rule: Own
    components: int = field(metadata={"static": True})

    @property
    def outputs(self) -> dict[str, Kind]:
        return self.rule.outputs

    @property
    def one_at_a_time(self) -> bool:  # type: ignore[override]
        return bool(self.rule.one_at_a_time)

    def init(self, peers: int) -> AlignedState:
        return AlignedState(self.rule.init(peers), jnp.eye(self.components))

    def step(self, state: AlignedState, batch: Batch) -> tuple[AlignedState, Decided]:
        coordinates = contract("ab,tb->ta", state.rotation, batch.tasks.coordinates)
        variances = contract("ab,tb->ta", state.rotation**2, batch.tasks.variances)
        tasks = Tasks(coordinates, variances, batch.tasks.familiarity)
        inner, decided = self.rule.step(state.inner, batch._replace(tasks=tasks))
        return state._replace(inner=inner), decided

    def refresh(self, state: AlignedState) -> AlignedState:
        return state._replace(inner=self.rule.refresh(state.inner))

    def rebase(self, state: AlignedState, change: Change) -> AlignedState:
        rank = getattr(self.rule.code.value, "rank", _USUAL_RANK)
        rank, moved = rank if isinstance(rank, int) else _USUAL_RANK, jnp.asarray(change.rotation)
        blocks = (part for part in (moved[:rank, :rank], moved[rank:, rank:]) if part.size)
        nearest = (contract("ab,bc->ac", u, v) for u, _, v in map(jnp.linalg.svd, blocks))
        undone = contract("ab,cb->ac", state.rotation, jax.scipy.linalg.block_diag(*nearest))
        return state._replace(rotation=undone)


def _with_arrays(rule: Rule) -> Any:
    """The numbers in a rule that is a registered pytree become arrays, as they would under jit."""
    return jax.tree.map(lambda x: jnp.asarray(x) if isinstance(x, Real | np.ndarray) else x, rule)


def _init(rule: Rule, peers: int) -> Any:
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), rule.init(peers))


def _step(rule: Rule, state: Any, batch: Batch) -> tuple[Any, Decided]:
    name, events = type(rule).__name__, len(batch.clock)
    coordinates, variances, familiarity = batch.tasks
    tasks = Tasks(padded(coordinates, MAX_RANK), padded(variances, MAX_RANK), familiarity)
    result = rule.step(state, batch._replace(tasks=tasks, speakers=None, labelled=None))
    if not isinstance(result, tuple) or isinstance(result, Decisions) or len(result) != 2:
        raise InputError(f"{name}.step returned no pair. Return the state and Decisions(peer).")
    state, decided = result
    if not isinstance(decided, Mapping):
        if rule.kind not in get_args(Kind):
            raise InputError(f"the kind of {name} is {excerpt(rule.kind)}. Give route or vote.")
        decided = {rule.kind: decided}
    for made in decided.values() or [None]:
        if not isinstance(made, Decisions):
            raise InputError(f"{name}.step returned no Decisions. Return Decisions(peer).")
        peer = None if made.peer is None else jnp.asarray(made.peer)
        if peer is None or peer.shape != (events,) or not jnp.issubdtype(peer.dtype, jnp.integer):
            found = peer if peer is None else f"{peer.dtype}{list(peer.shape)}"
            raise InputError(
                f"{name} chose {found} on {events} events. From choose, return a score for each "
                "peer or one peer's index. From step, return an index for each event."
            )
        if made.confidence is not None and jnp.shape(made.confidence) != (events,):
            raise InputError(f"{name} gave a confidence of the wrong shape. Give one an event.")
    return state, dict(decided)


def _exercise(rule: Rule, batch: Batch) -> tuple[Any, Decided]:
    """All of its code that a run can reach."""
    rule = _with_arrays(rule)
    start = _init(rule, batch.present.shape[1])
    state, decided = _step(rule, start, batch)
    state = rule.decay_idle(rule.refresh(state), batch.chance[0])
    captured.require_same_types(type(rule).__name__, start, state)
    return state, decided


def _shapes(rule: Rule, peers: int) -> Batch:
    def of(dtype: type, *shape: int) -> Any:
        return jax.ShapeDtypeStruct((1 if rule.one_at_a_time else PERIOD, *shape), dtype)  # type: ignore[no-untyped-call]

    tasks, real, whole = of(np.float32, MAX_RANK), of(np.float32, peers), of(np.int32, peers)
    rest = of(np.bool_, peers), real, real, whole, whole, of(np.float32)
    return Batch(of(np.int32), Tasks(tasks, tasks), *rest)


def _allowed(made: Decisions, kind: Kind, batch: Batch) -> Decisions:
    """A vote's peer becomes the one that speaks for its answer."""
    peer, (events, peers) = jnp.asarray(made.peer, jnp.int32), batch.present.shape
    place = jnp.arange(events), peer.clip(0, peers - 1)
    there = batch.groups >= 0 if kind == "vote" else batch.present
    chosen = batch.groups[place] if kind == "vote" else peer
    chosen = jnp.where((peer == place[1]) & there[place], chosen, INVALID)
    chosen = jnp.where((peer == -1) | ~there.any(axis=1), -1, chosen)
    confidence = None if made.confidence is None else jnp.where(chosen >= 0, made.confidence, 0)
    return made._replace(peer=chosen, confidence=confidence, terms=None)
