"""`sigmamem bench`, and what `simulate` says of its own speed. No test depends on a time."""

import json
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from sigmamem_jax.bench import run, timing
from sigmamem_jax.kernels import agreement, dispatch
from tests.paths import FIXTURES, ROOT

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


def timed_as(monkeypatch, *seconds):
    limits = {"XLA": timing.Limit(int, 122_880), "memory": timing.Limit(int, 1e9)}
    times = {"XLA": np.ones(3), "memory": np.ones(3), "replay": np.array(seconds)}
    monkeypatch.setattr(timing, "limits", lambda: limits)
    monkeypatch.setattr(timing, "interleaved", lambda *_: times)


def test_it_says_when_a_figure_is_noisy_or_over_the_limit(sigmamem, monkeypatch):
    timed_as(monkeypatch, 0.1, 0.2, 0.3)
    _, out, _ = sigmamem(f"bench {TINY} --only replay --rounds 3")
    assert "replay (noisy)" in out and "125%*" in out and "This is over 100%" in out
    timed_as(monkeypatch, 0.5, 0.5, 0.51)
    _, out, _ = sigmamem(f"bench {TINY} --only replay --rounds 3 --peers 20 --plot rates.png")
    assert "oisy" not in out and "*" not in out
    assert Path("rates.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("seconds", "row"),
    [
        ((0.2, 0.21, 0.22), "2.38 2.27 to 2.55 faster"),
        ((0.49, 0.5, 0.52), "1.00 0.96 to 1.04 no clear change"),
        ((0.6, 1.0, 2.0), "0.50 0.25 to 0.85 slower, but noisy"),
    ],
)
def test_two_saved_runs_are_compared_with_their_spread(sigmamem, monkeypatch, seconds, row):
    timed_as(monkeypatch, *seconds)
    Path("new.json").write_text(sigmamem(f"bench {TINY} --only replay --rounds 3 --json")[1])
    _, out, _ = sigmamem(f"bench --compare {FIXTURES / 'benchmark-v1.json'} new.json")
    assert row in " ".join(out.split()) and "kind: an earlier device, and then cpu" in out


def test_a_run_that_has_no_rounds_gets_no_verdict(sigmamem):
    old = json.loads((FIXTURES / "benchmark-v1.json").read_text())
    del old["version"], old["results"][0]["rates"], old["results"][0]["noisy"]
    Path("old.json").write_text(json.dumps(old))
    assert "too few rounds to tell" in sigmamem("bench --compare old.json old.json")[1]
    Path("new.json").write_text(json.dumps(old | {"version": 2}))
    status, _, error = sigmamem("bench --compare old.json new.json")
    assert status == 2 and "new.json" in error and "version" in error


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
        ("--only speed --only replay", "Choose from check, replay"),
        ("--tune --plot rates.png", "--tune gives no rates"),
        ("--plot rates.txt", "Name a .png"),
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
