import json
import shutil
import warnings
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sigmamem_jax import competence
from sigmamem_jax.errors import InputError
from sigmamem_jax.policies.registry import RULES, Options
from sigmamem_jax.policies.rule import Decisions, Rule
from sigmamem_jax.simulation import (
    Simulation,
    World,
    batching,
    draw,
    drawing,
    jobs,
    simulate,
    sizing,
    sweeps,
)
from sigmamem_jax.simulation.loop import Outcome
from tests.marks import slow
from tests.paths import FIXTURES

SMALL = World(peers=7, events=700, domains=3, shifts=[400], churn=0.3, graded=0.8, noise=0.05)
PAPER = {"rules": "paper_route,beta", "rank": 4}


def drawn(world, seed=0):
    """Every event at once, on the host."""
    plan, floats = drawing.Plan.of(world, rank=32)
    return jax.device_get(drawing.drawn(plan, floats, seed, jnp.arange(world.events)))


def test_a_world_has_the_accuracies_it_was_asked_for():
    table = [[0.9, 0.1], [0.5, 0.7], [0.0, 1.0]]
    _, truth = drawn(World(peers=3, domains=2, accuracies=table, events=20_000))
    found = [truth.right[truth.domain == domain].mean(axis=0) for domain in range(2)]
    np.testing.assert_allclose(np.transpose(found), table, atol=0.015)


def test_a_world_has_the_error_correlations_and_coincidences_it_was_asked_for():
    settings = {"task_correlation": 0.15, "family_correlation": 0.55, "coincidence": 0.6}
    world = World(peers=6, families=3, spread=0, specialty=0, events=40_000, options=5, **settings)
    batch, truth = drawn(world)
    kin = np.arange(6)[:, None] % 3 == np.arange(6) % 3
    expected = np.where(np.eye(6), 1, np.where(kin, 0.55, 0.15))
    np.testing.assert_allclose(np.corrcoef(truth.right.T), expected, atol=0.02)
    same = batch.groups[:, :1] == batch.groups
    for other, chance in [(1, 1 / 4), (3, 0.6**2 + (1 - 0.6**2) / 4)]:
        wrong = ~truth.right[:, 0] & ~truth.right[:, other]
        assert same[wrong, other].mean() == pytest.approx(chance, abs=0.02)
    assert (same == truth.right)[truth.right[:, 0]].all()


def test_skills_drift_and_shift_and_peers_come_and_go_as_asked():
    settings = {"drift": 0.1, "shifts": [1000], "shift_share": 0.25, "churn": 0.4}
    batch, truth = drawn(World(peers=1000, domains=1, events=2000, **settings))
    for chances in truth.chances[[0, -1]]:
        assert chances.mean() == pytest.approx(0.6, abs=0.015)
        assert chances.var() == pytest.approx((0.1**2 + 0.25**2) / 3, rel=0.12)
    steps = np.abs(np.diff(truth.chances, axis=0))
    assert 0.9e-4 < np.delete(steps, 999, axis=0).max() < 1.02e-4
    assert (steps[999] > 2e-4).sum() == pytest.approx(250, abs=2)
    assert [(~batch.present[t]).sum() for t in (0, -1)] == [200, 200]
    assert np.abs(np.diff(batch.present, axis=0)).sum(axis=0).max() == 1
    assert (np.isnan(batch.labels) == ~batch.present).all()


def test_colluders_turncoats_and_noisy_labels():
    settings = {"colluders": 0.3, "turncoats": 0.2, "graded": 0.4, "noise": 0.1}
    batch, truth = drawn(World(peers=10, events=8000, **settings))
    colluders, turncoats = (truth.chances[0] == np.float32(chance) for chance in (0.2, 0.95))
    assert (colluders.sum(), turncoats.sum()) == (3, 2)
    assert not np.ptp(batch.groups[:, colluders], axis=1).any()
    assert truth.right[:, colluders].mean() == pytest.approx(0.2, abs=0.015)
    halves = truth.right[:, turncoats].reshape(2, -1).mean(axis=1)
    assert halves == pytest.approx([0.95, 0.05], abs=0.015)
    seen = ~np.isnan(batch.labels)
    assert seen.mean() == pytest.approx(0.4, abs=0.01)
    assert (batch.labels != truth.right)[seen].mean() == pytest.approx(0.1, abs=0.01)


@pytest.mark.parametrize(
    "changes", [{}, {"feedback": "chosen"}, *slow({"peers": 50, "present": 6})]
)
def test_a_simulation_is_the_float64_loop_that_decides_before_it_learns(changes):
    world = SMALL.changed(**changes)
    (batch, truth), matrices = drawn(world, seed=2), np.zeros((world.peers, 4, 4))
    right = regret = 0
    for t, here in enumerate(batch.present):
        peers = np.arange(world.peers) if batch.members is None else batch.members[t]
        phi = batch.tasks.coordinates[t, :4] / np.linalg.norm(batch.tasks.coordinates[t, :4])
        scores, columns = (matrices[peers] @ phi @ phi)[here], np.flatnonzero(here)
        chosen = columns[scores.argmax() if np.ptp(scores) else t % len(columns)]
        right += truth.right[t, chosen]
        regret += truth.chances[t, here].max() - truth.chances[t, chosen]
        outcomes = np.nan_to_num(2 * batch.labels[t] - 1)
        outcomes *= world.feedback == "full" or np.arange(len(peers)) == chosen
        matrices *= 0.98
        matrices[peers] += outcomes[:, None, None] * np.outer(phi, phi)
    found = simulate(world, rules="paper_route", rank=4, decay=0.98, seed=2)
    assert found.accuracy["paper_route"] == pytest.approx([right / 700], abs=1.5 / 700)
    assert found.regret["paper_route"] == pytest.approx([regret], abs=0.3)
    if not world.present:
        assert found.accuracy["best_fixed"] == pytest.approx([truth.right.mean(axis=0).max()])


@pytest.mark.slow
def test_a_sweep_gives_what_its_runs_give_alone():
    swept = simulate(SMALL, **PAPER, seeds=2, sweep={"decay": [0.5, 0.99], "noise": [0, 0.3]})
    assert swept.runs[5] == {"decay": 0.99, "noise": 0, "seed": 1}
    for i in (2, 5):
        decay, noise, seed = swept.runs[i].values()
        alone = simulate(SMALL.changed(noise=noise), **PAPER, decay=decay, seed=seed)
        for name, regret in alone.regret.items():
            assert swept.regret[name][i] == pytest.approx(regret[0], rel=1e-3)
        assert swept.accuracy["best_fixed"][i] == alone.accuracy["best_fixed"][0]
    row = next(row for row in swept.rows() if row.items() >= swept.runs[5].items())
    assert (row["rule"], row["regret"]) == ("paper_route", swept.regret["paper_route"][5])
    assert "decay = 0.99, noise = 0.3: paper_route=" in repr(swept)
    assert swept.plot()._repr_png_().startswith(b"\x89PNG")
    assert len(swept.summary()["results"]) == 4
    paper, beta, *over_time = swept.plot().axes  # of two settings: a panel a rule, a line a value
    assert [len(axes.lines) for axes in (paper, beta)] == [2, 2] and len(over_time) == 8
    expected = 100 * swept.accuracy["paper_route"].reshape(2, 2, 2).mean(axis=2)
    np.testing.assert_allclose([line.get_ydata() for line in paper.lines], expected.T)


@pytest.mark.slow
def test_drawn_events_are_those_that_are_simulated():
    drawn = draw(SMALL, rank=4, seed=1)
    _, scores = competence.replay(competence.init(7, 4), drawn.directions, drawn.outcomes, 0.877)
    chosen = jnp.where(drawn.present, scores, -jnp.inf).argmax(axis=1)
    found = simulate(SMALL, **PAPER, seed=1).accuracy["paper_route"]
    assert found == pytest.approx([np.asarray(drawn.right)[range(700), chosen].mean()], abs=0.005)
    np.testing.assert_array_equal(draw(SMALL, rank=4, seed=1, start=690).right, drawn.right[690:])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Last(Rule):
    def step(self, state, batch):
        return state, {"last": Decisions(jnp.full_like(batch.clock, 1))}


def test_a_rule_of_ones_own_has_the_regret_that_it_must():
    world = World(peers=2, domains=1, accuracies=[[0.9], [0.6]], events=1001)
    found = simulate(world, rules={"last": Last()})
    assert found.regret["last"] == pytest.approx([0.3 * 1001], rel=1e-4)
    np.testing.assert_allclose(found.curves["ideal"], 0.9, rtol=1e-5)


def test_recovery_is_the_time_until_the_loss_is_back():
    loss = np.full((1, 500), 0.05)
    loss[:, 100:130], loss[:, 400:] = 0.5, 0.2
    outcomes, rules = (
        [{"route": Outcome(20 * loss[0], 20 * loss[0], [0])}],
        {"route": RULES["route"]},
    )
    result = Simulation(World(shifts=[2000, 8000]), [{"seed": 0}], 20, rules, outcomes, speed=None)
    assert result.summary()["results"][0]["recovery"] == {"route": [600, None]}


def test_a_stopped_run_resumes_to_the_same_result(tmp_path):
    def stop(news):
        if news.done == 512:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        simulate(SMALL, **PAPER, out=tmp_path, progress=stop)
    resumed = simulate(SMALL, **PAPER, out=tmp_path)
    assert resumed.resumed_from == 512
    assert resumed.summary() == simulate(SMALL, **PAPER).summary()
    with pytest.raises(InputError, match=r"another simulation, in which noise is 0\.05"):
        simulate(SMALL.changed(noise=0.1), **PAPER, out=tmp_path)
    for path in tmp_path.glob("**/arrays/**/d/*"):
        path.write_bytes(path.read_bytes()[:20])
    with pytest.raises(InputError, match="cannot be read"):
        simulate(SMALL, **PAPER, out=tmp_path)


def test_a_vote_resumes_with_the_arrays_that_older_checkpoints_lack(tmp_path):
    first = simulate(SMALL, rules="vote", rank=4, out=tmp_path)
    again = simulate(SMALL, rules="vote", rank=4, out=tmp_path)
    assert again.resumed_from and again.summary() == first.summary()


def test_version_1_of_a_checkpoint_still_resumes(tmp_path):
    out = shutil.copytree(FIXTURES / "simulation-v1", tmp_path / "out")
    settings = {"rules": "route,paper_route", "rank": 4}
    resumed = simulate(SMALL, **settings, out=out)
    assert resumed.resumed_from == 512
    for name, regret in simulate(SMALL, **settings).regret.items():
        assert resumed.regret[name] == pytest.approx(regret, rel=0.01)
    assert np.isnan(resumed.traffic["route"]).all()  # which version 1 did not count


def test_version_2_of_a_checkpoint_still_resumes(tmp_path):
    out = shutil.copytree(FIXTURES / "simulation-v2", tmp_path / "out")
    resumed, whole = simulate(SMALL, **PAPER, out=out), simulate(SMALL, **PAPER)
    assert resumed.resumed_from == 512
    np.testing.assert_allclose(resumed.traffic["beta"], whole.traffic["beta"], atol=0.005)
    assert resumed.regret["paper_route"] == pytest.approx(whole.regret["paper_route"], rel=0.01)


def test_version_3_of_a_checkpoint_still_resumes(tmp_path):
    out = shutil.copytree(FIXTURES / "simulation-v3", tmp_path / "out")
    settings = {"rules": "route,paper_route", "rank": 4}
    resumed = simulate(SMALL, **settings, out=out)
    assert resumed.resumed_from == 512
    for name, regret in simulate(SMALL, **settings).regret.items():
        assert resumed.regret[name] == pytest.approx(regret, rel=0.01)
    assert np.sum(resumed.traffic["route"]) == pytest.approx(1)


@dataclass(frozen=True)
class Leader(Rule):
    decay: float = 0.9

    def init(self, peers):
        return jnp.zeros(peers)

    def choose(self, state, event):
        return state

    def update(self, state, event):
        return self.decay * state + event.outcomes


MIXED = {"rules": {"mine": Leader(), "beta": "beta"}}


@pytest.mark.parametrize("fixture", ["simulation-v3-rule", "simulation-v4"])
def test_a_checkpoint_with_a_users_rule_beside_ours_still_resumes(fixture, tmp_path):
    out = shutil.copytree(FIXTURES / fixture, tmp_path / "out")
    if fixture == "simulation-v4":  # Version 3 did not record a rule's numbers apart from its code.
        with pytest.raises(InputError, match="mine"):
            simulate(SMALL, rules=MIXED["rules"] | {"mine": Leader(0.5)}, out=out)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* no record of the rule mine")
        resumed = simulate(SMALL, **MIXED, out=out)
    assert resumed.resumed_from == 512
    for name, regret in simulate(SMALL, **MIXED).regret.items():
        assert resumed.regret[name] == pytest.approx(regret, rel=1e-4)


def test_a_world_too_large_is_refused_with_the_estimate():
    with pytest.raises(InputError, match=r"needs about [\d,.]+ GB, and [\d,.]+ GB is free"):
        simulate(World(peers=500_000_000), rank=64)


@pytest.mark.slow
@pytest.mark.parametrize("changes", [{}, {"feedback": "chosen"}, {"present": 10}])
def test_the_estimate_covers_what_the_program_takes(changes):
    world = World(peers=100_000, events=10_000_000, **changes)
    plan, _ = drawing.Plan.of(world)
    [part] = sweeps.parts(world, plan, {"route": RULES["route"]}, [{"seed": 0}])
    options = Options(world.feedback == "chosen", rank=16)
    [(program, runs, _)] = jobs.prepare(world, part, options, {}, None)
    shapes = batching.start.eval_shape(program, runs)
    sizes = batching.compiled_advance(program, runs, *shapes)[0].memory_analysis()
    taken = sizes.argument_size_in_bytes + sizes.temp_size_in_bytes
    estimate = sizing.peak_bytes(program.plan, program.block, runs[0].rules, 1)
    assert taken < estimate < min(2.5 * taken, 4e9)


def test_the_command_reads_a_file_and_writes_its_figures(sigmamem, tmp_path):
    lines = "peers = 9\r\nevents = 1400\r\ndomains = 3\r\nshifts = [800]\r\nchurn = 0.3\r\n"
    (tmp_path / "world.toml").write_text(lines, "utf-16")
    line = "simulate world.toml --peers 7 --events 700 --set graded=0.8 --set noise=0.05"
    line += " --rules paper_route,beta --rank 4 --out out"
    code, out, _ = sigmamem(line)
    assert code == 0 and "events to recover" in out and (tmp_path / "out/curves.png").exists()
    expected = json.loads(json.dumps(simulate(SMALL, **PAPER).summary()))
    assert json.loads(sigmamem(f"{line} --json")[1]) == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("calm", "no world 'calm'"),
        ("log.jsonl", "log.jsonl: this is no TOML"),
        ("--set accuracy=0.9", "Lower spread or specialty"),
        ("--set noise=nan", "noise is nan"),
        ("--set peer=3", "no setting 'peer'"),
        ("--set shifts=5", "Give a list"),
        ("--set shifts=[20000]", "from 1 to 9,999"),
        ("--sweep events=1,2", "'events' cannot be swept"),
        ("--sweep decay=0.5,2", "decay is 2"),
        ("--rules route --decay 0.5", "decay is for paper_route"),
        ("--decay 0.5 --sweep decay=0.9", "both given and swept"),
        ("chosen --rules vote", "votes need full feedback"),
        ("--devices 99", "devices is 99"),
        ("--processes 2", "Give those three"),
        ("--seeds 1000000000", "from 1 to 10,000"),
    ],
)
def test_a_bad_command_is_refused(sigmamem, line, message):
    code, out, err = sigmamem(f"simulate {line}")
    assert (code, out) == (2, "") and message in err
