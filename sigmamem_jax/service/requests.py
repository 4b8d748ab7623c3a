"""Each request that changes a memory: its fields, the method that it calls, and its reply.

The commands, the HTTP routes and the OpenAPI page all come from these classes.
"""

from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.online.results import brief

Reply = dict[str, Any]
Label = bool | float | None
Costs = dict[str, float | None]


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)
    method: ClassVar[str]

    @classmethod
    def of(cls, fields: Any) -> Self:
        if not isinstance(fields, dict):
            raise InputError(f"found {excerpt(fields)}. Write one JSON object.")
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            first = error.errors()[0]
        name = first["loc"][0] if first["loc"] else "a field's name"
        if first["type"] == "extra_forbidden":
            raise InputError(
                f"there is no field {excerpt(name)}. Choose from {', '.join(cls.model_fields)}."
            )
        if first["type"] == "missing" and len(first["loc"]) == 1:
            raise InputError(f'there is no "{name}" among {excerpt(list(fields))}. Add it.')
        meaning = (
            getattr(cls.model_fields.get(str(name)), "description", None) or f"{first['msg']}."
        )
        raise InputError(f'"{name}" is {excerpt(fields.get(name))}. {meaning}')

    def arguments(self) -> dict[str, Any]:
        """The method's. Those that were left out, or are null, keep its defaults."""
        return {name: value for name, value in vars(self).items() if value is not None}

    def reply(self, result: Any) -> Reply:
        return {}


class OnTask(Request):
    task: str | list[Any] | None = Field(default=None, description="Give text, or chat messages.")
    messages: list[dict[str, Any]] | None = Field(default=None, description="Give chat messages.")
    vector: list[float] | None = Field(
        default=None, description="Give your own vector, as numbers."
    )
    estimates: bool = Field(
        default=False, description="Write true for each peer's estimate in the reply."
    )

    def arguments(self) -> dict[str, Any]:
        given = super().arguments()
        del given["estimates"]
        tasks = [given.pop(name) for name in ("task", "messages", "vector") if name in given]
        if not (tasks):
            raise InputError(
                f'there is no "task" among {excerpt(sorted(self.model_fields_set))}. Add it.'
            )
        return given | {"task": tasks[0]}

    def reply(self, result: Any) -> Reply:
        return result.summary() if self.estimates else brief(result)


class Route(OnTask):
    """Choose whom to ask. The reply has `id`, `peer`, `peers`, `trials` and `confidence`."""

    method = "route"
    available: list[str] | None = Field(
        default=None, description="Give a list of the peers to choose from."
    )
    top: int = Field(default=1, description="Give the number of peers to name, best first.")
    costs: Costs | None = Field(
        default=None, description="Give each peer's expected cost of this request."
    )
    max_cost: float | None = Field(
        default=None, description="Give the most that it is expected to cost."
    )


class Vote(OnTask):
    """Choose among answers. The reply has `id`, `answer`, `confidence` and `supporters`."""

    method = "vote"
    answers: dict[str, Any] = Field(description="Give an object from each peer to its answer.")
    join: str | None = Field(
        default=None, description="Give the id of an ungraded route on this task."
    )


class Cascade(OnTask):
    """Say whom to ask next. The reply has `id`, `ask`, `answer`, `confidence` and `supporters`."""

    method = "cascade"
    answers: dict[str, Any] | None = Field(
        default=None, description="Give each answer so far, by peer."
    )
    join: str | None = Field(default=None, description="Give the id of the step before.")
    wrong: list[str] | None = Field(
        default=None, description="List the peers that a verifier rejected."
    )
    confidence: float | None = Field(default=None, description="Give the confidence to stop at.")
    available: list[str] | None = Field(
        default=None, description="Give a list of the peers to choose from."
    )
    costs: Costs | None = Field(
        default=None, description="Give each peer's expected cost of this request."
    )


class Feedback(Request):
    """Grade a decision. The same label twice counts once. The reply has `id` and `new_labels`."""

    method = "feedback"
    id: str = Field(description="Give the decision's id, as text.")
    labels: dict[str, Label] | Label = Field(
        description="Give true, false, credit from 0 to 1 or null, alone or for each peer."
    )
    costs: Costs | float | None = Field(
        default=None, description="Give the real cost, alone or by peer."
    )
    release: list[str] | None = Field(
        default=None, description="List routed peers that were not called."
    )
    revise: bool = Field(default=False, description="Write true to replace a different label.")
    source: Literal["person", "judge"] | None = Field(
        default=None, description="Write judge for a model's label, which a person's will replace."
    )

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"labels": self.labels}

    def reply(self, result: int) -> Reply:
        return {"id": self.id, "new_labels": result}


class AddPeer(Request):
    """Add a peer, which has no record."""

    method = "add_peer"
    name: str
    cost: float | None = None
    lineage: str | None = None


class UpdatePeer(AddPeer):
    """Change a peer's usual cost or its lineage."""

    method = "update_peer"


class RenamePeer(Request):
    """The peer keeps its record and its pending decisions."""

    method = "rename_peer"
    name: str
    new_name: str


class RemovePeer(Request):
    """Forget a peer."""

    method = "remove_peer"
    name: str


class Budget(Request):
    """Replace the mean cost of a task to keep within; null for none. Its account starts afresh."""

    method = "set_budget"
    model_config = ConfigDict(json_schema_extra={"minProperties": 1})
    budget: float | None = None
    give_up: float | None = None

    @classmethod
    def of(cls, fields: Any) -> Self:
        if fields == {}:
            raise InputError('there is no "budget" or "give_up". Add one, or null for no limit.')
        return super().of(fields)

    def arguments(self) -> dict[str, Any]:
        return dict(vars(self))


class Baseline(Request):
    """Replace the peer not to fall below; null for none."""

    method = "set_baseline"
    peer: str | None
    max_loss: float = 0.01

    def arguments(self) -> dict[str, Any]:
        return dict(vars(self))


class Shadow(Request):
    """The proxy's route in shadow mode. The reply also names the peer that it would have chosen."""

    method = "shadow"
    task: str
    available: list[str]
    costs: Costs

    def reply(self, result: Any) -> Reply:
        return brief(result[0]) | {"shadow": result[1]}


class Settle(Request):
    """What the proxy's calls came to. Each has its cost, its seconds, and any cause of failure."""

    method = "settle"
    id: str
    calls: dict[str, list[float | str | None]] = Field(default_factory=dict)
    release: list[str] = Field(default_factory=list)
    overhead: float = 0.0  # for a judge or a probe


class Expiry(Request):
    method = "set_expiry"
    seconds: float


OF_MEMORY: dict[str, type[Request]] = {
    "/route": Route,
    "/vote": Vote,
    "/cascade": Cascade,
    "/feedback": Feedback,
    "/peers/add": AddPeer,
    "/peers/update": UpdatePeer,
    "/peers/rename": RenamePeer,
    "/peers/remove": RemovePeer,
    "/budget": Budget,
    "/baseline": Baseline,
}
