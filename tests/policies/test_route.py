"""The default route, in worlds whose best answer is known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sigmamem_jax.errors import InputError
from sigmamem_jax.evaluation import cost_curve, evaluate
from sigmamem_jax.events import from_records
from sigmamem_jax.policies import Default, Forecaster, choice
from sigmamem_jax.policies.default import routing
from tests import worlds
from tests.policies.test_posterior import batch_of

either_feedback = pytest.mark.parametrize("feedback", ["full", "chosen"])


def route(chances, domains=None, costs=None, **settings):
    stream = worlds.stream(chances, domains, costs=costs)
    return evaluate(stream, rules="route", keep_estimates=True, **settings)


def share(result, peer, start, stop=None):
    return np.mean(np.array(result.choices("route")[start:stop]) == peer)


@pytest.mark.parametrize("feedback", ["full", 0.2, "chosen"])
def test_it_finds_each_domains_specialist(feedback):
    chances, domains = worlds.specialists(2000)
    chosen = route(chances, domains, feedback=feedback).records["route"].choice
    assert np.mean(chosen[1000:] == domains[1000:]) > 0.95


def test_probabilities_approach_the_true_chances():
    chances, domains = worlds.specialists(3000)
    result = route(chances, domains)
    assert np.abs(result.probabilities - chances)[1500:].mean() < 0.04
    assert result.peer_calibration_error < 0.03


@either_feedback
def test_it_leaves_a_peer_that_breaks(feedback):
    chances = worlds.steady(2400, [0.9, 0.7, 0.5, 0.5])
    chances[2000:, 0] = 0.1
    result = route(chances, feedback=feedback)
    assert share(result, "a", 1000, 2000) > 0.9
    assert share(result, "a", 2100) < 0.1


@pytest.mark.parametrize("seed", range(3))
def test_a_rarely_chosen_peer_that_becomes_the_best_is_found(seed):
    chances = worlds.steady(6000, [0.75, 0.5, 0.5, 0.5])
    chances[2000:, 2] = 0.95
    result = route(chances, feedback="chosen", seed=seed)
    assert share(result, "c", 1000, 2000) < 0.05
    assert share(result, "c", 5000) > 0.8


@pytest.mark.slow
def test_a_domain_that_first_appears_late_is_learned():
    # More early domains than components, so the late one has to displace one of them.
    rng = np.random.default_rng(0)
    domains = rng.integers(40, size=22_000)
    domains[20_000:][rng.random(2000) < 0.2] = 40
    chances = np.where(domains[:, None] == 40, [0.3, 0.3, 0.3, 0.9], [0.8, 0.5, 0.5, 0.3])
    chosen = route(chances, domains).records["route"].choice[21_200:]
    assert np.mean(chosen[domains[21_200:] == 40] == 3) > 0.9
    assert np.mean(chosen[domains[21_200:] < 40] == 0) > 0.9


def returning(lengths, seed):
    """How often the first domain's specialist is chosen, just after the others have had a turn."""
    blocks = np.repeat(np.arange(len(lengths)), lengths)
    domains = np.append(blocks, np.random.default_rng(seed).integers(len(lengths), size=60))
    stream = worlds.stream(np.where(domains[:, None] == np.arange(4), 0.9, 0.3), domains, seed=seed)
    chosen = evaluate(stream, rules="route").records["route"].choice[-60:]
    return np.mean(chosen[domains[-60:] == 0] == 0)


def test_a_domain_that_returns_is_remembered_though_the_mean_has_moved():
    shares = [returning([500, 2500], seed) for seed in range(3)]
    assert min(shares) > 0.8 and np.mean(shares) > 0.9


@pytest.mark.slow
def test_a_domain_that_returns_is_remembered_though_a_new_one_has_come_in_a_burst():
    assert np.mean([returning([500, 1500, 1000], seed) for seed in range(3)]) > 0.8


@either_feedback
def test_peers_join_and_leave(feedback):
    chances = worlds.steady(1500, [0.6, 0.4, 0.3, 0.95])
    chances[:500, 3] = chances[1000:, 3] = np.nan
    result = route(chances, feedback=feedback)
    assert share(result, "d", 0, 500) == share(result, "d", 1000) == 0
    assert share(result, "d", 600, 1000) > 0.9
    assert share(result, "a", 1100) > 0.8
    assert result.evidence[500, 3] == 0


@either_feedback
def test_a_peer_that_joins_later_changes_no_earlier_estimate(feedback):
    chances = worlds.steady(200, [0.6, 0.4, 0.3, 0.95])
    chances[:150, 3] = np.nan
    records = worlds.records(chances)
    without, joined = (
        evaluate(from_records(r), rules="route", feedback=feedback, keep_estimates=True)
        for r in (records[:150], records)
    )
    np.testing.assert_allclose(joined.probabilities[:150, :3], without.probabilities, atol=1e-3)


@pytest.mark.parametrize("at", [0, 300])
def test_one_outsized_vector_does_no_lasting_harm(at):
    rng = np.random.default_rng(0)
    domains = rng.integers(4, size=1200)
    vectors = rng.normal(size=(4, 64))[domains] + 0.3 * rng.normal(size=(1200, 64))
    vectors[at] *= 1e9
    result = route(1.0 * (domains[:, None] == np.arange(4)), domains, vectors=vectors)
    assert result.credit("route")[at + 100 :].mean() > 0.99


def test_half_credit_is_evidence_and_a_null_is_not():
    labels = {"a": 0.75, "b": 0.5, "c": None, "d": False}
    stream = from_records([{"peers": {p: {"correct": y} for p, y in labels.items()}}] * 400)
    result = evaluate(stream, rules="route", keep_estimates=True)
    np.testing.assert_allclose(result.probabilities[-1, [0, 1, 3]], [0.75, 0.5, 0], atol=0.05)
    assert result.evidence[-1, 1] == result.evidence[-1, 0] > result.evidence[-1, 2] == 0
    assert result.accuracy["route"] == pytest.approx(0.75, abs=0.01)


def test_evidence_counts_the_labels_on_like_tasks():
    domains = np.random.default_rng(0).choice(4, 1500, p=[0.4, 0.3, 0.27, 0.03])
    chances = worlds.steady(1500, [0.5] * 4)
    evidence = route(chances, domains, vectors=np.eye(4)[domains]).evidence[1000:, 0]
    assert evidence[domains[1000:] == 0].mean() > 3 * evidence[domains[1000:] == 3].mean()
    blind = route(chances[:50], vectors=np.zeros((50, 1))).evidence[:, 0]
    np.testing.assert_allclose(blind, np.arange(50), rtol=0.01)


def test_logged_propensities_are_the_real_chances_of_each_choice():
    # Then, for each peer, the mean of (1 if chosen, else 0) / propensity is 1.
    record = route(worlds.steady(12_000, [0.8, 0.79, 0.78, 0.77]), feedback="chosen").records[
        "route"
    ]
    assert record.propensity[0] == pytest.approx(0.25)
    assert record.propensity.min() >= routing.FLOOR / 4 * 0.999
    assert np.mean(1 / record.propensity) == pytest.approx(4, rel=0.25)
    propensities = np.tile([0.2, 0, 0.7, 0.1], (1000, 1))
    drawn = choice.draw(jnp.asarray(propensities), (jnp.arange(1000) + 0.5) / 1000)
    assert np.bincount(drawn).tolist() == [200, 0, 700, 100]


def test_abstention_keeps_the_tasks_that_it_can_do():
    domains = np.random.default_rng(0).integers(2, size=1500)
    chances = np.where(domains[:, None] == 0, [0.95, 0.6, 0.5, 0.5], 0.3)
    result = route(chances, domains, abstain_below=0.7)
    found = result.summary()["abstention"]["route"]
    assert found["coverage"] == pytest.approx(0.5, abs=0.05)
    assert found["accuracy_when_decided"] > 0.9
    assert result.choices("route").count(None) == round(1500 * (1 - found["coverage"]))
    assert result.accuracy["route"] == pytest.approx(
        found["coverage"] * found["accuracy_when_decided"]
    )


# The dear peer gains 0.6 in domain 0 and 0.05 in domain 1, so money belongs in domain 0.
DOMAINS = np.random.default_rng(0).integers(2, size=4000)
CHANCES = np.where(DOMAINS[:, None] == 0, [0.3, 0.2, 0.2, 0.9], [0.85, 0.2, 0.2, 0.9])


@either_feedback
@pytest.mark.parametrize("unit", [1e-6, 1e3])
def test_a_budget_is_kept_and_spent_where_it_helps(feedback, unit):
    result = route(
        CHANCES, DOMAINS, unit * np.array([1, 2, 2, 11]), budget=5 * unit, feedback=feedback
    )
    record = result.records["route"]
    assert 4.7 * unit < record.cost.mean() <= 5 * unit
    assert np.mean(DOMAINS[record.choice == 3] == 0) > 0.9


def test_it_gives_up_about_the_accuracy_allowed_and_no_more():
    record = route(CHANCES, DOMAINS, [1, 2, 2, 11], give_up=0.1).records["route"]
    lost = 0.9 - CHANCES[np.arange(4000), record.choice].mean()
    assert 0.07 < lost < 0.11
    assert record.cost.mean() < 5.2  # the best policy spends 4.75


def test_the_dear_peer_is_still_tried():
    result = route(worlds.steady(100, [0.5] * 4), costs=[1, 1, 1, 100], budget=2, feedback="chosen")
    assert "d" in result.choices("route")


def test_exploring_does_not_break_a_budget_beside_a_very_dear_peer():
    result = route(CHANCES, DOMAINS, [1, 1, 1, 2000], budget=2, feedback="chosen")
    assert result.records["route"].cost.mean() <= 2


def test_a_peer_that_gives_no_cost_is_not_taken_for_free():
    records = worlds.records(worlds.steady(300, [0.5, 0.5, 0.5, 0.9]), costs=[1, 2, 10, None])
    records[-1]["peers"]["d"]["cost"] = 10
    assert share(evaluate(from_records(records), rules="route", budget=2), "d", 0) < 0.2


def test_an_impossible_budget_takes_the_cheapest_peer_and_says_so():
    result = route(CHANCES[:300], DOMAINS[:300], [3, 2, 4, 11], budget=0)
    assert share(result, "b", 1) == 1
    assert "over the budget" in result.summary()["notes"][0]


def test_the_cost_curve_rises_and_equals_evaluate():
    stream = worlds.stream(CHANCES, DOMAINS, costs=[1, 2, 2, 11])
    curve = cost_curve(stream)
    assert (curve.budgets[0], curve.budgets[-1]) == pytest.approx((1, 11))
    assert np.all(np.diff(curve.accuracies[:6]) > 0)
    assert np.all(curve.costs <= curve.budgets * 1.01)
    alone = evaluate(stream, rules="route", budget=curve.budgets[3])
    assert alone.accuracy["route"] == curve.accuracies[3]


def test_routing_by_cost_needs_costs():
    with pytest.raises(InputError, match="peer 'c' has no cost"):
        route(CHANCES[:5], costs=[1, 1, None, 1], budget=1)


def test_an_expected_cost_follows_a_change_of_price():
    paid = jnp.repeat(jnp.array([[1.0, 1.0], [3.0, jnp.nan]]), 2000, axis=0)
    rule = Default(Forecaster(rank=2), follows_costs=True)
    found = jax.jit(rule.step)(rule.init(2), batch_of(paid))[0].costs.costs
    np.testing.assert_allclose(found, [3 - 2 * (1 - 1 / 500) ** 2000, 1], rtol=1e-3)
