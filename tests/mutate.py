"""Break each rule of mutations.toml in a copy of the package, and check that a test fails.

It proves something only if `make test` passes. Give parts of names to run some, such as `decay`.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
TESTS_FAILED = 1  # pytest's status; any other means that they passed, or did not run


def mutations():
    kinds = tomllib.loads((ROOT / "tests/mutations.toml").read_text("utf-8"))
    return {f"{kind}.{name}": one for kind, some in kinds.items() for name, one in some.items()}


def first_failure(copy, file, text, broken, tests):
    path = copy / "sigmamem_jax" / file
    whole = path.read_text("utf-8")
    path.write_text(whole.replace(text, broken), "utf-8")
    settings = {"PYTHONPATH": str(copy), "PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-xq", "--tb=no", *shlex.split(tests)],
        cwd=copy,
        env={"JAX_COMPILATION_CACHE_DIR": str(copy / "compiled"), **os.environ, **settings},
        capture_output=True,
        text=True,
    )
    path.write_text(whole, "utf-8")
    failed = [line for line in done.stdout.splitlines() if line.startswith("FAILED")]
    return failed[0].partition("::")[2] if done.returncode == TESTS_FAILED and failed else None


def main():
    asked = {n: one for n, one in mutations().items() if any(p in n for p in sys.argv[1:] or [""])}
    survivors = 0
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch)
        for folder in ("sigmamem_jax", "tests"):
            shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("*.pyc"))
        shutil.copy(ROOT / "pyproject.toml", copy)
        for name, mutation in asked.items():
            failure = first_failure(copy, *mutation)
            survivors += failure is None
            print(f"{name:42} {failure or 'SURVIVED'}", flush=True)
    print(f"{len(asked) - survivors} of {len(asked)} were caught.")
    sys.exit(survivors > 0 or not asked)


if __name__ == "__main__":
    main()
