"""How likely each item is to be stale: q = 1 − residual × Π(1 − q_atom).

The residual is 1 until something is known of an item that its atoms cannot hold, such as that one
of two has flipped. With it, q follows Bayes' rule exactly.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from sigmamem_jax.revalidation import chains, touches
from sigmamem_jax.revalidation.chains import Rates, Record
from sigmamem_jax.revalidation.touches import Touches

_SURE = 0.9999


class Beliefs(NamedTuple):
    links: Int[Array, "slots items"]  # each item's atoms, and then −1s
    stale: Float[Array, " atoms"]
    residual: Float[Array, " items"]
    settled: Float[Array, " atoms"]  # `stale` as the last exact observation left it
    settled_at: Int[Array, " atoms"]
    worn: Float[Array, " atoms"]  # uses since then
    clock: Int[Array, ""]
    record: Record
    rates: Rates
    touches: Touches


def init(links: Int[Array, "slots items"], atoms: int, guess: Float[Array, ""]) -> Beliefs:
    def zeros(*shape: int) -> Float[Array, "..."]:
        return jnp.zeros(shape, jnp.float32)

    record = Record(zeros(atoms), zeros(2, atoms), zeros(), zeros())
    rates = chains.first_rates(guess, atoms)
    residual = jnp.ones(links.shape[1], jnp.float32)
    never = jnp.zeros(atoms, jnp.int32)
    clock = jnp.int32(0)
    return Beliefs(
        links,
        zeros(atoms),
        residual,
        zeros(atoms),
        never,
        zeros(atoms),
        clock,
        record,
        rates,
        touches.init(atoms),
    )


def of_items(beliefs: Beliefs) -> Float[Array, " items"]:
    intact = over_atoms(jnp.multiply, beliefs.links, 1 - beliefs.stale, 1)
    return jnp.clip(1 - beliefs.residual * intact, 0, 1)


def over_atoms(
    combine: Callable[[Array, Array], Array],
    links: Int[Array, "slots items"],
    values: Float[Array, " atoms"],
    neutral: float,
) -> Float[Array, " items"]:
    # Slot by slot: XLA reduces over a leading axis slowly.
    found = (values.at[row].get(mode="clip", wrap_negative_indices=False) for row in links)
    pairs = zip(links, found, strict=True)
    return functools.reduce(combine, (jnp.where(row >= 0, one, neutral) for row, one in pairs))


def advance(beliefs: Beliefs, steps: Int[ArrayLike, ""]) -> Beliefs:
    rates = beliefs.rates
    quiet = touches.quiet_rate(beliefs.touches)
    flips = jnp.where(touches.reports(beliefs.touches), quiet, chains.flips_a_step(rates, 0))
    return beliefs._replace(
        stale=chains.after(beliefs.stale, flips, rates.back, steps),
        residual=1 - chains.after(1 - beliefs.residual, 0, rates.back, steps),
        clock=beliefs.clock + steps,
    )


def wear(beliefs: Beliefs, used: Int[Array, " uses"]) -> Beliefs:
    """These atoms were used. An index past the last is no use."""
    flip = jnp.minimum(chains.flip_rate(beliefs.rates, 0, 1, used), chains.FASTEST)
    flip = jnp.where(touches.reports(beliefs.touches)[used], 0, flip)
    stale = beliefs.stale.at[used].add(flip * (1 - beliefs.stale[used]), mode="drop")
    return beliefs._replace(
        stale=jnp.minimum(stale, 1), worn=beliefs.worn.at[used].add(1, mode="drop")
    )


def touch(beliefs: Beliefs, touched: Bool[Array, " atoms"]) -> Beliefs:
    """These atoms may have changed just now."""
    seen = beliefs.touches
    flip = touched * touches.chance(seen)
    seen = seen._replace(total=seen.total + touched, unsettled=seen.unsettled + touched)
    return beliefs._replace(stale=beliefs.stale + flip * (1 - beliefs.stale), touches=seen)


def unseen_for(beliefs: Beliefs) -> Float[Array, " items"]:
    """The steps since each item's state was last known, apart from atoms that report changes."""
    steps = (beliefs.clock - beliefs.settled_at).astype(jnp.float32)
    steps = jnp.where(touches.reports(beliefs.touches), 0, steps)
    return over_atoms(jnp.maximum, beliefs.links, steps, 0)


def observe(
    beliefs: Beliefs,
    item: Int[Array, ""],
    stale: Bool[Array, ""],
    accuracy: Float[Array, ""],
    changed: Bool[Array, " slots"],
) -> Beliefs:
    """A sign that is right with this chance: ½ says nothing, and only 1 teaches the rates.

    `changed` marks the atoms that flipped, if that is known.
    """
    atoms, before, prior = of_item(beliefs, item)
    there = atoms < len(beliefs.stale)
    exact = accuracy >= 1
    if_stale = jnp.where(stale, accuracy, 1 - accuracy).astype(jnp.float32)
    posterior, chance = chains.bayes(prior, if_stale, 1 - if_stale)
    # A stale atom makes its item stale. If the impossible happens, all share the blame.
    blame = jnp.where(
        chance > 0,
        before * if_stale / jnp.maximum(chance, 1e-30),
        stale * there / there.sum(dtype=jnp.float32),
    )
    after = jnp.where(changed.any(), changed, jnp.minimum(blame, 1))
    posterior = jnp.where(exact, stale, posterior)
    intact = jnp.prod(1 - after)
    residual = jnp.where(intact > 1e-6, (1 - posterior) / jnp.maximum(intact, 1e-6), 1)
    seen = beliefs._replace(
        stale=beliefs.stale.at[atoms].set(after, mode="drop"),
        residual=beliefs.residual.at[item].set(residual),
    )
    # That an item known to be stale is stale says nothing of its atoms.
    news = exact & ~(stale & (beliefs.residual[item] < 1 - _SURE) & ~changed.any())
    return _settle(seen, jnp.where(news, atoms, len(beliefs.stale)), after)


def renew(beliefs: Beliefs, item: Int[Array, ""]) -> Beliefs:
    """The item is written afresh. Others that rest on its atoms keep their doubt."""
    atoms, _, _ = of_item(beliefs, item)
    stale = beliefs.stale.at[atoms].set(0, mode="drop")
    carried = over_atoms(jnp.multiply, beliefs.links, 1 - (beliefs.stale - stale), 1)
    residual = (beliefs.residual * carried).at[item].set(1)
    return _restarted(beliefs._replace(stale=stale, residual=residual), atoms, 0.0)


def atoms_of(beliefs: Beliefs, item: Int[Array, ""]) -> Int[Array, " slots"]:
    """An empty slot points past the last atom, so that a write to it is dropped."""
    atoms = beliefs.links[:, item]
    return jnp.where((atoms >= 0) & (item >= 0), atoms, len(beliefs.stale))


def of_item(
    beliefs: Beliefs, item: Int[Array, ""]
) -> tuple[Int[Array, " slots"], Float[Array, " slots"], Float[Array, ""]]:
    atoms = atoms_of(beliefs, item)
    stale = beliefs.stale.at[atoms].get(mode="fill", fill_value=0)
    # In logarithms, since a fresh item's doubt is below float32's step at 1.
    log_valid = jnp.log(beliefs.residual[item]) + jnp.log1p(-stale).sum()
    return atoms, stale, jnp.maximum(-jnp.expm1(log_valid), 0)


def _settle(
    beliefs: Beliefs, atoms: Int[Array, " slots"], after: Float[Array, " slots"]
) -> Beliefs:
    """Enter in the record what became of these atoms since they were last settled."""
    settled = beliefs.settled[atoms]
    steps = (beliefs.clock - beliefs.settled_at[atoms]).astype(jnp.float32)
    since = jnp.stack([steps, beliefs.worn[atoms]])
    there = atoms < len(beliefs.stale)
    record = beliefs.record
    flipped = jnp.maximum(after - settled, 0)
    known = (settled > _SURE).astype(after.dtype)
    hazard = chains.flip_rate(beliefs.rates, since[0], since[1], atoms)
    intact = 1 - jnp.maximum(after, settled)
    held = intact + flipped * chains.share_survived(hazard)
    seen = touches.settle(beliefs.touches, atoms, flipped, intact, steps)
    # An atom that reports its changes says nothing of how fast the others drift.
    silent = jnp.where(touches.reports(seen)[atoms], len(beliefs.stale), atoms)
    record = Record(
        record.flips.at[silent].add(flipped, mode="drop"),
        record.exposure.at[:, silent].add(held[None] * since, mode="drop"),
        record.returns + jnp.sum(known * (1 - after), where=there),
        record.stale_steps + jnp.sum(known * steps, where=there),
    )
    return _restarted(beliefs._replace(record=record, touches=seen), atoms, after)


def _restarted(
    beliefs: Beliefs, atoms: Int[Array, " slots"], stale: Float[Array, " slots"] | float
) -> Beliefs:
    unsettled = beliefs.touches.unsettled.at[atoms].set(0, mode="drop")
    return beliefs._replace(
        touches=beliefs.touches._replace(unsettled=unsettled),
        settled=beliefs.settled.at[atoms].set(stale, mode="drop"),
        settled_at=beliefs.settled_at.at[atoms].set(beliefs.clock, mode="drop"),
        worn=beliefs.worn.at[atoms].set(0, mode="drop"),
    )
