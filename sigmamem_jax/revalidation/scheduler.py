"""Beliefs, usage and a budget together: what to serve, and what to check next."""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from sigmamem_jax.revalidation import beliefs, chains, index, indirect, touches, wages
from sigmamem_jax.revalidation.beliefs import Beliefs
from sigmamem_jax.revalidation.index import Plan, Terms
from sigmamem_jax.revalidation.indirect import Signs
from sigmamem_jax.revalidation.wages import Budget

GUESS = 0.002  # flips a step, until checks say otherwise
_MEMORY = 0.999  # of usage and of receipts
_PRIOR_USES = 0.5
_PRIOR_STEPS = 20.0
_REFIT_EVERY = 10  # steps
_RECORD_MEMORY = 0.998  # at each refit, so that rates follow facts that start or stop changing
_AUDIT_EVERY = 80  # steps, over the whole briefing, however still it has been
_DRIFTING_FLIPS = 3.0
_TASK_RECEIPT = 0.5  # what a reward that tells all it can is worth, in receipts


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
    signs: Signs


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
        priority: what an action spent on it now adds, over one spent later.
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
    urgency: Float[Array, " items"]  # the share of a check's worth that putting it off would lose
    overdue: Float[Array, " items"]  # 1 when it is due for a routine check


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
    links = jnp.asarray(links, jnp.int32)
    guess = jnp.asarray(drift, jnp.float32)
    items = links.shape[1]
    traffic = Traffic(*(jnp.zeros(size, jnp.float32) for size in (items, items, items, atoms)))
    first = beliefs.init(links, atoms, guess)
    return State(
        first, traffic, wages.init(budget), jnp.zeros(items, bool), guess, indirect.init(items)
    )


@jax.jit
def tick(
    state: State,
    used: Int[ArrayLike, " uses"],
    reward: Float[ArrayLike, ""] = math.nan,
    wanting: Bool[ArrayLike, ""] = False,
    *,
    stakes: Float[ArrayLike, " uses"] | None = None,
    ages: Bool[ArrayLike, ""] = True,
) -> State:
    """The state after a step has ended.

    Args:
        state: the briefing's.
        used: the items that it needed, padded with −1.
        reward: from 0 to 1 if it was a task, and otherwise NaN.
        wanting: whether an errand was funded and not due, which raises the wage.
        stakes: for each of `used`, its loss + gain if it was served, and otherwise 0. With these,
            the reward is a sign of whether those items hold.
        ages: False if facts age only through `wait`.
    """
    old = state.traffic
    used = jnp.asarray(used)
    held = state.beliefs
    signs = state.signs
    atoms, _, direct = jax.vmap(beliefs.of_item, (None, 0))(held, used)
    atoms = jnp.where(ages, atoms.ravel(), len(held.stale))
    receipts = _MEMORY * old.receipts
    if stakes is not None:
        stakes = jnp.where(used >= 0, stakes, 0)
        signs, told = indirect.after_task(signs, direct, used, stakes, jnp.float32(reward))
        receipts = receipts.at[used].add(_TASK_RECEIPT * told)
    traffic = Traffic(
        _MEMORY * old.steps,
        (_MEMORY * old.uses).at[used].add(jnp.where(used >= 0, 1.0, 0.0)),
        receipts,
        (_MEMORY * old.atom_uses).at[atoms].add(1 - _MEMORY, mode="drop"),
    )

    def refit(rates: chains.Rates, record: chains.Record) -> tuple[chains.Rates, chains.Record]:
        return chains.refit(rates, record, state.guess), jax.tree.map(
            lambda x: _RECORD_MEMORY * x, record
        )

    due = state.budget.place % _REFIT_EVERY == 0
    rates, record = jax.lax.cond(due, refit, lambda *same: same, held.rates, held.record)
    held = beliefs.wear(held._replace(rates=rates, record=record), atoms)
    flips = record.flips.sum() + held.touches.flips.sum()
    budget = wages.tick(state.budget, reward, wanting, jnp.minimum(flips / _DRIFTING_FLIPS, 1))
    state = state._replace(beliefs=held, traffic=traffic, budget=budget, signs=signs)
    return wait(state, jnp.int32(ages))  # type: ignore[no-any-return]


@jax.jit
def wait(state: State, steps: Int[ArrayLike, ""]) -> State:
    """The state after facts have aged by so many steps, with nothing used or seen.

    Args:
        state: the briefing's.
        steps: a whole number, from 0.
    """
    traffic = state.traffic._replace(steps=state.traffic.steps + steps)
    return state._replace(beliefs=beliefs.advance(state.beliefs, steps), traffic=traffic)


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
    item = jnp.asarray(item)
    stale = jnp.asarray(stale)
    accuracy = jnp.asarray(accuracy, jnp.float32)
    changed = jnp.zeros(len(state.beliefs.links), bool) if changed is None else jnp.asarray(changed)
    was = state.diagnosed[item]
    receipts = state.traffic.receipts.at[item].add(jnp.where(free, 1.0, 0.0))
    held = state.beliefs
    seen = beliefs.observe(state.beliefs, item, stale, accuracy, changed)
    direct = beliefs.of_items(held)
    unseen = beliefs.unseen_for(held)
    speed = _speed(state, held)
    shared = speed * speed[item] * jnp.minimum(unseen, unseen[item])
    spread = indirect.spread(state.signs, item, direct, shared, stale)
    is_news = (accuracy >= 1) & jnp.bool(state.signs.assumptions.bursts)
    signs = jax.tree.map(partial(jnp.where, is_news), spread, state.signs)
    around = direct[item], beliefs.of_item(seen, item)[2]
    return state._replace(
        beliefs=seen,
        signs=indirect.after_check(signs, item, around, stale, accuracy),
        traffic=state.traffic._replace(receipts=receipts),
        diagnosed=state.diagnosed.at[item].set(
            jnp.where(accuracy >= 1, stale & (was | diagnoses), was)
        ),
    )


@jax.jit
def touch(state: State, atoms: Bool[ArrayLike, " atoms"]) -> State:
    """The state after a free sign that these atoms may have changed.

    Args:
        state: the briefing's.
        atoms: True for each that was touched.
    """
    return state._replace(beliefs=beliefs.touch(state.beliefs, jnp.asarray(atoms)))


@jax.jit
def repair(state: State, item: Int[ArrayLike, ""]) -> State:
    """A new version of the item, valid as of now.

    Args:
        state: the briefing's.
        item: its index.
    """
    renewed = beliefs.renew(state.beliefs, jnp.asarray(item))
    signs = indirect.renew(state.signs, jnp.asarray(item))
    diagnosed = state.diagnosed.at[item].set(False)
    return state._replace(beliefs=renewed, signs=signs, diagnosed=diagnosed)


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
    return indirect.belief(state.signs, beliefs.of_items(state.beliefs))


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
    indices = index.index_of(_plans(state, seen, state.diagnosed, terms))
    wage, is_allowed = _hiring(state, seen.stale, state.diagnosed, terms)
    indices *= wages.wage(state.budget) / wage
    item = _first_top(jnp.where(eligible & is_allowed & (indices > 0), indices, -jnp.inf))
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
    options = _plans(state, seen, state.diagnosed[item], terms)
    worth = index.index_of(options)
    wage, is_allowed = _hiring(state, seen.stale, state.diagnosed[item], terms)
    grade = index.grade_of(options, jnp.minimum(wage, 0.999 * worth))
    cost = jnp.array([terms.proxy, terms.retest, terms.repair], jnp.float32)[grade]
    funded = index.funded(worth, wage) & is_allowed
    due = funded & wages.affords(state.budget, cost)
    return Errand(item, grade, cost, funded, due, seen.stale, seen.usage, seen.horizon, worth, wage)


def outlook(
    state: State,
    steps_left: Float[ArrayLike, ""],
    shift: Float[ArrayLike, "..."],
    items: Int[Array, " some"] | slice = slice(None),
) -> Outlook:
    """`shift` is the uses now if positive, and otherwise is taken off the later ones."""
    held = state.beliefs
    (steps, uses, receipts) = (x[items] for x in state.traffic[:3])
    held = held._replace(links=held.links[:, items], residual=held.residual[items])
    speed = _speed(state, held)
    horizon = jnp.minimum(1 / speed, steps_left)
    per_step = 1 / (steps + _PRIOR_STEPS)
    signs = state.signs._replace(ratio=state.signs.ratio[items])
    stale = indirect.belief(signs, beliefs.of_items(held))
    usage = (uses + _PRIOR_USES) * per_step
    now = jnp.maximum(shift, 0)
    later = jnp.maximum(usage * horizon + jnp.minimum(shift, 0), 0)
    unaided = 1 / (1 + receipts * per_step * horizon)
    total = now + later + 1e-20
    soon = now + later * unaided + 1e-20
    urgency = (now + later * unaided * index.urgency(stale, unaided)) / soon
    # Routine checks are shared out as the root of use, which is best when rates are unknown.
    interval = _AUDIT_EVERY * jnp.sqrt(state.traffic.uses).sum() * jax.lax.rsqrt(uses + 1e-20)
    overdue = jnp.minimum(beliefs.unseen_for(held), steps_left) / jnp.maximum(interval, 1e-9)
    return Outlook(
        stale,
        usage,
        horizon,
        now + later,
        soon / total,
        urgency,
        overdue * (now + later > 0) * (uses > 0),
    )


def _hiring(
    state: State, stale: Float[Array, "*items"], diagnosed: Bool[Array, "*items"], terms: Terms
) -> tuple[Float[Array, "*items"], Bool[Array, "*items"]]:
    """Return the wage of an errand for each item, and whether the budget may be spent on one.

    Mending an item that is out of service gets any discount. Checking one that is still served is a
    gamble, so it gets none, and has to leave room for two repairs.
    """
    budget = state.budget
    usual = wages.wage(budget)
    is_mending = diagnosed | (stale > index.peak(terms.loss, terms.gain))
    gambling = jnp.maximum(usual, wages.going_rate(budget))
    wage = jnp.where(is_mending, wages.wage_of_mending(budget), gambling)
    reserve = jnp.minimum(2 * (terms.retest + terms.repair), budget.cap / 3)
    mends_first = jnp.bool(state.signs.assumptions.mends_first)
    is_allowed = is_mending | wages.affords(budget, reserve) | ~mends_first
    return jnp.where(mends_first, wage, usual), is_allowed


def _speed(state: State, of: Beliefs) -> Float[Array, " items"]:
    reports = touches.reports(of.touches)

    def silent() -> Float[Array, " atoms"]:
        return chains.flips_a_step(of.rates, state.traffic.atom_uses) + of.rates.back

    def mixed() -> Float[Array, " atoms"]:
        by_touch = touches.chance(of.touches) * of.touches.total / (of.clock + _PRIOR_STEPS)
        reported = touches.quiet_rate(of.touches) + by_touch + of.rates.back
        return jnp.where(reports, reported, silent())

    # The branch also keeps XLA from working each atom's speed out again for every link to it.
    speeds = jax.lax.cond(reports.any(), mixed, silent)
    return jnp.maximum(beliefs.over_atoms(jnp.add, of.links, speeds, 0), 1e-9)


def _plans(
    state: State, seen: Outlook, diagnosed: Bool[Array, "*items"], terms: Terms
) -> list[Plan]:
    plans = index.plans(seen.stale, seen.uses * seen.urgency, seen.unaided, diagnosed, terms)
    routine = jnp.where(diagnosed, 0, wages.going_rate(state.budget) * seen.overdue**2)
    return [*plans, Plan(index.RETEST, routine, terms.retest)]


def _first_top(values: Float[Array, " items"]) -> Int[Array, ""]:
    """`argmax`, which on a CPU would pull all that made the values into one scalar loop."""
    places = jnp.arange(len(values), dtype=jnp.float32)
    return jnp.where(values == values.max(), places, places[-1]).min().astype(jnp.int32)
