"""Peers split among 8 CPU devices, and between two processes on loopback."""

import json
import os
import socket
import subprocess
import sys
import time

import jax
import pytest

from sigmamem_jax import SigmaMem
from sigmamem_jax.simulation import World, simulate

pytestmark = pytest.mark.slow

ON_EIGHT = """
import json, math, re, sys
import jax, numpy as np
from sigmamem_jax.policies.registry import Options
from sigmamem_jax.simulation import World, batching, drawing, jobs, run, simulate, sweeps

settings = json.loads(sys.argv[1])
world = World(**settings.pop("world"))

def stop(news):
    if news.done:
        raise KeyboardInterrupt

try:
    simulate(world, **settings, out=sys.argv[2], progress=stop)
except KeyboardInterrupt:
    pass
plan, _ = drawing.Plan.of(world)
[part] = sweeps.parts(world, plan, run.entries(settings["rules"], plan)[0], [{"seed": 0}])
options = Options(world.feedback == "chosen", rank=settings["rank"])
[(program, runs, _)] = jobs.prepare(world, part, options, {}, 8, 1)
pool, carry = batching.start(program, runs)
text = batching.compiled_advance(program, runs, pool, carry)[0].as_text()
exchanges = re.findall(r"= (.*?) (?:all-|collective-|reduce-scatter)\\S*\\(", text)
largest = max(jax.tree.leaves(carry.states), key=lambda leaf: leaf.size)
print(json.dumps({
    "summary": simulate(world, **settings, out=sys.argv[2] + "/whole").summary(),
    "exchanged": [json.loads(s) for line in exchanges for s in re.findall(r"\\[[\\d,]*\\]", line)],
    "shards": largest.size // largest.addressable_shards[0].data.size,
}))
"""

# Gloo would listen at whatever address the machine's name has.
ON_LOOPBACK = """
import functools
from jax._src.lib import _jax
from sigmamem_jax.cli.app import main

make = _jax.make_gloo_tcp_collectives
_jax.make_gloo_tcp_collectives = functools.partial(make, hostname="127.0.0.1")
main()
"""


def assert_alike(found, expected):
    [found], [expected] = found["results"], expected["results"]
    assert found["accuracy"] == pytest.approx(expected["accuracy"], abs=0.003)
    assert found["regret"] == pytest.approx(expected["regret"], rel=0.005)


@pytest.mark.parametrize(
    ("changes", "rules"),
    [
        ({}, "route,vote,paper_route"),
        pytest.param({"feedback": "chosen"}, "route", marks=pytest.mark.slow),
        pytest.param({"present": 3}, "paper_route", marks=pytest.mark.slow),
    ],
    ids=["full", "chosen", "sparse"],
)
def test_eight_devices_equal_one_and_never_gather_the_state(changes, rules, tmp_path):
    world, settings = {"peers": 203, "events": 600, **changes}, {"rules": rules, "rank": 5}
    arguments = [sys.executable, "-c", ON_EIGHT, json.dumps(settings | {"world": world}), tmp_path]
    eight = os.environ | {"JAX_NUM_CPU_DEVICES": "8"}
    found = json.loads(subprocess.check_output(arguments, env=eight))

    expected = simulate(World(**world), **settings, out=tmp_path / "one").summary()
    assert_alike(found["summary"], expected)
    resumed = simulate(World(**world), **settings, out=tmp_path)  # 208 columns into 203
    assert resumed.resumed_from == 512
    assert_alike(resumed.summary(), expected)

    # A state has an axis of the pool (208, or 26 a device; twice that in a tally), and one of
    # packed entries (15 or 21) or of a matrix's rows (5 or 6).
    assert found["shards"] == 8 and found["exchanged"]
    for shape in map(set, found["exchanged"]):
        assert not (shape & {208, 416, 26, 52} and shape & {15, 21, 5, 6}), shape


BY_INDEX = """
import json, sys
from dataclasses import dataclass
import jax, jax.numpy as jnp
from sigmamem_jax.policies import Rule
from sigmamem_jax.simulation import BaseWorld, Event, World, simulate

@dataclass(frozen=True)
class Tiring(BaseWorld):
    def init(self, key):
        return jnp.zeros(self.peers, bool)

    def draw(self, state, key, clock):
        return Event(jnp.ones(1), 0.9 - 0.5 * state)

    def react(self, state, event, chosen):
        return chosen

@dataclass(frozen=True)
class Turns(Rule):
    def init(self, peers):
        return jnp.arange(5.0) + jnp.zeros(peers), jnp.zeros((peers, peers + 1))

    def choose(self, state, event):
        return jnp.argmax(jax.nn.one_hot(event.clock % len(event.present), 5) * (1 + state[0]))

    def update(self, state, event):
        return state[0] + event.present.mean(), state[1] + jnp.roll(event.outcomes, 1)[:, None]

def figures(world, devices):
    found = simulate(world, rules=Turns(), devices=devices, keep_states=True)
    return found.summary()["results"], jax.tree.map(lambda x: x.tolist(), found.states)

worlds = World(peers=5, events=64), World(peers=5, events=64, present=3), Tiring(peers=5, events=64)
print(json.dumps([[figures(world, devices) for world in worlds] for devices in (1, 4)]))
"""


def test_a_users_rule_is_shown_the_true_pool_on_any_number_of_devices():
    four = os.environ | {"JAX_NUM_CPU_DEVICES": "4"}
    printed = subprocess.check_output([sys.executable, "-c", BY_INDEX], env=four)
    on_one, on_four = map(jax.tree.leaves, json.loads(printed))
    assert on_four == pytest.approx(on_one, rel=1e-5)


# Process 1 alone saves a memory, and process 0 takes longer over its report than the others wait.
OUT_OF_STEP = """
import sys, time, jax
from sigmamem_jax import SigmaMem, report, simulation
from sigmamem_jax.cli import process

def simulate_and_save(*arguments, simulate=simulation.simulate, **settings):
    if sys.argv[-1] == "1":
        SigmaMem(["a", "b"]).save("store")
    return simulate(*arguments, **settings)

def simulate_on_own_gpu(*arguments, **settings):
    assert jax.config.read("jax_cuda_visible_devices") == sys.argv[-1]
    return simulate_and_save(*arguments, **settings)

def slowly(*arguments, write=report.write_report):
    time.sleep(process._HEARTBEAT_SECONDS + 2)
    write(*arguments)

process._HEARTBEAT_SECONDS, report.write_report = 6, slowly
simulation.simulate = simulate_on_own_gpu
"""


def two_processes(code, line, folder):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        line += f" --processes 2 --coordinator 127.0.0.1:{free.getsockname()[1]} --process-id"
    direct = os.environ | {"no_proxy": "127.0.0.1", "no_grpc_proxy": "127.0.0.1"}
    command = [sys.executable, "-c", code + ON_LOOPBACK, *line.split()]
    return [subprocess.Popen([*command, n], stdout=-1, env=direct, cwd=folder) for n in "01"]


@pytest.mark.slow
def test_each_process_takes_its_own_gpu_and_writes_without_the_other(tmp_path):
    line = "simulate --peers 4 --events 64 --rules beta --report r.html --out run[1]"
    started = two_processes(OUT_OF_STEP, line, tmp_path)
    try:
        assert [process.wait(timeout=120) for process in started] == [0, 0]
    finally:
        for process in started:
            process.kill()
            process.communicate()
    assert (tmp_path / "r.html").exists() and SigmaMem.load(tmp_path / "store").peers == ("a", "b")


@pytest.mark.slow
def test_two_processes_fail_together_and_resume_to_one_devices_result(tmp_path):
    world = World(peers=9, events=512 * 30)
    line = f"simulate --peers 9 --events {world.events} --rules paper_route --rank 4 --json"
    line += " --checkpoint-every 2000 --out ."
    started = []

    def start():
        started.extend(two_processes("", line, tmp_path))
        return started[-2:]

    try:
        first, second = start()
        while not list(tmp_path.glob("checkpoints/sigmamem_*[0-9]")):
            assert first.poll() is None
            time.sleep(0.01)
        second.kill()
        assert first.wait(timeout=90) != 0
        assert not (tmp_path / "result.json").exists()

        first, second = start()
        printed = [process.communicate(timeout=180)[0] for process in (first, second)]
        assert (first.returncode, second.returncode) == (0, 0)
    finally:
        for process in started:
            process.kill()
            process.communicate()
    assert printed[1] == b""
    assert_alike(json.loads(printed[0]), simulate(world, rules="paper_route", rank=4).summary())
