"""A user's rules, beside ours, on a log and in a simulation."""

import csv
import json
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import rival_rules
from scipy.special import ndtr

from sigmamem_jax import InputError, competence
from sigmamem_jax.evaluation import evaluate
from sigmamem_jax.events import demo_stream, from_records
from sigmamem_jax.policies import (
    Beta,
    Decisions,
    Default,
    Explorer,
    Majority,
    Paper,
    Rule,
    Voter,
    Wrapper,
    check_rule,
)
from sigmamem_jax.report import write_report
from sigmamem_jax.simulation import World, simulate
from tests.worlds import LOG

WORLD = World(peers=7, events=700, churn=0.3, graded=0.8)
STREAM = from_records(LOG)


@dataclass(frozen=True)
class OwnBeta(Rule):
    decay: float = 0.9

    def init(self, peers):
        return jnp.ones((2, peers))

    def choose(self, state, event):
        return state[0] / state.sum(axis=0)

    def update(self, state, event):
        after = self.decay * state + jnp.stack([event.labels, 1 - event.labels])
        return jnp.where(event.graded[None], after, state)


class OwnMajority(Rule):
    kind = "vote"

    def choose(self, state, event):
        return jnp.ones(len(event.present))


@dataclass(frozen=True)
class Stepping(Rule):
    """Decides by a function of its state and the whole batch."""

    decide: object

    def init(self, peers):
        return jnp.zeros(peers)

    def step(self, state, batch):
        scores = jnp.where(batch.present, self.decide(state, batch), -jnp.inf)
        return state + batch.outcomes.sum(axis=0), Decisions(scores.argmax(axis=1))


@dataclass(frozen=True)
class Always(Rule):
    peer: int

    def choose(self, state, event):
        return self.peer


def earlier(state, batch):
    return state[None] + batch.outcomes.cumsum(axis=0) - batch.outcomes


PEEKING = Stepping(lambda state, batch: earlier(state, batch) + 5 * batch.outcomes)
TWINS = {"mine": OwnBeta(), "beta": "beta", "my vote": OwnMajority(), "most": "majority"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", [{}, {"feedback": "chosen"}, {"delay": 40}, {"label_budget": 0.3}]
)
def test_on_a_log_a_copy_of_our_rule_decides_as_ours_does(settings):
    found = evaluate(STREAM, rules=TWINS | {"ours": "route"}, **settings)
    assert found.choices("mine") == found.choices("beta")
    if settings.get("feedback") == "chosen":
        assert "my vote did not run" in " ".join(found.summary()["notes"])
    else:
        assert found.choices("my vote") == found.choices("most")
    assert found.choices("ours") == evaluate(STREAM, rules="route", **settings).choices("route")


@pytest.mark.slow
@pytest.mark.parametrize("changes", [{}, {"feedback": "chosen"}, {"peers": 60, "present": 4}])
def test_in_a_world_a_copy_of_our_rule_earns_what_ours_does(changes):
    found = simulate(WORLD.changed(**changes), rules=TWINS, seeds=2, keep_states=True)
    np.testing.assert_array_equal(found.traffic["mine"], found.traffic["beta"])
    np.testing.assert_allclose(found.states["mine"], found.states["beta"], rtol=1e-5)
    if "feedback" not in changes:
        np.testing.assert_array_equal(found.accuracy["my vote"], found.accuracy["most"])
    assert found.difference("mine", "beta") == (0, 0, 0)


@pytest.mark.slow
def test_the_key_names_the_rule_even_if_a_built_in_has_that_name(tmp_path):
    odd = "_my $x$ <b>/1.2"
    rules = {"beta": Always(1), "route": Always(2), odd: "route", "best": "best_fixed"}
    found = evaluate(STREAM, rules=rules)
    assert set(found.choices("beta")) <= {"b", None} and set(found.choices("route")) <= {"c", None}
    summary = found.summary()
    assert list(summary["accuracy"]) == list(rules) and "best_fixed" in summary
    gap = summary["versus_first"]["differences"][odd]
    assert gap["low"] < found.accuracy[odd] - found.accuracy["beta"] < gap["high"]
    simulated = simulate(WORLD, rules={odd: OwnBeta(), "beta": Always(1)}, out=tmp_path / "out")
    for result in (found, simulated):
        write_report(result, tmp_path / "r.html")
        assert "_my $x$ &lt;b&gt;/1.2" in (tmp_path / "r.html").read_text("utf-8")


class Frozen(Wrapper):
    def update(self, state, event):
        return state


@pytest.mark.slow
def test_built_in_rules_can_be_given_and_wrapped():
    class Blind(Wrapper):
        def step(self, state, batch):
            return self.rule.step(state, batch._replace(labels=batch.labels * jnp.nan))

    ours = {
        "a": Wrapper(Default()),
        "b": Paper(kind="vote"),
        "c": Blind(Beta()),
        "d": Frozen(OwnBeta()),
    }
    found = evaluate(STREAM, rules=ours | {"route": "route", "paper_vote": "paper_vote"})
    assert found.choices("a") == found.choices("route")
    assert found.choices("b") == found.choices("paper_vote")
    assert found.choices("c") == found.choices("d")
    assert found.choices("c") == evaluate(STREAM, rules="beta", feedback=0.0).choices("beta")


@pytest.mark.slow
def test_a_rule_that_ignores_refits_of_the_basis_loses_little_by_it():
    class OwnPaper(Rule):
        def init(self, peers):
            return competence.init(peers, 16)

        def choose(self, state, event):
            return competence.read(state, event.tasks.directions(16))

        def update(self, state, event):
            return competence.write(state, event.tasks.directions(16), event.outcomes, 1.0)

    found = evaluate(demo_stream(), rules={"mine": OwnPaper(), "exact": Paper(decay=1.0)})
    assert np.mean(np.equal(found.choices("mine"), found.choices("exact"))) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    "rule",
    [
        Default(voter=Voter()),
        Default(Explorer()),
        Paper(),
        Beta(),
        Majority(),
        Stepping(earlier),
        *rival_rules.RULES.values(),
    ],
    ids=lambda rule: type(rule).__name__,
)
def test_our_rules_pass_their_checks(rule):
    assert check_rule(rule) is None


class FalselySparse(rival_rules.Thompson):
    may_be_sparse = True


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "fault"),
    [
        (PEEKING, "its own labels"),
        (Stepping(lambda s, batch: jnp.nan_to_num(-batch.costs)), "its own labels or costs"),
        (Stepping(lambda s, batch: jnp.roll(batch.outcomes, -1, axis=0)), "a later event"),
        (
            Stepping(lambda s, batch: batch.groups == batch.groups[:, -1:]),
            "answers that it has not asked for",
        ),
        (Stepping(lambda state, batch: state[None]), "how events are batched"),
        (Stepping(lambda s, b: (b.clock[:, None] > 500) * b.outcomes), "its own labels"),
        (Always(np.full(8, np.nan)), "a score of NaN"),
        (Always(Decisions(np.ones(8), 2.0)), "confidence is no probability"),
        (Always(3), "absent"),
        (Always(8), "does not exist"),
        (FalselySparse(0.9), "sets may_be_sparse"),
    ],
)
def test_a_faulty_rule_fails_them(rule, fault):
    with pytest.raises(InputError, match=fault):
        check_rule(rule)


def test_a_rule_that_peeks_is_not_believed():
    with pytest.warns(UserWarning, match="figures of mine cannot be trusted"):
        found = evaluate(STREAM, rules={"mine": PEEKING, "beta": "beta"})
    assert found.accuracy["mine"] > found.accuracy["beta"] and found.verdict["mine"] == "unknown"
    with pytest.warns(UserWarning, match="its own labels"):
        assert "cannot be trusted" in repr(simulate(WORLD, rules={"mine": PEEKING}))


@pytest.mark.slow
@pytest.mark.parametrize("peer", [7, -3])
def test_a_peer_that_does_not_exist_earns_nothing(peer):
    on_log = evaluate(STREAM, rules={"mine": Always(peer)}).summary()
    simulated = simulate(WORLD, rules={"mine": Always(peer)}).summary()
    assert on_log["accuracy"]["mine"] == simulated["results"][0]["accuracy"]["mine"] == 0
    assert f"does not exist, on {len(STREAM)} events" in " ".join(on_log["notes"])
    assert "does not exist, on 700 events" in simulated["notes"][0]


@pytest.mark.slow
def test_a_rule_gets_a_new_key_for_each_event_and_seed():
    class Random(Rule):
        def choose(self, state, event):
            return jax.random.uniform(event.key, event.present.shape)

    first, again, other = (
        evaluate(STREAM, rules=[Random()], seed=s).choices("Random") for s in (0, 0, 1)
    )
    assert first == again != other
    shares = simulate(World(peers=4, events=4000), rules=Random()).traffic["Random"]
    np.testing.assert_allclose(shares, 0.25, atol=0.025)


@dataclass(frozen=True)
class Branching(OwnBeta):
    floor: float = 0.0

    def choose(self, state, event):
        return -super().choose(state, event) if self.floor > 0.5 else super().choose(state, event)


@pytest.mark.slow
def test_a_rules_fields_and_the_pools_size_and_the_rank_can_be_swept():
    sweep = {"mine.decay": [0.5, 0.99], "floor": [0, 1], "peers": [5, 7], "rank": [2, 4]}
    swept = simulate(WORLD, rules={"mine": Branching(), "paper_route": "paper_route"}, sweep=sweep)
    assert swept.runs[14] == {"mine.decay": 0.99, "floor": 1, "peers": 7, "rank": 2, "seed": 0}
    for i in (1, 14):
        decay, floor, peers, rank, _ = swept.runs[i].values()
        rules = {"mine": Branching(decay, floor), "paper_route": "paper_route"}
        alone = simulate(WORLD.changed(peers=peers), rules=rules, rank=rank)
        for name, accuracy in alone.accuracy.items():
            assert swept.accuracy[name][i] == pytest.approx(accuracy[0], abs=0.003)


SIGN = 1.0


@dataclass(frozen=True)
class Edited(OwnBeta):
    prior: np.ndarray = field(default_factory=lambda: np.zeros(7, np.float32))

    def choose(self, state, event):
        return SIGN * super().choose(state, event) + self.prior


@pytest.mark.slow
def test_an_edited_rule_reuses_no_checkpoint_and_no_compiled_program(tmp_path, monkeypatch):
    before = simulate(WORLD, rules={"mine": Edited()}, out=tmp_path)
    assert simulate(WORLD, rules={"mine": Edited()}, out=tmp_path).resumed_from == 700
    with pytest.raises(InputError, match="the rule mine does not compute what it did"):
        simulate(WORLD, rules={"mine": Edited(prior=np.arange(7.0))}, out=tmp_path)
    monkeypatch.setitem(globals(), "SIGN", -1.0)
    with pytest.raises(InputError, match="the rule mine does not compute what it did"):
        simulate(WORLD, rules={"mine": Edited()}, out=tmp_path)
    assert simulate(WORLD, rules={"mine": Edited()}).regret["mine"] > before.regret["mine"]


class Growing(OwnBeta):
    def update(self, state, event):
        return state.astype(int)


class Unpaired(Rule):
    def step(self, state, batch):
        return Decisions(batch.clock)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"mine": OwnBeta}, r"is the class OwnBeta. Give OwnBeta\(\)"),
        ({"mine": len}, "a subclass of Rule"),
        ({"mine": "routes"}, "no rule 'routes'"),
        ({3: OwnBeta()}, "a rule is named 3"),
        ({}, "Choose from route"),
        (None, "a subclass of Rule"),
        ([OwnBeta(), OwnBeta(0.5)], "two rules would be named OwnBeta"),
        ({"mine": Rule()}, "Give it a method choose"),
        ({"mine": Always(0.5)}, "a score for each peer or one peer's index"),
        ({"mine": Growing()}, r"Growing.update turned a state of float32"),
        ({"mine": Always((1, 0.5))}, "choose returned tuple"),
        ({"mine": Frozen(Beta())}, "calls neither. Override step"),
        ({"mine": Unpaired()}, "returned no pair"),
    ],
)
def test_a_wrong_argument_is_refused(rules, message):
    for run, on in ((evaluate, STREAM), (simulate, WORLD)):
        with pytest.raises(InputError, match=message):
            run(on, rules=rules)


@pytest.mark.slow
def test_a_rule_is_named_on_the_command_line(sigmamem, tmp_path):
    rule = "class First(Rule):\n    def choose(self, state, event):\n        return -event.outcomes"
    (tmp_path / "my_rules.py").write_text(f"from sigmamem_jax.policies import Rule\n{rule}\n")
    code, out, _ = sigmamem("evaluate log.jsonl --rules my_rules:First,b=beta --decisions d.csv")
    assert code == 0 and "against First" in out
    with (tmp_path / "d.csv").open() as file:
        assert {"First", "b"} <= set(next(csv.reader(file)))
    out = sigmamem("simulate --peers 7 --events 700 --rules x=my_rules:First,beta --json")[1]
    assert list(json.loads(out)["results"][0]["regret"]) == ["x", "beta"]
    for wrong, message in (("nowhere:First", "no module nowhere"), ("my_rules:Z", "has no Z")):
        code, _, err = sigmamem(f"simulate --rules {wrong}")
        assert code == 2 and message in err


@pytest.mark.slow
def test_bare_mem_is_the_dense_model_of_its_paper():
    rule, seen = rival_rules.BaReMem(rank=3, ridge=5.0), []

    class Spy(Wrapper):
        def step(self, state, batch):
            jax.debug.callback(
                lambda *row: seen.append(row), batch.tasks.coordinates, batch.outcomes
            )
            return self.rule.step(state, batch)

    [state] = simulate(WORLD.changed(events=512), rules=Spy(rule), keep_states=True).states["Spy"]
    precision, target, q = 5.0 * np.eye(22), np.zeros(22), np.array([0.5, -1, 2])
    for task, outcomes in zip(*seen[-1], strict=True):
        features = np.c_[np.kron(np.eye(7), task[:3]), np.ones(7)][outcomes != 0]
        precision, target = (
            precision + features.T @ features,
            target + outcomes[outcomes != 0] @ features,
        )
    features = np.c_[np.kron(np.eye(7), q), np.ones(7)]
    solved = np.linalg.solve(precision, features.T).T
    expected = ndtr(solved @ target / np.sqrt(1 + np.sum(solved * features, axis=1)))
    np.testing.assert_allclose(rule.probabilities(state, q), expected, atol=1e-4)
