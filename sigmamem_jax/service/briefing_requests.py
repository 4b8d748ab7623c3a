"""Each request that changes a briefing. Commands, HTTP routes and MCP tools all come from these."""

from typing import Any

from pydantic import Field

from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.service.requests import Reply, Request


class Fact(Request):
    name: str = Field(description="Give the item's name.")
    text: str = Field(description="Give what is true, as text.")
    atoms: list[str] | None = Field(None, description="List the checkable things it rests on.")
    drift: float | None = Field(None, description="Give its chance of changing in a step.")
    loss: float | None = None
    gain: float | None = None
    cost: float | None = None
    repair_cost: float | None = None
    proxy: list[float] | None = Field(None, description="Give a cheap check's cost and accuracy.")


class Add(Fact):
    """Put a fact that you have seen for yourself in the briefing."""

    method = "add"
    confidence: float | None = None


class _Source(Request):
    name: str
    reliability: float
    lineage: str | None = None
    kind: str | None = None
    asserts: bool = True


_SOURCES = "List objects with name and reliability, and perhaps lineage, kind and asserts."


class Admit(Fact):
    """Claim a fact on the word of sources. The reply has `admitted`, `confidence` and `why`."""

    method = "admit"
    sources: list[dict[str, Any]] = Field(max_length=256, description=_SOURCES)
    version: int | None = Field(None, description="Give the item's version when they looked.")

    def arguments(self) -> dict[str, Any]:
        try:
            sources = [vars(_Source.of(source)) for source in self.sources]
        except InputError as error:
            raise InputError(f"in the sources of {excerpt(self.name)}, {error}") from None
        return super().arguments() | {"sources": sources}

    def reply(self, result: Any) -> Reply:
        return dict(result._asdict())


class Retire(Request):
    """Stop serving and checking an item."""

    method = "retire"
    item: str = Field(description="Give the item's name.")


class Repair(Retire):
    """Replace an item's text with what is true now. The reply has its new `version`."""

    method = "repair"
    text: str = Field(description="Give what is true now, as text.")
    atoms: list[str] | None = Field(None, description="List what it now rests on.")

    def reply(self, result: int) -> Reply:
        return {"version": result}


class Use(Request):
    """Read an item for the task at hand. The reply's `text` is null if it is too doubtful."""

    method = "use"
    name: str = Field(description="Give the item's name.")

    def reply(self, result: str | None) -> Reply:
        return {"text": result}


class Receipt(Request):
    """Say that ordinary work showed whether an item holds."""

    method = "receipt"
    name: str = Field(description="Give the item's name.")
    stale: bool = Field(description="Write true if it has stopped being true, and else false.")
    changed: list[str] | None = Field(None, description="List the atoms that changed.")
    version: int | None = Field(None, description="Give the version that was seen.")


class Touched(Request):
    """Say that atoms or items may have changed. The reply has the `items` that rest on them."""

    method = "touched"
    atoms: list[str] = Field(description="List what may have changed, such as files.")

    def reply(self, result: list[str]) -> Reply:
        return {"items": result}


class Task(Request):
    """End the last task and begin the next. The reply has its `facts`, and a `check` or null."""

    method = "next_task"
    items: list[str] = Field(description="List the items that the next task needs.")
    reward: float | None = Field(None, description="Give how the last task went, from 0 to 1.")
    used: list[str] | None = Field(None, description="If agents share it, list your last items.")

    def reply(self, result: Any) -> Reply:
        return {"facts": result.facts, "check": result.check and result.check._asdict()}


class Step(Request):
    """End a task."""

    method = "step"
    reward: float | None = Field(None, description="Give how it went, from 0 to 1.")
    used: list[str] | None = Field(None, description="List the items that you used in it.")


class Next(Request):
    """Get the `check` most worth doing now, or null. Then report it, repair it or release it."""

    method = "next_check"
    before: list[str] | None = Field(None, description="List the items that you are about to use.")

    def reply(self, result: Any) -> Reply:
        return {"check": result and result._asdict()}


class Release(Request):
    """Give back a check that could not be run. `counted` is false if it no longer waited."""

    method = "release"
    check: int = Field(description="Give the check's number.")

    def reply(self, result: bool | None) -> Reply:
        return {"counted": result is None}


class Report(Release):
    """Give a check's result. The reply has the item's `text`, unless it is stale.

    `counted` is false if the check no longer waited.
    """

    method = "report"
    stale: bool = Field(description="Write true if it has stopped being true, and else false.")
    changed: list[str] | None = Field(None, description="List the atoms that changed.")
    text: str | None = Field(None, description="Give what is true now, if it was stale.")

    def reply(self, result: Any) -> Reply:
        if result is False:
            return {"counted": False}
        is_served = self.text is not None or not self.stale
        return {
            "counted": True,
            "version": result.version,
            "text": result.text if is_served else None,
        }


class Budget(Request):
    """Replace the most actions on checks in any 100 steps; null for no limit."""

    method = "set_budget"
    budget: float | None

    def arguments(self) -> dict[str, Any]:
        return dict(vars(self))


OF_BRIEFING: dict[str, type[Request]] = {
    f"/{request.__name__.lower()}": request
    for request in (
        Add,
        Admit,
        Repair,
        Use,
        Touched,
        Receipt,
        Task,
        Step,
        Next,
        Report,
        Release,
        Retire,
        Budget,
    )
}
