"""The table of rules, from a summary: the terminal and the page show the same columns."""

from collections.abc import Mapping
from typing import Any

from sigmamem_jax._base.texts import margin, money

Columns = dict[str, dict[str, str]]  # from a header to each rule's cell


def of_summary(found: Mapping[str, Any]) -> Columns:
    """Of an evaluation's, or of one of a simulation's `results`. Empty columns are left out."""
    versus = found.get("versus_first", {"rule": "", "differences": {}})

    def column(values: Mapping[str, Any], shown: Any) -> dict[str, str]:
        return {name: shown(value) for name, value in values.items()}

    columns = {
        "accuracy": column(found["accuracy"], "{:.1%}".format),
        "95% interval": column(found.get("interval", {}), _interval),
        f"against {versus['rule']}": column(versus["differences"], margin),
        "against the best peer": column(found.get("comparison", {}), margin),
        "verdict": found.get("verdict", {}),
        "cost a task": column(found.get("cost", {}), money),
        "regret": column(found.get("regret", {}), "{:,.0f}".format),
        "events to recover": column(found.get("recovery", {}), _times),
    }
    columns |= {name: column(of, "{:.4g}".format) for name, of in found.get("metrics", {}).items()}
    return {header: cells for header, cells in columns.items() if cells}


def spectra(found: Mapping[str, Any]) -> list[str]:
    """A sentence for each rule of a simulation whose matrices were kept."""
    return [
        f"In the matrices of {name}, the median peer's largest eigenvalue is "
        f"{of['median_largest']:.3g}. The noise floor is {of['noise_floor']:.3g}, and "
        f"{of['peers_clear_of_noise']:.0%} of the peers have one of over twice that."
        for name, of in found.get("spectrum", {}).items()
    ]


def _interval(bounds: Mapping[str, float]) -> str:
    return f"{100 * bounds['low']:.1f} to {100 * bounds['high']:.1f}"


def _times(times: list[int | None]) -> str:
    return ", ".join("never" if t is None else f"{t:,}" for t in times)
