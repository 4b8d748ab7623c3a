"""Beliefs, usage and a budget together: what to serve, and what to check next."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from sigmamem_jax.revalidation import beliefs, chains, index, wages
from sigmamem_jax.revalidation.beliefs import Beliefs
from sigmamem_jax.revalidation.index import Plan, Terms
from sigmamem_jax.revalidation.wages import Budget

GUESS = 0.002  # flips a step, until checks say otherwise
_MEMORY = 0.999  # of usage and of receipts
_PRIOR_USES, _PRIOR_STEPS = 0.5, 20.0
_REFIT_EVERY = 10  # steps


class Traffic(NamedTuple):
    """Decayed counts. Usage counts demand, whether or not the item was served."""

    steps: Float[Array, " items"]
    uses: Float[Array, " items"]
    receipts: Float[Array, " items"]
    atom_uses: Float[Array, " atoms"]  # a step


class State(NamedTuple):
    """A pytree to pass along. `staleness`, `in_service` and `next_errand` read it."""

    beliefs: Beliefs
    traffic: Traffic
    budget: Budget
    diagnosed: Bool[Array, " items"]  # found stale in a way that lets a repair begin
    guess: Float[Array, ""]


class Errand(NamedTuple):
    """The most pressing errand, with the terms behind it. Do it only if it is `due`.

    Attributes:
        item: its index.
        grade: `PROXY` for the cheap noisy check, `RETEST` for the exact one, or `REPAIR`.
        cost: in actions.
        funded: whether its priority clears the wage.
        due: whether it is funded, and the budget has room for it.
        stale: the probability that the item has stopped being true.
        usage: its uses a step.
        horizon: the steps for which the result should hold.
        priority: the best return on an action spent on it.
        wage: the return that an errand has to promise.
    """

    item: Int[Array, ""]
    grade: Int[Array, ""]
    cost: Float[Array, ""]
    funded: Bool[Array, ""]
    due: Bool[Array, ""]
    stale: Float[Array, ""]
    usage: Float[Array, ""]
    horizon: Float[Array, ""]
    priority: Float[Array, ""]
    wage: Float[Array, ""]


class Outlook(NamedTuple):
    stale: Float[Array, " items"]
    usage: Float[Array, " items"]  # a step
    horizon: Float[Array, " items"]  # the steps for which a check's result should hold
    uses: Float[Array, " items"]  # expected in that time, with any need now
    unaided: Float[Array, " items"]  # the share of those before a free receipt is due
    urgency: Float[Array, " items"]


def init(
    links: Int[ArrayLike, "slots items"],
    atoms: int,
    budget: Float[ArrayLike, ""] = math.inf,
    drift: Float[ArrayLike, ""] = GUESS,
) -> State:
    """The state of a briefing in which every item is valid.

    Args:
        links: item i rests on the atoms `links[:, i]`, padded with −1.
        atoms: how many there are.
        budget: the most actions in any 100 steps.
        drift: a first guess at an atom's chance of changing in a step.
    """
    links, guess = jnp.asarray(links, jnp.int32), jnp.asarray(drift, jnp.float32)
    items = links.shape[1]
    traffic = Traffic(*(jnp.zeros(size, jnp.float32) for size in (items, items, items, atoms)))
    first = beliefs.init(links, atoms, guess)
    return State(first, traffic, wages.init(budget), jnp.zeros(items, bool), guess)


@jax.jit
def tick(
    state: State,
    used: Int[ArrayLike, " uses"],
    reward: Float[ArrayLike, ""] = math.nan,
    wanting: Bool[ArrayLike, ""] = False,
) -> State:
    """The state after a step has ended.

    Args:
        state: the briefing's.
        used: the items that it needed, padded with −1.
        reward: from 0 to 1 if it was a task, and otherwise NaN.
        wanting: whether an errand was funded and not due, which raises the wage.
    """
    old, used = state.traffic, jnp.asarray(used)
    atoms = jax.vmap(beliefs.atoms_of, (None, 0))(state.beliefs, used).ravel()

    traffic = Traffic(
        _MEMORY * old.steps + 1,
        (_MEMORY * old.uses).at[used].add(jnp.where(used >= 0, 1.0, 0.0)),
        _MEMORY * old.receipts,
        (_MEMORY * old.atom_uses).at[atoms].add(1 - _MEMORY, mode="drop"),
    )
    held = state.beliefs
    rates = jax.lax.cond(
        held.clock % _REFIT_EVERY == 0,
        chains.refit,
        lambda old, *_: old,
        held.rates,
        held.record,
        state.guess,
    )
    return state._replace(
        beliefs=beliefs.advance(held._replace(rates=rates), atoms),
        traffic=traffic,
        budget=wages.tick(state.budget, reward, wanting),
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
    """The state after a sign of whether an item holds.

    Args:
        state: the briefing's.
        item: its index.
        stale: what the sign says.
        accuracy: the probability that it is right; ½ changes nothing.
        free: whether it came from ordinary work.
        diagnoses: whether, after an exact sign, a repair can follow with no retest.
        changed: which of the item's atoms flipped, if that is known.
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
    """A new version of the item, valid as of now.

    Args:
        state: the briefing's.
        item: its index.
    """
    renewed = beliefs.renew(state.beliefs, jnp.asarray(item))
    return state._replace(beliefs=renewed, diagnosed=state.diagnosed.at[item].set(False))


@jax.jit
def pay(state: State, cost: Float[ArrayLike, ""]) -> State:
    """Charge an errand's actions to this step.

    Args:
        state: the briefing's.
        cost: in actions.
    """
    return state._replace(budget=wages.pay(state.budget, cost))


@jax.jit
def staleness(state: State) -> Float[Array, " items"]:
    """The belief that each item is stale.

    Args:
        state: the briefing's.
    """
    return beliefs.of_items(state.beliefs)


@jax.jit
def in_service(state: State, terms: Terms) -> Bool[Array, " items"]:
    """Which items to serve. The rest are abeyant: not served, but still observed.

    Args:
        state: the briefing's.
        terms: the stakes and the costs.
    """
    return staleness(state) <= index.peak(terms.loss, terms.gain)  # type: ignore[no-any-return]


@jax.jit
def next_errand(
    state: State,
    terms: Terms,
    steps_left: Float[ArrayLike, ""] = math.inf,
    *,
    needed: Bool[ArrayLike, " items"] | None = None,
    eligible: Bool[ArrayLike, " items"] | None = None,
) -> Errand:
    """What to check next. After doing it, `pay` for it and `observe` or `repair`.

    Args:
        state: the briefing's.
        terms: the stakes and the costs.
        steps_left: how long the briefing will still be used.
        needed: from an agent that can check just before a use, at every step: the items needed now.
            An errand for any other item could wait for its next use, and is done early only to use
            room that would go to waste. With no cap it always waits.
        eligible: the items that may be checked; by default all.
    """
    everyone = jnp.ones_like(state.diagnosed)
    eligible = everyone if eligible is None else jnp.asarray(eligible)
    shift = (
        jnp.zeros(everyone.shape) if needed is None else jnp.where(needed, 1.0, -state.budget.cap)
    )
    seen = outlook(state, steps_left, shift)
    indices = index.index_of(_plans(seen, state.diagnosed, terms))
    bids = (indices - wages.going_rate(state.budget)) * seen.urgency
    item = _first_top(jnp.where(eligible & (indices > 0), bids, -jnp.inf))
    errand = errand_for(state, terms, item, steps_left, shift[item])
    return errand._replace(funded=errand.funded & eligible[item], due=errand.due & eligible[item])  # type: ignore[no-any-return]


@jax.jit
def errand_for(
    state: State,
    terms: Terms,
    item: Int[Array, ""],
    steps_left: Float[ArrayLike, ""] = math.inf,
    shift: Float[ArrayLike, ""] = 0.0,
) -> Errand:
    """The best errand for this item."""
    terms = Terms(*(jnp.asarray(t)[item] if jnp.ndim(t) else t for t in terms))
    seen = Outlook(*(one[0] for one in outlook(state, steps_left, shift, item[None])))
    options = _plans(seen, state.diagnosed[item], terms)
    worth, wage = index.index_of(options), wages.wage(state.budget, seen.urgency)
    grade = index.grade_of(options, jnp.minimum(wage, 0.999 * worth))
    cost = jnp.array([terms.proxy, terms.retest, terms.repair], jnp.float32)[grade]
    funded = index.funded(worth, wage)
    due = funded & wages.affords(state.budget, cost)
    return Errand(item, grade, cost, funded, due, seen.stale, seen.usage, seen.horizon, worth, wage)


def outlook(
    state: State,
    steps_left: Float[ArrayLike, ""],
    shift: Float[ArrayLike, "..."],
    items: Int[Array, " some"] | slice = slice(None),
) -> Outlook:
    """`shift` is the uses now if positive, and otherwise is taken off the later ones."""
    held, (steps, uses, receipts) = state.beliefs, (x[items] for x in state.traffic[:3])
    held = held._replace(links=held.links[:, items], residual=held.residual[items])
    speeds = chains.flips_a_step(held.rates, state.traffic.atom_uses) + held.rates.back
    speed = jnp.maximum(beliefs.over_atoms(jnp.add, held.links, speeds, 0), 1e-9)
    horizon, per_step = jnp.minimum(1 / speed, steps_left), 1 / (steps + _PRIOR_STEPS)
    stale, usage = beliefs.of_items(held), (uses + _PRIOR_USES) * per_step
    now, later = jnp.maximum(shift, 0), jnp.maximum(usage * horizon + jnp.minimum(shift, 0), 0)
    unaided = 1 / (1 + receipts * per_step * horizon)
    total, soon = now + later + 1e-20, now + later * unaided + 1e-20
    urgency = (now + later * unaided * index.urgency(stale, unaided)) / soon
    return Outlook(stale, usage, horizon, now + later, soon / total, urgency)


def _plans(seen: Outlook, diagnosed: Bool[Array, "*items"], terms: Terms) -> list[Plan]:
    return index.plans(seen.stale, seen.uses, seen.unaided, diagnosed, terms)


def _first_top(values: Float[Array, " items"]) -> Int[Array, ""]:
    """`argmax`, which on a CPU would pull all that made the values into one scalar loop."""
    places = jnp.arange(len(values), dtype=jnp.float32)
    return jnp.where(values == values.max(), places, places[-1]).min().astype(jnp.int32)
