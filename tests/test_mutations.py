"""`make mutate` is too slow for every run, so this only keeps its list from going stale."""

import pytest

from tests.mutate import ROOT, mutations


@pytest.mark.parametrize("name", mutations())
def test_a_mutation_still_applies_in_one_place(name):
    file, text, broken, tests = mutations()[name]
    source = (ROOT / "sigmamem_jax" / file).read_text("utf-8")
    assert source.count(text) == 1
    compile(source.replace(text, broken), file, "exec")
    assert (ROOT / tests.split()[0]).exists()
