"""Marks for some of a test's cases."""

import pytest


def slow(*cases):
    return [pytest.param(case, marks=pytest.mark.slow) for case in cases]
