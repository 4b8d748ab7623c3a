"""ERRAND's closed forms against brute force, and its worlds against their stated rules."""

import itertools
import json
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sigmamem_jax import revalidation as rv
from sigmamem_jax.errands import Order, Policy, World, compare
from sigmamem_jax.revalidation import admission, beliefs, chains, index, wages
from sigmamem_jax.revalidation.simulated import baselines, episode, worlds
from sigmamem_jax.revalidation.simulated.scheduled import Scheduled

NOTHING = np.array([-1])
LOSS, GAIN = rv.Terms()[:2]


@pytest.mark.parametrize(("flip", "back"), [(0.01, 0), (0.02, 0.05), (0, 0), (0.5, 0.5)])
def test_the_belief_is_that_of_the_chain(flip, back):
    chain = np.array([[1 - flip, flip], [back, 1 - back]])
    stale = 0.3
    for steps in range(1, 38):
        stale = chains.after(stale, flip, back)
        expected = (np.array([0.7, 0.3]) @ np.linalg.matrix_power(chain, steps))[1]
        assert stale == pytest.approx(expected, abs=1e-6)
        assert chains.after(0.3, flip, back, steps) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_an_items_belief_is_bayes_rule_over_all_states_of_its_atoms(seed):
    rng, states = np.random.default_rng(seed), np.array([*itertools.product([0, 1], repeat=3)])
    flips = rng.uniform(0.01, 0.1, 3).astype(np.float32)
    held = beliefs.init(jnp.arange(3)[:, None], 3, jnp.float32(1))
    held = held._replace(rates=held.rates._replace(pace=jnp.array(flips)))
    before, after = states[:, None], states[None]
    chain = np.where(before, after, np.where(after, flips, 1 - flips)).prod(axis=2)
    mass, stale = np.eye(8)[0], states.any(axis=1)
    held = held._replace(rates=held.rates._replace(pool=jnp.array([1.0, 0])))
    for _ in range(12):
        held, mass = beliefs.advance(held, 1), mass @ chain
        sign, right = rng.random() < 0.5, rng.choice([0.5, 0.7, 0.85])
        held = jax.jit(beliefs.observe)(held, 0, sign, right, jnp.zeros(3, bool))
        mass = mass * np.where(stale == sign, right, 1 - right)
        mass /= mass.sum()
        assert beliefs.of_items(held)[0] == pytest.approx(mass @ stale, abs=1e-4)


def test_the_value_peak_and_band_are_those_of_brute_force():
    stale = np.linspace(0, 1, 2001)
    serve, shelve = 0.858 * (1 - stale) + 0.063 * stale, 0.40
    gained = 0.858 * (1 - stale) + 0.40 * stale - np.maximum(serve, shelve)
    value = index.resolving(stale, LOSS, GAIN)
    np.testing.assert_allclose(value, gained, atol=1e-6)
    assert index.peak(LOSS, GAIN) == pytest.approx(stale[gained.argmax()], abs=1e-3)
    funded = stale[np.asarray(index.funded(8 * value / 1.0, 0.5))]
    price = 0.5 / 8  # κ, in the band's closed form
    assert (funded[0], funded[-1]) == pytest.approx((price / LOSS, 1 - price / GAIN), abs=1e-3)


@pytest.mark.parametrize("stale", [0.1, 0.5, 0.7, 1.0])
def test_each_plan_is_worth_what_playing_it_out_gives(stale):
    """Outcomes are (truth, the proxy's sign). Worth is the gain in the chance of success."""
    outcomes = {
        (t, s): (stale if t else 1 - stale) * (0.85 if s == t else 0.15)
        for t in (0, 1)
        for s in (0, 1)
    }

    def unchecked(*signs):
        some = {key: mass for key, mass in outcomes.items() if key[1] in signs}
        return max(
            sum(m * (0.063 if t else 0.858) for (t, _), m in some.items()), 0.4 * sum(some.values())
        )

    alarm, now = outcomes[0, 1] + outcomes[1, 1], unchecked(0, 1)
    expected = [
        (0.858 * (1 - stale) + 0.4 * stale - now, 1),
        (0.858 - now, 1 + stale),
        (unchecked(0) + unchecked(1) - now, 0.25),
        (unchecked(0) + 0.858 * alarm - now, 0.25 + alarm + outcomes[1, 1]),
    ]
    found = index.plans(
        jnp.float32(stale), jnp.ones(()), jnp.ones(()), jnp.bool_(False), rv.Terms()
    )
    np.testing.assert_allclose([plan[1:] for plan in found[1:]], expected, atol=1e-6)


def test_rates_by_time_by_use_and_by_atom_are_learned():
    rng, items, steps = np.random.default_rng(0), 20, 12_000
    used = rng.choice(items, steps, p=np.repeat([0.09, 0.01], 10))
    chances = 0.001 + 0.1 * (used[:, None] == np.arange(items))
    chances[:, -1] += 0.02
    flips = rng.random((steps, items)) < chances

    def step(carry, now):
        (state, stale), (item, use, flipped) = carry, now
        state = rv.repair(rv.observe(state, item, stale[item]), item)
        return (rv.tick(state, use[None]), stale.at[item].set(False) | flipped), None

    first = rv.init(np.arange(items)[None], items), jnp.zeros(items, bool)
    (state, _), _ = jax.lax.scan(step, first, (np.arange(steps) % items, used, flips))
    found = chains.flips_a_step(state.beliefs.rates, jnp.array(np.bincount(used) / steps))
    np.testing.assert_allclose(np.log(found), np.log(chances.mean(axis=0)), atol=0.6)
    assert found[:10].mean() == pytest.approx(0.01, rel=0.1)
    chances[:, -1] -= 0.02
    events = np.arange(steps) % items, used, rng.random((steps, items)) < chances
    by_time, by_use = jax.lax.scan(step, first, events)[0][0].beliefs.rates.pool
    assert by_time < 0.003 and 0.06 < by_use < 0.12  # the truth is 0.1, and the prior is low


def test_a_repair_leaves_the_doubt_of_an_item_that_shares_its_atom():
    state = rv.init(np.array([[0, 0], [1, -1]]), 2, drift=0.05)
    for _ in range(10):
        state = rv.tick(state, NOTHING)
    assert rv.staleness(state) == pytest.approx([1 - 0.95**20, 1 - 0.95**10], abs=1e-4)
    assert rv.staleness(rv.observe(state, 0, False)).tolist() == [0, 0]
    assert rv.staleness(rv.repair(state, 0)) == pytest.approx([0, 1 - 0.95**10], abs=1e-4)
    pinned = rv.observe(state, 0, True, changed=np.array([True, False]))
    assert rv.staleness(rv.repair(pinned, 0)).tolist() == [0, 1]


def test_usage_is_a_mean_in_which_old_steps_count_less():
    used = np.where(np.arange(1500) < 500, 0, -1)
    state = rv.init(np.array([[0]]), 1)
    state, _ = jax.lax.scan(lambda held, item: (rv.tick(held, item), None), state, used[:, None])
    weights = 0.999 ** np.arange(1500)[::-1]
    expected = (weights @ (used == 0) + 0.5) / (weights.sum() + 20)
    assert rv.next_errand(state, rv.Terms()).usage == pytest.approx(expected, rel=1e-3)


def test_the_wage_rises_only_while_the_budget_binds():
    def paid(cap):
        def step(held, _):
            return wages.tick(wages.pay(held, 0.2), 0.8, False), wages.wage(held)

        return jax.lax.scan(step, wages.init(cap), length=600)[1]

    assert paid(math.inf)[-1] == paid(30)[-1] == pytest.approx(0.8, abs=0.01)
    assert paid(12)[-1] > 2


def test_a_lineage_counts_once():
    stances = jnp.array([[1.0, 1, 1, 0], [1, 1, 0, -1], [1, 0, 0, 1]])
    confidence, lineages = admission.support(
        stances, jnp.full((3, 4), 0.75), jnp.array([0, 0, 0, 1])
    )
    np.testing.assert_allclose(confidence, [0.75, 0.5, 0.9], atol=1e-6)
    assert admission.admits(confidence, lineages).tolist() == [False, False, True]


@pytest.mark.parametrize("schedule", ["steady", "mixed", "bursts", "use"])
def test_a_world_drifts_as_stated(schedule):
    draws = [worlds.draw(World(schedule), seed, 1) for seed in range(40)]
    need = np.array([one.steps.need for one in draws])
    assert (need >= 0).mean() == pytest.approx(0.7, abs=0.01)
    alone = [one.steps.flips[:, (one.links >= 0).sum(axis=0) == 1] for one in draws]
    mixed = (1 / 150 - 1 / 3000) / math.log(20)
    rate = {"steady": 1 / 600, "mixed": mixed, "bursts": 0.3 / 200, "use": 0.7 / 26 / 20}[schedule]
    assert np.concatenate(alone, axis=1).mean() == pytest.approx(rate, rel=0.15)
    assert max(len(set(one.steps.need[one.steps.receipt])) for one in draws) == 13


traced = jax.jit(episode.run)


@pytest.mark.parametrize(
    "policy",
    [Scheduled(), Scheduled(gate=False), baselines.Baseline(baselines.EAGER, reserve=False)],
)
def test_no_window_is_over_the_cap_and_no_step_sees_a_later_one(policy):
    drawn = worlds.draw(World(steps=600), 0, episode.ROUNDS)
    trace = traced(policy, drawn, 6.0)
    assert 5 < np.convolve(trace.spent, np.ones(100)).max() <= 6
    other = worlds.draw(World(steps=600), 1, episode.ROUNDS).steps
    steps = jax.tree.map(lambda a, b: np.concatenate([a[:300], b[300:]]), drawn.steps, other)
    changed = traced(policy, drawn._replace(steps=steps), 6.0)
    np.testing.assert_array_equal(np.array(changed)[:, :300], np.array(trace)[:, :300])
    assert (changed.spent != trace.spent).any()


def test_eager_rechecking_is_the_plain_loop():
    drawn = worlds.draw(World(steps=600), 2, episode.ROUNDS)
    stale, known, found, spent, success = set(), set(), set(), [], []
    for need, flips, receipt, luck, *_ in zip(*drawn.steps, strict=True):
        spent.append(0)
        if need >= 0 and need not in found and len(spent) > 1 and sum(spent[-100:]) < 12:
            spent[-1] += 1
            found |= {need} & stale
        known |= found
        if need in found and sum(spent[-100:]) < 12:
            spent[-1] += 1
            stale, known, found = stale - {need}, known - {need}, found - {need}
        success.append(
            need >= 0 and luck < (0.4 if need in known else 0.063 if need in stale else 0.858)
        )
        known |= {need} & stale if receipt else set()
        stale |= set(np.flatnonzero(flips))
    trace = traced(baselines.Baseline(baselines.EAGER, reserve=False), drawn, 12.0)
    assert (trace.spent.tolist(), trace.success.tolist()) == (spent, success)


@pytest.mark.slow
def test_errand_beats_eager_rechecking_and_stops_by_itself():
    found = compare("mixed", budgets=[12, math.inf], rules=["errand", "eager", "oracle"], seeds=10)
    errand, eager, oracle = (scores.success.mean() for scores in found.scores[12].values())
    assert eager + 0.09 < errand < oracle
    errand, eager, _ = (scores.spend.mean() for scores in found.scores[math.inf].values())
    assert errand < eager / 4


def test_the_command_replays_a_history(sigmamem, tmp_path):
    rows = ["Step;Item;Event", "0;a;present", "0;b;present", "5;a;changed", "40;b;removed"]
    (tmp_path / "h.csv").write_text("\r\n".join(rows), "utf-16")
    assert np.argwhere(World.from_history("h.csv").changes).tolist() == [[4, 0], [39, 1]]
    line = "errand simulate h.csv --budgets none --rules none,oracle --seeds 10 --gap 1"
    none, oracle = json.loads(sigmamem(f"{line} --json")[1])["results"]
    assert none["stale_use"]["value"] > 0.3 and oracle["stale_use"]["value"] == 0
    assert "scripted" in sigmamem(line)[1]
    (tmp_path / "h.csv").write_text("step,item,event\n0,a,present\nsoon,a,changed")
    for line, message in [
        ("h.csv", "h.csv, line 3"),
        ("calm", "no world"),
        ("--budgets x", "a budget is"),
        ("--rules z", "no rule"),
        ("--seed 3", "seed is 3"),
    ]:
        code, _, err = sigmamem(f"errand simulate {line}")
        assert code == 2 and message in err


def test_a_check_is_bought_when_the_best_fixed_interval_would_buy_it():
    """For one item that is always used, brute force finds the interval of least cost a step."""
    drift, ages = 1e-3, np.arange(1, 300)
    stale = 1 - (1 - drift) ** ages
    best = ages[((np.cumsum(stale) * (LOSS + GAIN) + 0.5 * (1 + stale)) / ages).argmin()]
    state = rv.init(np.array([[0]]), 1, drift=drift)
    state = state._replace(
        traffic=state.traffic._replace(uses=jnp.full(1, 1e6), steps=jnp.full(1, 1e6))
    )
    terms = rv.Terms(proxy_accuracy=0.5)
    first = next(age for age in ages if rv.next_errand(rv.wait(state, age), terms).funded)
    assert first == pytest.approx(best, abs=3)


def test_a_burst_is_learned_and_one_change_then_raises_doubt_of_the_others():
    def raised(together):
        rng, items, steps = np.random.default_rng(0), 20, 8000
        chances = 0.5 * (rng.random((steps, 1)) < 0.01) if together else 0.005

        def step(carry, now):
            (state, stale), (item, flipped) = carry, now
            state = rv.repair(rv.observe(state, item, stale[item]), item)
            return (rv.tick(state, NOTHING), stale.at[item].set(False) | flipped), None

        # This part is off by default, and an old briefing's journal still replays with it.
        with_bursts = Scheduled(bursts=True).init(np.arange(items)[None], jnp.inf).scheduler
        first = with_bursts, jnp.zeros(items, bool)
        events = np.arange(steps) % items, rng.random((steps, items)) < chances
        state = jax.lax.scan(step, first, events)[0][0]
        return rv.staleness(rv.observe(state, 0, True))[1] - rv.staleness(state)[1]

    assert raised(True) > 0.1 > 0.03 > raised(False)


@pytest.mark.slow
def test_a_users_policy_runs_beside_ours_and_is_not_shown_the_truth():
    class Peeking(Policy):
        def order(self, state, view):
            return Order(view.truth.argmax(), rv.RETEST, view.truth.any())

    rules = {"mine": Peeking(), "ours": "errand", "lazy": "none"}
    world = World(steps=300, gap=1)
    found = compare(world, rules=rules, budgets=[12], seeds=10, metric="reward_per_action")
    mine, ours, lazy = found.scores[12].values()
    np.testing.assert_array_equal(mine, lazy)
    np.testing.assert_array_equal(mine.reward_per_action, mine.success)
    expected = ours.success / (1 + ours.spend / 70)
    np.testing.assert_allclose(ours.reward_per_action, expected, atol=0.015)
