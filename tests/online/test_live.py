"""The live memory against `evaluate`, and against the inputs that broke similar tools."""

import math
import threading

import jax
import numpy as np
import pytest

from sigmamem_jax import SigmaMem, errors, events, relations
from sigmamem_jax.errors import InputError
from sigmamem_jax.evaluation import evaluate
from sigmamem_jax.online import warm_start
from sigmamem_jax.policies.default.forecast import Forecaster
from tests import worlds
from tests.worlds import PEERS, answers_of, labels_of

THREE = PEERS[:3]


def some_absent(count, seed=0):
    chances, domains = worlds.specialists(count, seed)
    chances[np.random.default_rng(seed).random(count) < 0.2, 0] = np.nan
    return worlds.records(chances, domains, seed=seed, costs=[1, 2, 3, 4])


def probabilities(memory, task):
    estimates = memory.explain(task)
    return [estimates[peer].probability for peer in memory.peers]


def taught(peers=THREE, count=60, feedback="full", **settings):
    """A memory in which a is right, and all the others wrong."""
    memory = SigmaMem(peers, feedback=feedback, **settings)
    for t in range(count):
        memory.record(f"task {t}", {peer: peer == "a" for peer in peers})
    return memory


def test_with_full_feedback_it_decides_as_evaluate_does():
    records, memory = some_absent(300), SigmaMem(PEERS, feedback="full")
    replayed = evaluate(events.from_records(records), rules="route,vote", keep_estimates=True)
    routes, votes, found = [], [], np.full((300, 4), np.nan)
    for t, record in enumerate(records):
        routes.append(memory.route(record["task"], available=record["peers"]))
        votes.append(memory.vote(record["task"], answers_of(record), join=routes[-1].id).answer)
        memory.feedback(routes[-1].id, labels_of(record))
        for peer, estimate in routes[-1].estimates.items():
            found[t, PEERS.index(peer)] = estimate.probability
    np.testing.assert_allclose(found, replayed.probabilities, atol=1e-3)
    assert np.mean(np.array([route.peer for route in routes]) == replayed.choices("route")) > 0.99
    assert np.mean(np.array(votes) == replayed.choices("vote")) > 0.99


@pytest.mark.parametrize("budget", [None, 2.0])
def test_with_chosen_feedback_it_decides_as_evaluate_does(budget):
    records, memory = some_absent(300), SigmaMem(PEERS, seed=3, budget=budget)
    stream, routes = events.from_records(records), []
    replayed = evaluate(stream, rules="route", feedback="chosen", seed=3, budget=budget)
    for record in records:
        made = memory.route(record["task"], available=record["peers"])
        entry = record["peers"][made.peer]
        memory.feedback(made.id, {made.peer: entry["correct"]}, costs={made.peer: entry["cost"]})
        routes.append(made.peer)
    assert routes == replayed.choices("route")


def test_a_large_pool_with_its_sparse_writes_learns_what_a_small_one_does():
    small, large = SigmaMem(THREE), SigmaMem([*THREE, *(f"idle {n}" for n in range(70))])
    for record in worlds.records(worlds.steady(31, [0.9, 0.5, 0.2])):
        for memory in (small, large):
            memory.feedback(memory.route(record["task"], available=THREE).id, labels_of(record))
    found, expected = (m.route(record["task"], available=THREE).estimates for m in (large, small))
    for peer in THREE:
        assert found[peer].evidence == pytest.approx(expected[peer].evidence, rel=1e-4)
        assert found[peer].probability == pytest.approx(expected[peer].probability, abs=1e-4)


def test_a_warm_start_is_the_same_as_recording_each_event(monkeypatch):
    monkeypatch.setattr(warm_start, "MIN_REPLAYED", 32)
    records = some_absent(210)
    slow, fast = SigmaMem(PEERS, feedback="full"), SigmaMem(feedback="full")
    for record in records:
        slow.record(record["task"], labels_of(record), answers=answers_of(record))
    fast.learn(records[:10])
    fast.learn(records[10:])
    assert (fast.events, fast.peers) == (210, slow.peers)
    for record in some_absent(5, seed=1):
        found, expected = (m.vote(record["task"], answers_of(record)) for m in (fast, slow))
        assert (found.id, found.answer) == (expected.id, expected.answer)
        assert found.confidence == pytest.approx(expected.confidence, abs=1e-3)


def test_a_late_label_enters_at_the_weight_it_would_have_decayed_to():
    prompt, late = SigmaMem(THREE, feedback="full"), SigmaMem(THREE, feedback="full")
    prompt.feedback(prompt.route("first").id, {"a": True, "b": False})
    waiting = late.route("first")
    for memory in (prompt, late):
        memory.route_many(["other"] * 25)
    late.feedback(waiting.id, {"b": False, "a": True})
    assert late.standings()["a"].evidence == pytest.approx(Forecaster().task_decays[0] ** 25)
    np.testing.assert_allclose(probabilities(late, "first"), probabilities(prompt, "first"), 1e-5)


def test_decisions_graded_out_of_order_after_a_restart_meet_their_own_tasks(tmp_path):
    tasks, memory = np.eye(32, dtype=np.float32)[:3], SigmaMem(THREE, feedback="full")
    first, _, third = memory.route_many(tasks)
    memory.save(tmp_path)
    memory = SigmaMem.load(tmp_path)
    memory.feedback(third.id, {"a": True})
    memory.feedback(first.id, {"b": True})
    evidence = [[memory.explain(task)[peer].evidence for task in tasks] for peer in THREE]
    np.testing.assert_allclose(evidence, [[0, 0, 1], [1, 0, 0], [0, 0, 0]], atol=0.01)
    assert len(memory.pending) == 1


def test_feedback_counts_once_and_a_bad_call_teaches_nothing():
    memory = SigmaMem(THREE, feedback="full")
    id = memory.route("task").id
    assert [memory.feedback(id, {"a": True}) for _ in range(2)] == [1, 0]
    for arguments, message in [
        (("nothing", {"a": True}), "no decision 'nothing'"),
        ((id, {"b": True, "z": True}), "no peer 'z'"),
        ((id, {"b": True, "c": 7}), "peer 'c'.*7"),
        ((id, {"b": True, "a": False}), "already has the label 1"),
        ((id, [True]), "dictionary from peer to label"),
    ]:
        with pytest.raises(InputError, match=message):
            memory.feedback(*arguments)
    with pytest.raises(InputError, match="no decision"):
        memory.feedback_many({id: {"b": True}, "nothing": {"a": True}})
    with pytest.raises(InputError, match="would see its labels"):
        memory.vote("task", {"a": "1"}, join=id)
    assert [record.evidence for record in memory.standings().values()] == [1, 0, 0]


@pytest.mark.parametrize("ungraded", [None, math.nan])
def test_partial_credit_counts_and_an_ungraded_label_does_not(ungraded):
    memory, without = SigmaMem(THREE, feedback="full"), SigmaMem(THREE, feedback="full")
    for t in range(40):
        memory.feedback(memory.route(f"task {t}").id, {"a": True, "b": ungraded, "c": 0.75})
        without.feedback(without.route(f"task {t}").id, {"a": True, "c": 0.75})
    assert [r.accuracy for r in memory.standings().values()] == [1, None, pytest.approx(0.75)]
    assert dict(memory.explain("task")) == dict(without.explain("task"))


@pytest.mark.parametrize(
    ("answers", "answer", "supporters"),
    [
        ([None, None, "B"], "B", "c"),
        ([None, None, None], None, ""),
        (["1,000", "1000.0", " $1000 "], "1,000", "abc"),
        (["(b)", "B.", "c"], "(b)", "ab"),
        (["2024-01-01", "2024-01-01", "2022"], "2024-01-01", "ab"),
    ],
)
def test_answers_are_grouped(answers, answer, supporters):
    vote = SigmaMem(THREE, feedback="full").vote("task", dict(zip(THREE, answers, strict=True)))
    assert (vote.answer, vote.supporters) == (answer, tuple(supporters))


@pytest.mark.parametrize("feedback", ["chosen", "full"])
def test_only_available_peers_are_chosen_and_an_empty_memory_tries_each(feedback):
    memory = taught(feedback=feedback)
    assert memory.route("task", top=5).peers[0] == "a"
    assert sorted(memory.route("task", available=["c", "b"], top=5).peers) == ["b", "c"]
    with pytest.raises(InputError, match="no peer is available"):
        memory.route("task", available=[])
    decisions = SigmaMem(THREE, feedback=feedback).route_many([""] * 20)
    assert {made.peer for made in decisions} == set(THREE)
    assert all(made.confidence == pytest.approx(0.5) for made in decisions)


def test_neither_the_order_of_peers_nor_batching_nor_looking_changes_anything():
    tasks = worlds.tasks(np.arange(70) % 4, np.random.default_rng(0))
    plain, watched = taught(feedback="chosen", count=2), taught(THREE[::-1], 2, "chosen")
    found = []
    for task in tasks:
        preview, _, _ = watched.explain(task), watched.standings(), watched.profile("b")
        found.append(watched.route(task))
        assert preview["b"].probability == pytest.approx(found[-1].estimates["b"].probability)
    assert found == plain.route_many(tasks)


def test_a_rare_peer_that_becomes_the_best_is_found():
    memory, rng, chosen = SigmaMem(THREE), np.random.default_rng(0), []
    for t in range(3000):
        chances = {"a": 0.7, "b": 0.5, "c": 0.5 if t < 1000 else 0.95}
        made = memory.route("")
        memory.feedback(made.id, {made.peer: rng.random() < chances[made.peer]})
        chosen.append(made.peer)
    assert chosen[500:1000].count("a") > 400 and chosen[-500:].count("c") > 400


def test_a_peer_unseen_for_a_million_events_has_a_finite_score():
    memory = taught(count=3)
    timeline = memory._state.timeline
    for _ in range(64):
        memory.route("", available=["b"])
    # A million ticks at once: only the lazy scales depend on their number.
    state = timeline.engine.state
    faded = jax.tree.map_with_path(
        lambda path, leaf: leaf * 0.99995**1e6 if "scale" in jax.tree_util.keystr(path) else leaf,
        state,
    )
    timeline.engine = type(timeline.engine)(timeline.engine.rules, timeline.engine.layout, faded)
    memory.route_many([""] * 40, available=["b"])
    assert memory.explain("task")["a"].probability == pytest.approx(0.5, abs=0.05)


def test_peers_come_and_go_without_compiling_and_inherit_nothing():
    memory, compiled = taught(PEERS), []
    waiting = memory.route("task")
    memory.standings()

    def listen(name, *_, **__):
        compiled.extend([name] * ("jaxpr_to_mlir" in name))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        memory.rename_peer("b", "z")
        memory.feedback(waiting.id, {"z": True})
        memory.remove_peer("a")
        for name in ("a", "e", "f"):
            memory.add_peer(name)
        memory.route_many(["task"] * 40)
        assert not compiled
        jax.jit(lambda x: x + 1)(1)
        assert compiled
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    records = memory.standings()
    assert records["a"] == records["e"] == (None, 0, None, None)
    assert records["z"].accuracy == pytest.approx(1 / 61, rel=0.01)
    with pytest.raises(InputError, match="joined after"):
        memory.feedback(waiting.id, {"e": True})


def test_feedback_for_a_peer_that_has_left_is_passed_over(tmp_path):
    memory = SigmaMem(PEERS, feedback="full")
    before = memory.route("one")
    memory.remove_peer("a")
    after = memory.route("two")
    memory.save(tmp_path)
    memory = SigmaMem.load(tmp_path)
    with pytest.raises(InputError, match="no peer 'a'"):
        memory.feedback(after.id, {"a": True})
    memory.add_peer("a")
    labels = {before.id: {"a": True, "b": True}}
    assert memory.feedback_many(labels, costs={after.id: {"c": 2}}) == 1
    found = memory.standings()
    assert (found["a"].evidence, found["b"].accuracy, found["c"].cost) == (0, 1, 2)


def test_a_refused_call_does_not_decide_the_encoder():
    memory = SigmaMem(THREE)
    with pytest.raises(InputError, match="no peer 'z'"):
        memory.route([1.0, 2.0], available=["z"])
    memory.route("task")
    assert memory.encoder == "hashed"
    with pytest.raises(InputError, match="Give dictionaries"):
        memory.feedback_many([])


def test_a_service_can_tell_its_errors_apart(tmp_path):
    memory = SigmaMem(THREE)
    with pytest.raises(errors.NoPeerError):
        memory.route("task", available=[])
    with pytest.raises(errors.UnknownDecisionError):
        memory.feedback("1-abc", {"a": True})
    with pytest.raises(errors.NotSavedError):
        SigmaMem.load(tmp_path)
    memory.save(tmp_path)
    SigmaMem.load(tmp_path).save(tmp_path)
    with pytest.raises(errors.ConflictError):
        memory.save(tmp_path)


def test_outgrowing_the_capacity_keeps_every_record():
    memory = taught()
    before = memory.explain("task")
    memory.add_peer("0 first")
    for peer, estimate in memory.explain("task", available=THREE).items():
        assert estimate.probability == pytest.approx(before[peer].probability, abs=1e-5)


def test_pending_decisions_are_bounded():
    memory = SigmaMem(THREE, max_pending=5)
    decisions = memory.route_many([f"task {t}" for t in range(8)])
    assert memory.pending == [made.id for made in decisions[3:]]
    with pytest.raises(InputError, match="expired"):
        memory.feedback(decisions[2].id, {"a": True})


def test_threads_lose_no_label():
    memory = SigmaMem(THREE, feedback="full")

    def work(peer):
        for t in range(100):
            memory.feedback(memory.route(f"{peer} {t}").id, {peer: True})

    threads = [threading.Thread(target=work, args=[peer]) for peer in THREE]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    expected = np.sum(Forecaster().task_decays[0] ** np.arange(300))
    assert sum(r.evidence for r in memory.standings().values()) == pytest.approx(expected, abs=0.05)
    assert (memory.events, memory.pending) == (300, [])


@pytest.mark.parametrize("max_pending", [1, 10_000])
def test_a_selection_is_the_published_rule_on_earlier_labels(max_pending, tmp_path):
    memory, state = SigmaMem(PEERS, feedback="full", max_pending=max_pending), relations.init(4)
    for record, utilities in zip(
        worlds.records(*worlds.specialists(30)),
        np.random.default_rng(0).random((30, 4)),
        strict=True,
    ):
        made = memory.select(record["task"], scores=dict(zip(PEERS, utilities, strict=True)))
        expected = relations.select(state, utilities)
        assert made.peer == PEERS[expected.peer]
        np.testing.assert_allclose([*made.expectations.values()], expected.expectations, atol=1e-5)
        memory.feedback(made.id, labels_of(record))
        state = relations.write(state, 2.0 * np.array([*labels_of(record).values()]) - 1)
        if memory.events == 20:
            memory.save(tmp_path)
            memory = SigmaMem.load(tmp_path)


def test_vote_many_and_select_many_are_the_same_as_one_by_one():
    records = worlds.records(*worlds.specialists(40))
    tasks, answers = [r["task"] for r in records], [*map(answers_of, records)]
    scores = [
        dict(zip(PEERS, row, strict=True)) for row in np.random.default_rng(0).random((40, 4))
    ]
    together, apart = taught(PEERS), taught(PEERS)
    assert together.vote_many(tasks, answers) == [*map(apart.vote, tasks, answers)]
    expected = [apart.select(task, scores=one) for task, one in zip(tasks, scores, strict=True)]
    assert together.select_many(tasks, scores=scores) == expected
    with pytest.raises(InputError, match="40 tasks and 39 answers"):
        together.vote_many(tasks, answers[1:])
    with pytest.raises(InputError, match="no peer 'z'"):
        together.select_many(tasks[:2], scores=[scores[0], {"z": 1}])
    assert together.events == apart.events


@pytest.mark.parametrize("keep_text", [True, False])
def test_a_profile_shows_the_domain_and_the_twin(keep_text, tmp_path):
    memory = SigmaMem(PEERS, feedback="full", keep_text=keep_text)
    for record in worlds.records(*worlds.specialists(500)):
        labels = labels_of(record)
        memory.record(record["task"], labels | {"d": labels["a"]})
    profile = memory.profile("a")
    best = profile.strengths[0]
    assert best.accuracy > 0.7 and profile.weaknesses[0].accuracy < 0.4
    assert [example[:2] for example in best.examples] == ["d0"] * 3 * keep_text
    assert profile.errs_with == {"d": pytest.approx(1)}
    memory.save(tmp_path)
    [details] = tmp_path.glob("*/details.json")
    assert ("d0w" in details.read_text()) == keep_text


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.route(np.ones(5)), "has 5 numbers"),
        (lambda m: m.route(np.full(32, np.nan)), "is nan"),
        (lambda m: m.route("text"), "no encoder for text"),
        (lambda m: m.route(None), "Give text, chat messages or a vector"),
        (lambda m: m.route(np.ones(32), available="a"), "list of names"),
        (lambda m: m.add_peer("a"), "already a peer 'a'"),
        (lambda m: m.select(np.ones(32), scores={"a": math.nan}), "finite number"),
        (lambda m: SigmaMem(THREE, feedback="some"), "Give chosen"),
        (lambda m: SigmaMem(THREE, costs={"z": 1}), "no peer 'z'"),
    ],
)
def test_a_bad_call_is_refused_and_opens_no_event(call, message):
    memory = SigmaMem(THREE)
    memory.route(np.ones(32))
    with pytest.raises(InputError, match=message):
        call(memory)
    assert memory.events == 1


@pytest.mark.slow
def test_70_000_peers():
    memory = SigmaMem([f"p{n}" for n in range(70_000)], feedback="full", rank=4)
    memory.feedback(memory.route("task").id, {"p69999": True})
    assert memory.route("task").peer == "p69999"
