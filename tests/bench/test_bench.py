"""`sigmamem bench`, and what `simulate` says of its own speed. No test depends on a time."""

import json
import subprocess
import sys

import jax
import pytest

from sigmamem_jax.bench import run, timing
from sigmamem_jax.kernels import agreement, dispatch
from tests.paths import ROOT

TINY = "--peers 12 --rank 4 --events 64 --rounds 1"


@pytest.fixture(autouse=True)
def restored_cache():
    yield
    jax.config.update("jax_enable_compilation_cache", True)


@pytest.mark.slow
def test_it_reports_every_part_as_json(sigmamem):
    status, out, _ = sigmamem(f"bench {TINY} --json")
    found = json.loads(out)
    assert status == 0 and found["device"]["backend"] == dispatch.backend()
    assert [one["name"] for one in found["results"]] == list(run.PARTS[1:])
    assert found["checks"] and all(check["passed"] for check in found["checks"])
    for one in found["results"]:
        assert (one["peers"], one["rank"], one["events"]) == (12, 4, 64)
        assert (
            min(one[k] for k in ("rate", "share_of_limit", "compile_seconds", "peak_megabytes")) > 0
        )


def test_rates_follow_from_the_times(sigmamem, monkeypatch):
    limits = {"XLA": timing.Limit(int, 122_880), "memory": timing.Limit(int, 1e9)}
    monkeypatch.setattr(timing, "limits", lambda: limits)
    monkeypatch.setattr(timing, "seconds", lambda _: 0.5)
    _, out, _ = sigmamem(f"bench {TINY} --only replay")
    # 4 flops × 10 packed numbers × 12 peers × 64 events are a quarter of the product's.
    assert "128 events/s 25%" in " ".join(out.split()) and "memory at 2 GB/s" in out


def test_a_kernel_that_disagrees_fails_it(sigmamem, monkeypatch):
    monkeypatch.setattr(agreement, "errors", lambda *_: {"scores": 0.0, "state": float("nan")})
    status, out, _ = sigmamem("bench --only check")
    assert status == 1 and "window: DISAGREES" in out and "relations: agrees" in out


def test_tuning_names_the_fastest(sigmamem, monkeypatch):
    times = {("unpacked", 32): 0.5}
    monkeypatch.setattr(timing, "interleaved", lambda calls, _: {k: times.get(k, 1) for k in calls})
    _, out, _ = sigmamem(f"bench --tune {TINY}")
    assert 'form="unpacked", chunk_size=32, for 2.00 times the default' in out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--only speed", "Choose from check, replay"),
        ("--peers 0", "peers is 0"),
        ("--peers 1000000000", "Give fewer --peers"),
        ("--tune --only training", "Leave --only out"),
    ],
)
def test_bad_flags_are_refused(sigmamem, flags, message):
    status, _, error = sigmamem(f"bench {flags}")
    assert status == 2 and message in error


@pytest.mark.slow
def test_simulate_says_its_rate_and_device(sigmamem):
    line = "simulate --peers 5 --events 64 --rules beta --out run"
    assert "events a second on cpu" in sigmamem(line)[1]
    assert "No events were left" in sigmamem(f"{line} --json")[2]


@pytest.mark.slow
def test_the_accelerators_script_needs_none_of_the_readers_packages():
    absent = (
        "platformdirs chardet clevercsv xopen ijson datasets pyarrow openpyxl backports".split()
    )
    code = f"import sys; sys.modules.update(dict.fromkeys({absent})); import accelerator"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT / "benchmarks", check=True)
