"""A user's rule, made to behave like a built-in one."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from sigmamem_jax._base import captured
from sigmamem_jax._base.captured import Captured, Data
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
    Kind,
    Rule,
    Step,
    resolved,
)
from sigmamem_jax.policies.wrapper import Delegating, ignores_overrides

_USUAL_RANK = 16


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Own(Delegating):
    """A pytree of the rule's floats and arrays.

    It names the rule's decisions, and marks a choice that is not allowed as `INVALID`.
    """

    data: Data
    code: Captured = field(metadata={"static": True})
    wanted: tuple[tuple[str, Kind], ...] = field(metadata={"static": True})
    default_step: Step | None = field(default=None, metadata={"static": True})  # from `around`

    @classmethod
    def of(cls, rule: Rule, peers: int) -> "Own":
        """Trace the rule on a pool of this size. A malformed result is refused."""
        if ignores_overrides(rule):
            raise InputError(
                f"{type(rule).__name__} overrides choose or update, but the rule that it builds on "
                "takes whole batches and calls neither. Override step, as help(Wrapper) shows."
            )
        kinds: dict[str, Kind] = {}

        def exercise(rule: Rule, batch: Batch) -> tuple[Any, Decided]:
            state, decided = _exercise(rule, batch)
            kinds.update({name: _kind_of(rule, name) for name in decided})
            return state, decided

        code, data = captured.split(rule, exercise, _shapes(peers))
        code = replace(code, digest=f"{code.digest} {_flags(rule)}")
        return cls(data, code, (*kinds.items(),))

    def only(self, names: Collection[str]) -> "Own":
        """Return the rule with these of its decisions alone."""
        return replace(self, wanted=tuple(pair for pair in self.wanted if pair[0] in names))

    def like(self, rule: Rule) -> "Own":
        """Return the same code, with the data of a rule that differs from it only in data."""
        data = captured.data_of(rule)
        return replace(self, data={name: data[name] for name in self.data})

    @property
    def rule(self) -> Any:
        rule = _with_arrays(captured.changed(self.code.value, self.data))
        return rule if self.default_step is None else rule.around(self.default_step)

    @property
    def outputs(self) -> dict[str, Kind]:
        return dict(self.wanted)

    @property
    def may_be_sparse(self) -> bool:  # type: ignore[override]
        return bool(self.code.value.may_be_sparse)

    def around(self, step: Step) -> Rule | None:
        return self.code.value.around(step) and replace(self, default_step=step)

    def init(self, peers: int) -> Any:
        return _init(self.rule, peers)

    def step(self, state: Any, batch: Batch) -> tuple[Any, Decided]:
        state, decided = _step(self.rule, state, batch)
        return state, {name: _allowed(decided[name], kind, batch) for name, kind in self.wanted}

    def basis_maps(self, change: Change) -> BasisMaps:
        return self.rule.basis_maps(Change(*(padded(x, MAX_RANK, np.ndim(x)) for x in change)))  # type: ignore[no-any-return]


def identity(rule: Rule, peers: int, swept: Data) -> str:
    """Digest the rule's code and all its data but the swept fields. Checkpoints store this."""

    def exercise(rule: Rule, batch: Batch) -> tuple[Any, Decided]:
        state, decided = _exercise(rule, batch)
        return state, {name: made._replace(scores=None) for name, made in decided.items()}

    return f"{captured.capture(rule, swept, exercise, _shapes(peers)).digest} {_flags(rule)}"


class AlignedState(NamedTuple):
    inner: Any
    rotation: Float[Array, "components components"]  # from the present basis to the rule's


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Aligned(Rule):
    """For a rule that cannot carry its state into a new basis: the basis is turned to meet it.

    A refit can flip and swap components. The orthogonal map that best undoes that (Procrustes) is
    found for the coordinates that the rule reads, and separately for the rest.
    """

    rule: Own
    components: int = field(metadata={"static": True})

    @property
    def outputs(self) -> dict[str, Kind]:
        return self.rule.outputs

    def around(self, step: Step) -> Rule | None:
        inner = self.rule.around(step)
        return inner and replace(self, rule=inner)  # type: ignore[arg-type]

    def init(self, peers: int) -> AlignedState:
        return AlignedState(self.rule.init(peers), jnp.eye(self.components, dtype=jnp.float32))

    def step(self, state: AlignedState, batch: Batch) -> tuple[AlignedState, Decided]:
        coordinates = contract("ab,tb->ta", state.rotation, batch.tasks.coordinates)
        variances = contract("ab,tb->ta", state.rotation**2, batch.tasks.variances)
        tasks = Tasks(coordinates, variances, batch.tasks.familiarity)
        inner, decided = self.rule.step(state.inner, batch._replace(tasks=tasks))
        return state._replace(inner=inner), decided

    def refresh(self, state: AlignedState) -> AlignedState:
        return state._replace(inner=self.rule.refresh(state.inner))

    def rebase(self, state: AlignedState, change: Change) -> AlignedState:
        rank = getattr(self.rule.code.value, "rank", None)
        rank = rank if isinstance(rank, int) else _USUAL_RANK
        moved = jnp.asarray(change.rotation)
        blocks = (part for part in (moved[:rank, :rank], moved[rank:, rank:]) if part.size)
        nearest = (contract("ab,bc->ac", u, v) for u, _, v in map(jnp.linalg.svd, blocks))
        undone = contract("ab,cb->ac", state.rotation, jax.scipy.linalg.block_diag(*nearest))
        return state._replace(rotation=undone)


def aligned(rule: Rule, components: int) -> Rule:
    """Return the rule in a form that a refit of the basis does not upset."""
    return Aligned(rule, components) if isinstance(rule, Own) and not rule.follows_basis else rule


def _flags(rule: Rule) -> tuple[Any, ...]:
    """List what steers a driver without showing in a trace. Stored digests have the second."""
    return rule.may_be_sparse, False, rule.periodic, getattr(rule, "rank", None)


def _kind_of(rule: Rule, output: str) -> Kind:
    is_vote = rule.kind == "vote" or output.endswith(("vote", "majority"))
    return rule.outputs.get(output, "vote" if is_vote else "route")


def _with_arrays(rule: Rule) -> Any:
    """The numbers in a rule that is a registered pytree become arrays, as they would under jit."""
    return jax.tree.map(lambda x: jnp.asarray(x) if isinstance(x, Real | np.ndarray) else x, rule)


def _init(rule: Rule, peers: int) -> Any:
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), rule.init(peers))


def _step(rule: Rule, state: Any, batch: Batch) -> tuple[Any, Decided]:
    name = type(rule).__name__
    coordinates, variances, familiarity = batch.tasks
    tasks = Tasks(padded(coordinates, MAX_RANK), padded(variances, MAX_RANK), familiarity)
    batch = batch._replace(tasks=tasks, speakers=None)
    result = rule.step(state, batch)
    if not isinstance(result, tuple) or isinstance(result, Decisions) or len(result) != 2:
        raise InputError(f"{name}.step returned no pair. Return the state and Decisions(peer).")
    state, decided = result
    if not isinstance(decided, Mapping):
        if rule.kind not in get_args(Kind):
            raise InputError(f"the kind of {name} is {excerpt(rule.kind)}. Give route or vote.")
        decided = {rule.kind: decided}
    if not decided or not all(isinstance(made, Decisions) for made in decided.values()):
        raise InputError(f"{name}.step returned no Decisions. Return Decisions(peer).")
    decided = {key: resolved(made, _kind_of(rule, key), batch) for key, made in decided.items()}
    for made in decided.values():
        _require_shapes(name, made, len(batch.clock))
    return state, decided


def _require_shapes(name: str, made: Decisions, events: int) -> None:
    peer = None if made.peer is None else jnp.asarray(made.peer)
    if peer is None or peer.shape != (events,) or not jnp.issubdtype(peer.dtype, jnp.integer):
        found = peer if peer is None else f"{peer.dtype}{list(peer.shape)}"
        raise InputError(
            f"{name} chose {found} on {events} events. For each event, give a score for each "
            "peer or one peer's index."
        )
    if made.confidence is not None and jnp.shape(made.confidence) != (events,):
        raise InputError(f"{name} gave a confidence of the wrong shape. Give one an event.")


def _exercise(rule: Rule, batch: Batch) -> tuple[Any, Decided]:
    """Call all of the rule's code that a run can reach."""
    rule = _with_arrays(rule)
    start = _init(rule, batch.present.shape[1])
    state, decided = _step(rule, start, batch)
    state = rule.decay_idle(rule.refresh(state), batch.chance[0])
    captured.require_same_types(type(rule).__name__, start, state)
    return state, decided


def _shapes(peers: int) -> Batch:
    def rows(dtype: type, *shape: int) -> Any:
        return jax.ShapeDtypeStruct((PERIOD, *shape), dtype)  # type: ignore[no-untyped-call]

    return Batch(
        clock=rows(np.int32),
        tasks=Tasks(rows(np.float32, MAX_RANK), rows(np.float32, MAX_RANK)),
        present=rows(np.bool_, peers),
        labels=rows(np.float32, peers),
        costs=rows(np.float32, peers),
        groups=rows(np.int32, peers),
        kinds=rows(np.int32, peers),
        chance=rows(np.float32),
    )


def _allowed(made: Decisions, kind: Kind, batch: Batch) -> Decisions:
    """Mark the choices that are not allowed. A vote's peer becomes the one that speaks for it."""
    events, peers = batch.present.shape
    peer = jnp.asarray(made.peer, jnp.int32)
    column = peer.clip(0, peers - 1)
    rows = jnp.arange(events)
    eligible = batch.groups >= 0 if kind == "vote" else batch.present
    chosen = batch.groups[rows, column] if kind == "vote" else peer
    chosen = jnp.where((peer == column) & eligible[rows, column], chosen, INVALID)
    chosen = jnp.where((peer == -1) | ~eligible.any(axis=1), -1, chosen)
    confidence = None if made.confidence is None else jnp.where(chosen >= 0, made.confidence, 0)
    return made._replace(peer=chosen, confidence=confidence, terms=None)
