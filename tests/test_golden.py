"""The built-in rules decide as they did when these decisions were recorded.

After a change that is meant to alter them, record them again with `python -m tests.test_golden`.
"""

import json
from functools import partial

import numpy as np
import pytest

from sigmamem_jax import SigmaMem
from sigmamem_jax.evaluation import evaluate
from sigmamem_jax.simulation import World, simulate
from tests import worlds
from tests.marks import slow
from tests.paths import FIXTURES

GOLDEN = FIXTURES / "golden.json"
CHANCES, DOMAINS = worlds.specialists(200)
CHANCES[np.random.default_rng(0).random(200) < 0.2, 0] = np.nan
RECORDS = worlds.records(CHANCES, DOMAINS, costs=[1, 2, 3, 4])


def replayed(**settings):
    result = evaluate(RECORDS, **settings)
    found = {name: "".join(result.choices(name)) for name in result.verdict}
    return found | {"confidence": result.records["route"].confidence[::20].tolist()}


def simulated(rules="all", **changes):
    world = World(peers=7, events=700, domains=3, shifts=[400], churn=0.3, graded=0.8, noise=0.05)
    result = simulate(world.changed(**changes), rules=rules, rank=4)
    found = {f"{name} regret": (value / 700).tolist() for name, value in result.regret.items()}
    return found | {name: value.tolist() for name, value in result.accuracy.items()}


def live(feedback):
    memory, made, votes, selected = (
        SigmaMem(worlds.PEERS, feedback=feedback, budget=2.5),
        [],
        "",
        "",
    )
    for t, record in enumerate(RECORDS):
        task, scores = record["task"], {peer: ord(peer) * t % 7 for peer in record["peers"]}
        made.append(memory.route(task, available=record["peers"]))
        votes += memory.vote(task, worlds.answers_of(record), join=made[-1].id).answer
        selected += memory.select(task, scores=scores, join=made[-1].id).peer
        for graded in [t] if t % 3 else [t - 3] * (t > 0):  # a third come late
            labels, peer = worlds.labels_of(RECORDS[graded]), made[graded].peer
            costs = {peer: RECORDS[graded]["peers"][peer]["cost"]}
            seen = labels if feedback == "full" else {peer: labels[peer]}
            memory.feedback(made[graded].id, seen, costs=costs)
    found = {"route": "".join(one.peer for one in made), "vote": votes, "select": selected}
    return found | {"confidence": [one.confidence for one in made[::20]]}


RUNS = {
    "replay, full": replayed,
    "replay, chosen": partial(replayed, feedback="chosen"),
    "replay, late": partial(replayed, delay=9),
    "replay, budget": partial(replayed, rules="route", budget=2.0),
    "simulation, full": simulated,
    "simulation, chosen": partial(simulated, feedback="chosen"),
    "simulation, sparse": partial(simulated, "route,beta", peers=50, present=6),
    "live, full": partial(live, "full"),
    "live, chosen": partial(live, "chosen"),
}
SLOW = "replay, late", "simulation, chosen", "simulation, sparse", "live, full", "live, chosen"


@pytest.mark.parametrize("run", [*(run for run in RUNS if run not in SLOW), *slow(*SLOW)])
def test_decisions(run):
    expected, found = json.loads(GOLDEN.read_text("utf-8"))[run], RUNS[run]()
    assert list(found) == list(expected)
    for name, values in expected.items():
        if isinstance(values, str):  # another processor may round a near-tie the other way
            assert sum(a != b for a, b in zip(found[name], values, strict=True)) <= 2, name
        else:
            np.testing.assert_allclose(found[name], values, atol=0.003, err_msg=name)


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(run())}" for name, run in RUNS.items())
    GOLDEN.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
