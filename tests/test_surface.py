"""What is released keeps working, and nothing is public by accident."""

import ast
import importlib.metadata
import inspect
import json
import os
import re
import sys
import tomllib
from pathlib import Path

import pytest
import surface
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from sigmamem_jax import SigmaMem
from sigmamem_jax.training import HeadSettings
from tests.paths import ROOT

RELEASED = json.loads(surface.RELEASED.read_text("utf-8"))
JSON_KEYS = surface.RELEASED.with_name("released_json_keys.json")


def test_no_public_name_argument_or_flag_has_gone():
    assert surface.broken(RELEASED, surface.current()) == []


def test_all_that_is_public_is_declared_and_in_the_reference():
    remedy = "make it private, or release it by running python docs/surface.py"
    assert surface.current() == RELEASED, remedy
    assert surface.reference() in Path(surface.__file__).with_name("api.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("route", "lost"),
    [
        (lambda self, task, *, available=None, top=1, costs=None, max_cost=None, more=0: 0, None),
        (lambda self, task="", *, available=None, top=1, costs=None, max_cost=None: 0, None),
        (lambda self, task, *, available=None, k=1: 0, "top="),
        (lambda self, task, *, available=None, top=2: 0, "top is by default 1"),
        (lambda self, *, task, available=None, top=1: 0, "argument 0 is task"),
        (lambda self, task, *, available, top=1: 0, "needs task"),
    ],
)
def test_a_break_in_a_signature_is_noticed_and_an_addition_is_none(route, lost, monkeypatch):
    monkeypatch.setattr("sigmamem_jax.SigmaMem.route", route)
    found = surface.broken(RELEASED, surface.current())
    assert f"sigmamem_jax.SigmaMem.route: {lost}" in found if lost else not found


def test_a_lost_name_or_flag_is_noticed():
    now = surface.current()
    del now["sigmamem_jax.competence.replay"]
    now["sigmamem evaluate"].remove("--json")
    lost = ["sigmamem evaluate: --json", "sigmamem_jax.competence.replay"]
    assert surface.broken(RELEASED, now) == lost


def key_paths(value, path=""):
    """Such as `results[].accuracy.beta`."""
    if isinstance(value, dict):
        return {path}.union(*(key_paths(inner, f"{path}.{key}") for key, inner in value.items()))
    inner = value if isinstance(value, list) else ()
    return {path}.union(*(key_paths(one, f"{path}[]") for one in inner))


@pytest.mark.slow
def test_no_json_key_has_gone(sigmamem):
    """The commands run in order. `SIGMAMEM_RECORD=1` adds their new keys to the list."""
    pinned, id = json.loads(JSON_KEYS.read_text("utf-8")), None
    for line, keys in pinned.items():
        printed = json.loads(sigmamem(f"{line.format(id=id)} --json")[1])
        id, found = id or printed.get("id"), key_paths(printed) - {""}
        assert set(keys.split()) <= found, line
        pinned[line] = " ".join(sorted(found))
    if os.environ.get("SIGMAMEM_RECORD"):
        JSON_KEYS.write_text(json.dumps(pinned, indent=0) + "\n", "utf-8")
    assert pinned == json.loads(JSON_KEYS.read_text("utf-8")), "record the new keys"


def test_every_public_name_has_a_docstring_that_names_its_arguments():
    def documented(path, value, names):
        kinds = value.__mro__ if inspect.isclass(value) else [value]
        text = " ".join(inspect.getdoc(kind) or "" for kind in kinds)
        assert inspect.getdoc(value), path
        assert [name for name in names if not re.search(rf"\b{name}: ", text)] == [], path

    shared = {"Settings": SigmaMem, "SteeringSettings": HeadSettings}
    for module, objects in surface.exported():
        for name, value in ((n, v) for n, v in objects.items() if callable(v)):
            path = f"{module.__name__}.{name}"
            members = surface.members(path, value) if inspect.isclass(value) else {}
            own = surface.signature(path, value)
            names = own.parameters if own else [n for n in members if members[n] is surface.FIELD]
            elsewhere = inspect.getdoc(shared[name]) if name in shared else ""
            documented(path, value, [n for n in names if f" {n}: " not in elsewhere])
            for member, inner in members.items():
                if inner is not surface.FIELD:
                    call = surface.signature(path, inner)
                    documented(f"{path}.{member}", inner, call.parameters if call else ())


def test_every_package_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = project["optional-dependencies"]
    required = [*project["dependencies"], *extras["litellm"], *extras["mcp"]]
    declared = {canonicalize_name(Requirement(line).name) for line in required}
    imported = set()
    for path in (ROOT / "sigmamem_jax").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.partition(".")[0])
    imported -= {*sys.stdlib_module_names, "compression", "sigmamem_jax"}
    providers = importlib.metadata.packages_distributions()
    assert len(imported) > 20
    for module in imported:
        assert declared & {*map(canonicalize_name, providers.get(module, [module]))}, module
