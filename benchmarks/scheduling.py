"""One scheduling step over many items, beside the same step in NumPy.

A step advances every belief and finds the most pressing errand. Every tenth refits the rates.
"""

from functools import partial

import jax
import measure
import numpy as np

from sigmamem_jax import revalidation as rv
from sigmamem_jax.bench import timing

STEPS = 50  # in one timing
f32 = np.float32


@partial(jax.jit, donate_argnums=0)
def step(state, used):
    state = rv.tick(state, used, 1.0)
    return state, rv.next_errand(state, rv.Terms()).item


def numpy_tick(state, used):
    """In place, in float32."""
    held, traffic = state.beliefs, state.traffic
    (flips, exposure, *_), (pool, pace, back, _) = held.record, held.rates
    for counts in traffic:
        counts *= f32(0.999)
    if held.clock % 10 == 0:
        by_use = pool[1] * exposure[1]
        expected = pool[0] * exposure[0] + by_use
        say = 2 / (2 + expected)
        counted = say * flips
        np.add(say, counted / 2, out=pace)
        from_use = counted @ (by_use / np.maximum(expected, f32(1e-30)))
        prior, found = f32([1, 0.1]), f32([counted.sum() - from_use, from_use])
        pool[:] = (prior + found) / (prior / state.guess + exposure @ say)
        flips *= f32(0.998)
        exposure *= f32(0.998)

    atoms = held.links[:, used].ravel()
    atoms, flip = atoms[atoms >= 0], np.minimum(pace * pool[0], 0.5)
    held.stale[atoms] += (1 - held.stale[atoms]) * np.minimum(pace[atoms] * pool[1], 0.5)
    held.stale[:] += flip - (flip + back) * held.stale
    held.residual[:] += back * (1 - held.residual)
    held.worn[atoms] += 1
    held.clock[...] += 1
    traffic.steps[:] += 1
    traffic.uses[used] += 1
    traffic.atom_uses[atoms] += f32(0.001)


def numpy_choice(state):
    """It leaves out indirect signs and routine checks, which decide nothing in this run."""
    held, traffic, (loss, gain, retest, repair, proxy, right) = (
        state.beliefs,
        state.traffic,
        rv.Terms(),
    )
    pool, pace, back, _ = held.rates
    speeds = np.minimum(pace * (pool[0] + pool[1] * traffic.atom_uses), 0.5) + back
    horizon = 1 / np.append(speeds, f32(0)).take(held.links).sum(axis=0)
    stale = 1 - held.residual * np.append(1 - held.stale, f32(1)).take(held.links).prod(axis=0)
    valid, per_step = 1 - stale, horizon / (traffic.steps + 20)
    uses, unaided = (traffic.uses + 0.5) * per_step, 1 / (1 + traffic.receipts * per_step)

    value, mending = np.minimum(stale * loss, valid * gain), (retest + repair) * unaided
    found, false_alarm = stale * right, valid * (1 - right)
    screened = value - np.minimum(stale * ((1 - right) * loss), valid * (right * gain))
    best = np.maximum(value / retest, (value + stale * gain) / (valid * retest + stale * mending))
    best = np.maximum(best, (screened - np.minimum(found * loss, false_alarm * gain)) / proxy)
    best = np.maximum(
        best, (screened + found * gain) / (proxy + false_alarm * retest + found * mending)
    )
    index = uses * np.where(state.diagnosed, stale * (gain / repair), unaided * best)
    return (index * stale / (stale + 2 * unaided * valid)).argmax()


def started(items):
    """Items of one to three atoms, with some history."""
    rng = np.random.default_rng(0)
    there = np.arange(3) < rng.integers(1, 4, (items, 1))
    links = np.where(there, there.cumsum().reshape(items, 3) - 1, -1).T
    state = jax.tree.map(np.array, rv.init(links, int(there.sum())))
    state.beliefs.stale[:] = rng.uniform(0, 0.3, there.sum())
    state.beliefs.record.exposure[:] = rng.uniform(0, [[2000], [50]], (2, there.sum()))
    state.beliefs.record.flips[:] = rng.poisson(state.beliefs.record.exposure[0] / 600)
    state.traffic.steps[:], state.traffic.uses[:] = 1000, rng.pareto(2, items)
    return state


def main():
    parser = measure.options(__doc__, rounds=9)
    parser.add_argument("--items", type=int, default=100_000)
    args = parser.parse_args()
    states = {"jax": jax.device_put(started(args.items)), "numpy": started(args.items)}
    uses = np.random.default_rng(1).integers(args.items, size=(STEPS, 1), dtype=np.int32)

    def ours():
        chosen = []
        for used in uses:
            states["jax"], item = step(states["jax"], used)
            chosen.append(int(item))
        return chosen

    def theirs():
        chosen = []
        for used in uses:
            numpy_tick(states["numpy"], used)
            chosen.append(int(numpy_choice(states["numpy"])))
        return chosen

    assert ours() == theirs(), "the two steps choose different items"
    stale = [state.beliefs.stale for state in states.values()]
    np.testing.assert_allclose(*stale, atol=1e-5)
    del stale
    times = timing.interleaved({"sigmamem": ours, "NumPy": theirs}, args.rounds)
    results = {
        name: {
            "ms a step": 1e3 * np.median(taken) / STEPS,
            "× sigmamem's": np.median(taken / times["sigmamem"]),
        }
        for name, taken in times.items()
    }
    measure.figures("scheduling", results, args)
    measure.write_json("scheduling", results)


if __name__ == "__main__":
    main()
