"""What is released keeps working, and nothing is public by accident."""

import json
from pathlib import Path

import pytest
import surface

RELEASED = json.loads(surface.RELEASED.read_text("utf-8"))


def test_no_public_name_argument_or_flag_has_gone():
    assert surface.broken(RELEASED, surface.current()) == []


def test_all_that_is_public_is_declared_and_in_the_reference():
    remedy = "make it private, or release it by running python docs/surface.py"
    assert surface.current() == RELEASED, remedy
    assert surface.reference() in Path(surface.__file__).with_name("api.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("route", "lost"),
    [
        (lambda self, task, *, available=None, top=1, more=0: 0, None),
        (lambda self, task="", *, available=None, top=1: 0, None),
        (lambda self, task, *, available=None, k=1: 0, "top="),
        (lambda self, *, task, available=None, top=1: 0, "argument 0 is task"),
        (lambda self, task, *, available, top=1: 0, "needs task"),
    ],
)
def test_a_break_in_a_signature_is_noticed_and_an_addition_is_none(route, lost, monkeypatch):
    monkeypatch.setattr("sigmamem_jax.SigmaMem.route", route)
    expected = [f"sigmamem_jax.SigmaMem.route: {lost}"] if lost else []
    assert surface.broken(RELEASED, surface.current()) == expected


def test_a_lost_name_or_flag_is_noticed():
    now = surface.current()
    del now["sigmamem_jax.competence.replay"]
    now["sigmamem evaluate"].remove("--json")
    lost = ["sigmamem evaluate: --json", "sigmamem_jax.competence.replay"]
    assert surface.broken(RELEASED, now) == lost


def test_no_json_key_has_gone(sigmamem):
    def require(line, keys):
        found = json.loads(sigmamem(f"{line} --json")[1])
        assert set(keys.split()) <= set(found), line
        return found

    require(
        "evaluate log.jsonl",
        "events peers accuracy interval by_domain best_fixed versus_best_fixed calibration_error "
        "cost input",
    )
    require("convert log.jsonl --out copy.jsonl", "events peers input")
    require("learn store log.jsonl", "learned input events peers pending encoder settings by_peer")
    id = require("route store task", "id peer peers confidence estimates")["id"]
    require("vote store task a=1", "id answer confidence supporters lineages estimates")
    require(f"feedback store {id} a=1", "id new_labels")
    require("inspect store a", "peer accuracy evidence cost lineage strengths weaknesses errs_with")
    line = "simulate --peers 4 --events 64 --rules beta --seeds 2"
    [result] = require(line, "events peers world seeds upsets results")["results"]
    assert {"settings", "accuracy", "interval", "regret"} <= set(result)
