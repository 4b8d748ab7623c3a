"""Beliefs, usage and a budget together: what to serve, and what to check next."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from sigmamem_jax.revalidation import beliefs, budget, drift, index
from sigmamem_jax.revalidation.beliefs import Beliefs
from sigmamem_jax.revalidation.budget import Budget
from sigmamem_jax.revalidation.index import Plan, Terms

GUESS = 0.002  # flips a step, until checks say otherwise
_MEMORY = 0.999  # of usage and of receipts
_PRIOR_USES, _PRIOR_STEPS = 0.5, 20.0


class Traffic(NamedTuple):
    """Decayed counts. Usage counts demand, whether or not the item was served."""

    steps: Float[Array, " items"]
    uses: Float[Array, " items"]
    receipts: Float[Array, " items"]
    atom_uses: Float[Array, " atoms"]  # a step


class State(NamedTuple):
    beliefs: Beliefs
    traffic: Traffic
    budget: Budget
    diagnosed: Bool[Array, " items"]  # found stale in a way that lets a repair begin
    guess: Float[Array, ""]


class Errand(NamedTuple):
    """The errand of top index, with the terms behind it. Do it only if it is `due`."""

    item: Int[Array, ""]
    grade: Int[Array, ""]
    cost: Float[Array, ""]
    funded: Bool[Array, ""]  # its index clears the wage
    due: Bool[Array, ""]  # and the window has room for it
    priority: Float[Array, ""]  # its index
    wage: Float[Array, ""]


class Outlook(NamedTuple):
    stale: Float[Array, " items"]
    usage: Float[Array, " items"]  # a step
    horizon: Float[Array, " items"]  # the steps for which a check's result should hold
    unaided: Float[Array, " items"]  # the share of those before a free receipt is due
    urgency: Float[Array, " items"]


def init(
    links: Int[ArrayLike, "slots items"],
    atoms: int,
    cap: Float[ArrayLike, ""] = math.inf,
    guess: Float[ArrayLike, ""] = GUESS,
) -> State:
    """Item i rests on the atoms `links[:, i]`, padded with −1. `cap` is actions in 100 steps."""
    links, guess = jnp.asarray(links, jnp.int32), jnp.asarray(guess, jnp.float32)
    items = links.shape[1]
    traffic = Traffic(*(jnp.zeros(size, jnp.float32) for size in (items, items, items, atoms)))
    first = beliefs.init(links, atoms, guess)
    return State(first, traffic, budget.init(cap), jnp.zeros(items, bool), guess)


@jax.jit
def tick(
    state: State,
    used: Int[ArrayLike, " uses"],
    reward: Float[ArrayLike, ""] = math.nan,
    wanting: Bool[ArrayLike, ""] = False,
) -> State:
    """End a step that needed these items (−1 for none) and earned this, if it was a task.

    `wanting` says that an errand was funded and not due, which raises the wage.
    """
    old, used = state.traffic, jnp.asarray(used)
    atoms = jax.vmap(beliefs.atoms_of, (None, 0))(state.beliefs, used).ravel()
    worn = jnp.zeros_like(old.atom_uses).at[atoms].add(1, mode="drop")
    traffic = Traffic(
        _MEMORY * old.steps + 1,
        (_MEMORY * old.uses).at[used].add(jnp.where(used >= 0, 1.0, 0.0)),
        _MEMORY * old.receipts,
        _MEMORY * old.atom_uses + (1 - _MEMORY) * worn,
    )
    held = state.beliefs
    held = held._replace(rates=drift.refit(held.rates, held.record, state.guess))
    return state._replace(
        beliefs=beliefs.advance(held, worn),
        traffic=traffic,
        budget=budget.tick(state.budget, reward, wanting),
    )


@jax.jit
def observe(
    state: State,
    item: Int[ArrayLike, ""],
    stale: Bool[ArrayLike, ""],
    accuracy: Float[ArrayLike, ""] = 1.0,
    *,
    free: Bool[ArrayLike, ""] = False,
    diagnoses: Bool[ArrayLike, ""] = True,
    changed: Bool[ArrayLike, " slots"] | None = None,
) -> State:
    """A sign of the item's state, right with this chance. An accuracy of ½ changes nothing.

    `free` marks a receipt. An exact sign `diagnoses` if a repair can follow with no retest.
    `changed` marks which of the item's atoms flipped, if that is known.
    """
    item, stale, accuracy = (
        jnp.asarray(item),
        jnp.asarray(stale),
        jnp.asarray(accuracy, jnp.float32),
    )
    changed = jnp.zeros(len(state.beliefs.links), bool) if changed is None else jnp.asarray(changed)
    was = state.diagnosed[item]
    receipts = state.traffic.receipts.at[item].add(jnp.where(free, 1.0, 0.0))
    return state._replace(
        beliefs=beliefs.observe(state.beliefs, item, stale, accuracy, changed),
        traffic=state.traffic._replace(receipts=receipts),
        diagnosed=state.diagnosed.at[item].set(
            jnp.where(accuracy >= 1, stale & (was | diagnoses), was)
        ),
    )


@jax.jit
def repair(state: State, item: Int[ArrayLike, ""]) -> State:
    """A new version of the item, valid as of now."""
    renewed = beliefs.renew(state.beliefs, jnp.asarray(item))
    return state._replace(beliefs=renewed, diagnosed=state.diagnosed.at[item].set(False))


@jax.jit
def pay(state: State, cost: Float[ArrayLike, ""]) -> State:
    return state._replace(budget=budget.pay(state.budget, cost))


@jax.jit
def staleness(state: State) -> Float[Array, " items"]:
    return beliefs.of_items(state.beliefs)


@jax.jit
def in_service(state: State, terms: Terms) -> Bool[Array, " items"]:
    """The rest are abeyant: not served, but still observed."""
    return staleness(state) <= index.peak(terms.loss, terms.gain)  # type: ignore[no-any-return]


@jax.jit
def next_errand(
    state: State,
    terms: Terms,
    steps_left: Float[ArrayLike, ""] = math.inf,
    eligible: Bool[ArrayLike, " items"] | None = None,
) -> Errand:
    """It changes nothing. After doing the errand, `pay` for it and `observe` or `repair`."""
    seen = outlook(state, steps_left)
    indices = index.index_of(plans(seen, state.diagnosed, terms))
    bids = (indices - budget.going_rate(state.budget)) * seen.urgency
    if eligible is not None:
        bids = jnp.where(eligible, bids, -jnp.inf)
    errand = errand_for(state, terms, _first_top(bids), steps_left)
    open_to = True if eligible is None else jnp.asarray(eligible)[errand.item]
    return errand._replace(funded=errand.funded & open_to, due=errand.due & open_to)


@jax.jit
def explained(
    state: State, terms: Terms, item: Int[Array, ""], steps_left: Float[ArrayLike, ""]
) -> Float[Array, " 5"]:
    """The item's belief, usage, horizon and index, and the wage."""
    seen, errand = (
        outlook(state, steps_left, item[None]),
        errand_for(state, terms, item, steps_left),
    )
    return jnp.stack([seen.stale[0], seen.usage[0], seen.horizon[0], errand.priority, errand.wage])


def errand_for(
    state: State, terms: Terms, item: Int[Array, ""], steps_left: Float[ArrayLike, ""]
) -> Errand:
    """The best errand for this item."""
    terms = Terms(*(jnp.asarray(t)[item][None] if jnp.ndim(t) else t for t in terms))
    seen = outlook(state, steps_left, item[None])
    options = plans(seen, state.diagnosed[item][None], terms)
    worth, wage = index.index_of(options)[0], budget.wage(state.budget, seen.urgency[0])
    grade = index.grade_of(options, jnp.minimum(wage, 0.999 * worth))[0]
    cost = jnp.stack([jnp.ravel(c)[0] for c in (terms.proxy, terms.retest, terms.repair)])[grade]
    funded = index.funded(worth, wage)
    return Errand(
        item, grade, cost, funded, funded & budget.affords(state.budget, cost), worth, wage
    )


def outlook(
    state: State, steps_left: Float[ArrayLike, ""], items: Int[Array, " some"] | slice = slice(None)
) -> Outlook:
    held, (steps, uses, receipts) = state.beliefs, (x[items] for x in state.traffic[:3])
    held = held._replace(links=held.links[:, items], residual=held.residual[items])
    speeds = drift.flip_rate(held.rates, state.traffic.atom_uses) + held.rates.back
    speed = jnp.maximum(beliefs.over_atoms(jnp.add, held.links, speeds, 0), 1e-9)
    horizon, per_step = jnp.minimum(1 / speed, steps_left), 1 / (steps + _PRIOR_STEPS)
    unaided = 1 / (1 + receipts * per_step * horizon)
    stale = beliefs.of_items(held)
    return Outlook(stale, (uses + _PRIOR_USES) * per_step, horizon, unaided, index.urgency(stale, unaided))


def plans(seen: Outlook, diagnosed: Bool[Array, " items"], terms: Terms) -> list[Plan]:
    return index.plans(seen.stale, seen.usage * seen.horizon, seen.unaided, diagnosed, terms)


def _first_top(values: Float[Array, " items"]) -> Int[Array, ""]:
    return values.argmax()
