"""The saving and the gain against a baseline, as the first figures of a page."""

from collections.abc import Mapping
from typing import Any

from sigmamem_jax._base import columns
from sigmamem_jax._base.texts import points
from sigmamem_jax.report.page import Answer

_NO_SAVING = "It needs 30 routes whose costs are known, and the baseline's cost."


def answers(summary: Mapping[str, Any]) -> list[Answer]:
    """The summary is a memory's or an evaluation's. Without a baseline there are none."""
    if "gain" not in summary:
        return []
    *saving, gain = columns.against_baseline(summary)
    found = [_answer("Gain against the baseline", summary["gain"], " points", gain)]
    if "saving" in summary:
        detail = saving[0] if saving else _NO_SAVING
        found.insert(0, _answer("Saving against the baseline", summary["saving"], "%", detail))
    return found


def _answer(title: str, found: Mapping[str, Any], unit: str, detail: str) -> Answer:
    if found["value"] is None:
        return Answer(title, "Unknown", "unknown", detail)
    verdict = "better" if found["low"] > 0 else "worse" if found["high"] < 0 else "level"
    return Answer(title, f"{points(found['value'])}{unit}", verdict, detail)
