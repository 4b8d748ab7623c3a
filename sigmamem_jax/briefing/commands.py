"""A change to a briefing as plain data, which a journal keeps and replays."""

from typing import Any

from sigmamem_jax.briefing.claims import Source
from sigmamem_jax.errors import InputError

Briefing = Any  # a `Revalidator`, whose module imports this one
Arguments = dict[str, Any]

_METHODS = "add admit repair retire use receipt step next_check report release set_budget".split()


def prepared(_: Briefing, arguments: Arguments) -> Arguments:
    return arguments


def run(
    briefing: Briefing, method: str, arguments: Arguments, time: float
) -> tuple[Any, Arguments]:
    """A check goes by its number. The result is False for one that no longer waits."""
    if method not in _METHODS:
        raise LookupError(f"there is no command {method!r}")
    registry = briefing._registry
    given = dict(arguments)
    if "sources" in given:
        given["support"] = [Source(**source) for source in given.pop("sources")]
    if "check" in given:
        number = given["check"]
        if not 0 < number <= registry.last_check:
            raise InputError(f"there is no check {number}. Give the number that came with it.")
        given["check"] = next((check for check in briefing.pending if check.number == number), None)
        if given["check"] is None:
            return False, arguments
    registry.frozen = time
    try:
        return getattr(briefing, method)(**given), arguments
    finally:
        registry.frozen = None


def replay(briefing: Briefing, command: dict[str, Any]) -> None:
    run(briefing, command["method"], command["arguments"], command["time"])
