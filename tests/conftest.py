import functools
import gc
import os
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import pytest

# One scratch cache for the run, shared with its workers and subprocesses, so a rule compiles once.
if "PYTEST_XDIST_WORKER" not in os.environ:
    _scratch = tempfile.TemporaryDirectory(prefix="sigmamem-tests-")
    os.environ["SIGMAMEM_CACHE"] = _scratch.name
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", f"{_scratch.name}/compiled")
    # Its threads spin while they wait, which makes a refit ten times slower on a busy machine.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"
    os.environ["JAX_INCLUDE_FULL_TRACEBACKS_IN_LOCATIONS"] = "0"
    # Compiling is most of the tests' time, and this cuts it to a third. On a newer jax, or with
    # XLA_FLAGS set to nothing, they run the code that users get.
    if version("jaxlib").startswith("0.10."):
        quick = (
            "--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false "
            "--xla_cpu_parallel_codegen_split_count=1 --xla_llvm_disable_expensive_passes=true"
        )
        os.environ.setdefault("XLA_FLAGS", quick)


def pytest_configure():
    import jax

    # jaxtyping's plugin may have imported jax before the variables above were set.
    jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    jax.config.update("jax_include_full_tracebacks_in_locations", False)
    gc.set_threshold(50_000, 20, 100)  # tracing makes millions of objects


@pytest.fixture(scope="module", autouse=True)
def room_to_compile():
    """Each compiled program maps memory, and Linux aborts a process at 65,530 maps."""
    import jax

    if (maps := Path("/proc/self/maps")).exists() and maps.read_bytes().count(b"\n") > 35_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(scope="session")
def public():
    """The path of a public file, such as streams/mmlu_pro.jsonl.gz."""

    def find(name):
        if not (path := Path(os.environ.get("SIGMAMEM_DATA", "nowhere"), name)).exists():
            pytest.skip(f"set SIGMAMEM_DATA to a folder that holds {name}")
        return path

    return find


@pytest.fixture(scope="session")
def real_stream(public):
    from sigmamem_jax.events import read_events

    return functools.cache(lambda name: read_events(public(f"streams/{name}.jsonl.gz")))


@pytest.fixture
def strict():
    """No silent broadcast over a missing axis, and no silent change of dtype."""
    import jax

    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        yield


@pytest.fixture
def sigmamem(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that has log.jsonl, and gives its status and output."""
    from sigmamem_jax.cli.app import main
    from sigmamem_jax.events import from_records, write_events
    from tests import worlds

    monkeypatch.chdir(tmp_path)
    write_events(from_records(worlds.LOG), "log.jsonl")

    def run(line):
        monkeypatch.setattr(
            sys, "argv", ["sigmamem", *(line.split() if isinstance(line, str) else line)]
        )
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run
