"""A change to a briefing as plain data, which a journal keeps and replays."""

from typing import Any

from sigmamem_jax.briefing.claims import Source
from sigmamem_jax.errors import InputError

Briefing = Any  # a `Revalidator`, whose module imports this one
Arguments = dict[str, Any]

_METHODS = (
    "add admit repair retire use receipt touched step next_check next_task "
    "report release set_budget"
).split()
_RULES = 2  # An entry names the rules that it ran under. Those of the first had no number.


def prepared(_: Briefing, arguments: Arguments) -> Arguments:
    return arguments


def run(
    briefing: Briefing, method: str, arguments: Arguments, time: float
) -> tuple[Any, Arguments]:
    """A check goes by its number. The result is False for one that no longer waits."""
    if method not in _METHODS:
        raise LookupError(f"there is no command {method!r}")
    given = {name: value for name, value in arguments.items() if name != "rules"}
    registry = briefing._registry
    registry.frozen = time
    try:
        return _called(briefing, method, given), arguments | {"rules": _RULES}
    finally:
        registry.frozen = None


def replay(briefing: Briefing, command: dict[str, Any]) -> None:
    registry = briefing._registry
    registry.replays_old_entry = "rules" not in command["arguments"]
    try:
        run(briefing, command["method"], command["arguments"], command["time"])
    finally:
        registry.replays_old_entry = False


def _called(briefing: Briefing, method: str, given: Arguments) -> Any:
    if "sources" in given:
        given["support"] = [Source(**source) for source in given.pop("sources")]
    if "check" in given:
        number = given["check"]
        if not 0 < number <= briefing._registry.last_check:
            raise InputError(f"there is no check {number}. Give the number that came with it.")
        given["check"] = next((check for check in briefing.pending if check.number == number), None)
        if given["check"] is None:
            return False
    found = getattr(briefing, method)(**given)
    return briefing._registry.by_name[given["check"].item] if method == "report" else found
