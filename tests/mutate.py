"""Break each rule of mutations.toml in a copy of the package, and check that a test fails.

That test must pass on the unbroken copy. Give parts of names to run some,
such as `decay`.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def mutations():
    kinds = tomllib.loads((ROOT / "tests/mutations.toml").read_text("utf-8"))
    return {f"{kind}.{name}": one for kind, some in kinds.items() for name, one in some.items()}


def pytest(copy, *arguments):
    settings = {"PYTHONPATH": str(copy), "PYTHONDONTWRITEBYTECODE": "1"}
    return subprocess.run(
        [sys.executable, "-m", "pytest", "-xq", "--tb=no", *arguments],
        cwd=copy,
        env={"JAX_COMPILATION_CACHE_DIR": str(copy / "compiled"), **os.environ, **settings},
        capture_output=True,
        text=True,
    )


def catcher(copy, file, text, broken, tests):
    """The first test that fails with this mutation, provided that it passes without."""
    path = copy / "sigmamem_jax" / file
    whole = path.read_text("utf-8")
    path.write_text(whole.replace(text, broken), "utf-8")
    done = pytest(copy, "--cache-clear", *shlex.split(tests))
    path.write_text(whole, "utf-8")
    failed = re.search(r"^FAILED \S+::(\w+)", done.stdout, re.MULTILINE)
    if failed and pytest(copy, "--last-failed", *shlex.split(tests)).returncode == 0:
        return failed[1]
    return None


def main():
    asked = {n: one for n, one in mutations().items() if any(p in n for p in sys.argv[1:] or [""])}
    survivors = 0
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch)
        for folder in ("sigmamem_jax", "tests"):
            shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("*.pyc"))
        shutil.copy(ROOT / "pyproject.toml", copy)
        for name, mutation in asked.items():
            failure = catcher(copy, *mutation)
            survivors += failure is None
            print(f"{name:42} {failure or 'SURVIVED'}", flush=True)
    print(f"{len(asked) - survivors} of {len(asked)} were caught.")
    sys.exit(survivors > 0 or not asked)


if __name__ == "__main__":
    main()
