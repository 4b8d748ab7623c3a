"""What `/docs` shows: the schema of each reply, a request that works, and a place for the token."""

from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel, ConfigDict

from sigmamem_jax.service.requests import OF_MEMORY
from sigmamem_jax.service.store import Store

Json = dict[str, Any]

_TASK = "An example task: what is 17 * 23?"
_PEER = "example-peer"
_FACT = "example-fact"
_TELLING = ("/vote", "/feedback", "/budget", "/baseline", "/report", "/release")


class Open(BaseModel):
    """An object with more fields than are listed."""

    model_config = ConfigDict(extra="allow")


class Empty(BaseModel):
    """It was done."""


class Routed(Open):
    id: str
    peer: str
    peers: list[str]
    trials: list[str]
    confidence: float | None


class Voted(Open):
    id: str
    answer: str | None
    confidence: float | None
    supporters: list[str]


class Cascaded(Voted):
    ask: str | None


class Graded(BaseModel):
    id: str
    new_labels: int


class Peers(BaseModel):
    peers: list[str]


class Health(BaseModel):
    status: str


class Reloaded(BaseModel):
    upstreams: list[str]
    removed: list[str]


class Completion(Open):
    id: str
    choices: list[Json]


class Models(BaseModel):
    object: str
    data: list[Json]


class Admitted(BaseModel):
    admitted: bool
    confidence: float
    lineages: int
    why: str


class Repaired(BaseModel):
    version: int


class Used(BaseModel):
    text: str | None


class Check(BaseModel):
    item: str
    version: int
    grade: str
    cost: float
    why: str
    number: int


class Next(BaseModel):
    check: Check | None


class Begun(Next):
    facts: dict[str, str | None]


class Counted(BaseModel):
    counted: bool


class Reported(Counted):
    version: int | None = None
    text: str | None = None


class Touched(BaseModel):
    items: list[str]


_REPLIES: dict[str, Any] = {
    "/route": Routed,
    "/vote": Voted,
    "/cascade": Cascaded,
    "/feedback": Graded,
    "/summary": Open,
    "/healthz": Health,
    "/peers": Peers,
    "/reload": Reloaded,
    "/v1/chat/completions": Completion,
    "/v1/models": Models,
    "/briefing": dict[str, str],
    "/admit": Admitted,
    "/repair": Repaired,
    "/use": Used,
    "/next": Next,
    "/task": Begun,
    "/touched": Touched,
    "/report": Reported,
    "/release": Counted,
}


def replies(path: str) -> dict[int | str, Json]:
    return {200: {"model": _REPLIES.get(path, Empty)}}


def text(media_type: str) -> dict[int | str, Json]:
    return {200: {"content": {media_type: {"schema": {"type": "string"}}}}}


def document(app: FastAPI, store: Store, is_known: bool, has_token: bool) -> Json:
    """Build it afresh, since the examples name the store's own peers and keep its settings.

    A caller without the token does not get the examples that would tell of the store.
    """
    made = get_openapi(title=app.title, version=app.version, routes=app.routes)
    made["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    made["security"] = [{"token": []}] if has_token else [{}, {"token": []}]
    examples = _of_memory(store) if store.requests is OF_MEMORY else _of_briefing(store)
    for path, example in examples.items():
        if path in made["paths"] and (is_known or path not in _TELLING):
            made["paths"][path]["post"]["requestBody"]["content"]["application/json"]["example"] = (
                example
            )
    return made


def _of_memory(store: Store) -> dict[str, Json]:
    """Tried from the top down, they leave the pool and the settings as they were."""
    memory = store.held
    settings = memory.settings
    return {
        "/route": {"task": _TASK},
        "/vote": {"task": _TASK, "answers": dict.fromkeys(memory.peers[:2], "391")},
        "/cascade": {"task": _TASK},
        "/feedback": {"id": store.id_of_route(_TASK), "labels": True},
        "/peers/add": {"name": _PEER},
        "/peers/update": {"name": _PEER, "cost": 0.01},
        "/peers/rename": {"name": _PEER, "new_name": f"{_PEER}-2"},
        "/peers/remove": {"name": f"{_PEER}-2"},
        "/budget": {"budget": settings.budget, "give_up": settings.give_up},
        "/baseline": {"peer": settings.baseline, "max_loss": settings.max_loss},
        "/v1/chat/completions": {"model": "auto", "messages": [{"role": "user", "content": _TASK}]},
    }


def _of_briefing(store: Store) -> dict[str, Json]:
    sources = [{"name": name, "reliability": 0.9} for name in ("one", "another")]
    # The receipt makes a repair due, so that there is a check to report.
    check = store.held._registry.last_check + 1
    return {
        "/add": {"name": _FACT, "gain": 100, "loss": 100, "text": "The API listens on 8080."},
        "/admit": {"name": _FACT, "text": "The API listens on 8080.", "sources": sources},
        "/repair": {"item": _FACT, "text": "The API listens on 9090."},
        "/use": {"name": _FACT},
        "/touched": {"atoms": [_FACT]},
        "/step": {"reward": 1},
        "/receipt": {"name": _FACT, "stale": True},
        "/task": {"items": [_FACT]},
        "/next": {"before": [_FACT]},
        "/report": {"check": check, "stale": False},
        "/release": {"check": check},
        "/retire": {"item": _FACT},
        "/budget": {"budget": store.held.summary()["budget"]},
    }
