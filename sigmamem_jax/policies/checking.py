"""Tests that every rule has to pass. They change one thing in made-up events, and compare."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sigmamem_jax._base import checks
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.kernels.precision import in_32_bits
from sigmamem_jax.policies.directions import Tasks
from sigmamem_jax.policies.own import Own
from sigmamem_jax.policies.peer_axes import PeerAxes
from sigmamem_jax.policies.rule import INVALID, PERIOD, Batch, Decided, Rule

_PEERS = 8
_COMPONENTS = 32
_CHECKED = (0, 1, 64)  # periods; the last comes after any usual warm-up
_NEAR_TIES = 2  # decisions that rounding alone may change

_doubts: dict[str, str] = {}  # by the digest of a rule's code


@in_32_bits
def check_rule(rule: Rule, *, peers: int = _PEERS, seed: int = 0) -> None:
    """Raise an `InputError` that names every fault found in a rule.

    The faults are: a decision that depends on its own labels or costs, or on a later event; a route
    that depends on the answers; a result that depends on how events are batched; a choice of a peer
    that is absent or does not exist; a confidence outside 0 to 1; and a false claim of
    `may_be_sparse`. It tests 96 of about 2,000 made-up events, and is no proof.

    Args:
        rule: any `Rule`.
        peers: the size of the made-up pool, at least 2.
        seed: draws the events.

    Example:
        check_rule(Beta(decay=0.99))
    """
    require_rule(rule, "the rule")
    checks.count("peers", peers, low=2)
    checks.count("seed", seed, low=0)
    found = [*dict.fromkeys(_faults(Own.of(rule, peers), peers, seed, choices=True))]
    if found:
        raise InputError(f"{type(rule).__name__} fails its checks. {' '.join(found)}")


def require_rule(rule: object, what: str) -> None:
    if isinstance(rule, type) and issubclass(rule, Rule):
        raise InputError(f"{what} is the class {rule.__name__}. Give {rule.__name__}().")
    if not isinstance(rule, Rule):
        raise InputError(f"{what} is {excerpt(rule)}. Give an object of a subclass of Rule.")


def doubt(rule: Own, peers: int) -> str:
    """Say why this rule's figures cannot be trusted, or nothing. A run counts bad choices itself.

    These faults lie in the code, so a rule that differs only in its data is not checked again.
    """
    if rule.code.digest not in _doubts:
        size = min(max(peers, 2), _PEERS)
        try:
            small = rule if size == peers else Own.of(rule.rule, size)
        except Exception:  # It has been traced for `peers`, so it fits that size alone.
            small = rule
            size = peers
        _doubts[rule.code.digest] = " ".join(dict.fromkeys(_faults(small, size, 0, choices=False)))
    return _doubts[rule.code.digest]


def _faults(rule: Own, peers: int, seed: int, choices: bool) -> Iterator[str]:
    rng = np.random.default_rng(seed)
    state = rule.init(peers)
    changed_by_batching = 0
    routes = [name for name, kind in rule.outputs.items() if kind == "route"]
    for period in range(_CHECKED[-1] + 1):
        batch, other = (_events(rng, peers, period) for _ in range(2))
        after, decided = _run(rule, state, batch)
        if period not in _CHECKED:
            state = after
            continue
        for t in range(PERIOD):
            changed = functools.partial(_changes, rule, state, batch, decided, t)
            if changed(batch._replace(labels=1 - batch.labels, costs=2 - batch.costs), t):
                yield "A decision depends on its own labels or costs: decide first, then learn."
            if changed(other, slice(t + 1, None)):
                yield "A decision depends on a later event of its batch: read earlier rows only."
            if set(routes) & changed(batch.unanswered(), t):
                yield 'A route depends on answers that it has not asked for: set kind = "vote".'
        if choices and any(INVALID in np.asarray(made.peer) for made in decided.values()):
            yield (
                "It has a score of NaN, or chooses a peer that is absent, gave no answer to a vote "
                "or does not exist: choose among event.present, and learn where event.graded."
            )
        stated = [made.confidence for made in decided.values() if made.confidence is not None]
        if choices and not np.all(np.abs(np.array(stated) - 0.5) <= 0.5):
            yield "Its confidence is no probability: give a number from 0 to 1."
        singly, one_by_one = _run(rule, state, batch, singly=True)
        changed_by_batching += max(np.sum(decided[n].peer != one_by_one[n].peer) for n in decided)
        if changed_by_batching > _NEAR_TIES or not _close(after, singly):
            yield (
                "Its result depends on how events are batched: learn after each row, and put work "
                "that is done now and then in refresh."
            )
        if choices and rule.may_be_sparse and not _idles_as_declared(rule, state, batch):
            yield "It sets may_be_sparse, but decay_idle is not what happens to an absent peer."
        state = after


def _changes(
    rule: Own, state: Any, batch: Batch, decided: Decided, t: int, source: Batch, rows: int | slice
) -> set[str]:
    """Name the decisions up to event t that change when these rows are taken from `source`."""

    def mixed(old: Any, new: Any) -> Any:
        array = np.array(old)
        array[rows] = np.asarray(new)[rows]
        return array

    _, found = _run(rule, state, jax.tree.map(mixed, batch, source))
    so_far = jax.tree.map(lambda x: np.asarray(x)[: t + 1], (decided, found))
    return {name for name in decided if not _close(so_far[0][name][:2], so_far[1][name][:2])}


def _idles_as_declared(rule: Own, state: Any, batch: Batch) -> bool:
    gone = np.arange(batch.present.shape[1]) == batch.present.shape[1] - 1
    labels = np.where(gone, np.nan, batch.labels)
    groups = np.where(gone | (batch.groups == gone.argmax()), -1, batch.groups)
    without: Any = {"present": batch.present & ~gone, "labels": labels, "groups": groups}
    states = (
        _run(rule, state, batch._replace(**without))[0],
        rule.decay_idle(state, jnp.float32(PERIOD)),
    )
    return _close(*([row[-1] for row in PeerAxes(rule.init).rows(one)] for one in states))


@functools.partial(jax.jit, static_argnames="singly")
def _run(rule: Own, state: Any, batch: Batch, singly: bool = False) -> tuple[Any, Decided]:
    if singly:
        state, decided = jax.lax.scan(rule.step, state, jax.tree.map(lambda x: x[:, None], batch))
        return rule.refresh(state), jax.tree.map(lambda x: x[:, 0], decided)
    state, decided = rule.step(state, batch)
    return rule.refresh(state), decided


def _close(first: Any, second: Any) -> bool:
    def close(a: Any, b: Any) -> bool:
        if jnp.issubdtype(a.dtype, jax.dtypes.prng_key):
            return bool((a == b).all())
        a = np.asarray(a, float)
        b = np.asarray(b, float)
        scale = np.abs(a).max(initial=1e-3, where=np.isfinite(a))
        return np.allclose(a, b, 0, 1e-3 * min(scale, 100), equal_nan=True)

    return bool(jax.tree.all(jax.tree.map(close, first, second)))


def _events(rng: np.random.Generator, peers: int, period: int) -> Batch:
    shape = PERIOD, peers
    present = rng.random(shape) < 0.8
    present[np.arange(PERIOD), rng.integers(peers, size=PERIOD)] = True
    right = rng.random(shape) < np.linspace(0.4, 0.6, peers)
    answers = np.where(present, np.where(right, 0, rng.integers(1, 3, shape)), -1)
    firsts = np.stack([(answers == answer).argmax(axis=1) for answer in range(3)], axis=1)
    arrays: Any = (
        PERIOD * period + np.arange(PERIOD),
        Tasks(rng.normal(size=(PERIOD, _COMPONENTS)), np.ones((PERIOD, _COMPONENTS))),  # type: ignore[arg-type]
        present,
        np.where(present & (rng.random(shape) < 0.9), right, np.nan),
        np.where(present, 2 * rng.random(shape), np.nan),
        np.where(present, np.take_along_axis(firsts, answers, axis=1), -1),
        answers.clip(0),
        rng.random(PERIOD),
    )
    return jax.tree.map(lambda x: x.astype(jax.dtypes.canonicalize_dtype(x.dtype)), Batch(*arrays))  # type: ignore[no-any-return]
