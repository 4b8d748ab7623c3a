"""The HTTP routes of `sigmamem serve`."""

import json
from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from sigmamem_jax import __version__, errors
from sigmamem_jax.events.readers import json_text
from sigmamem_jax.service import requests, status
from sigmamem_jax.service.dispatcher import Dispatcher
from sigmamem_jax.service.guard import Guard, as_json, error
from sigmamem_jax.service.proxy import Proxy

_STATUSES = {errors.UnknownDecisionError: 404, errors.NoPeerError: 409, errors.NotWrittenError: 503}
_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A request that is sent again with the same key gets its first reply.",
    "schema": {"type": "string"},
}


class Cause(BaseModel):
    message: str
    type: str


class Error(BaseModel):
    error: Cause


def create(dispatcher: Dispatcher, token: str | None, proxy: Proxy | None = None) -> FastAPI:
    failures: Any = {code: {"model": Error, "description": "The cause"} for code in ("4XX", "5XX")}
    app = FastAPIOffline(title="sigmamem", version=__version__, redoc_url=None, responses=failures)
    app.add_middleware(Guard, token=token, metrics=dispatcher.metrics)
    app.add_exception_handler(errors.InputError, _refusal)
    app.add_exception_handler(HTTPException, _refusal)
    store = dispatcher.store

    for path, model in store.requests.items():
        app.post(
            path,
            name=model.method,
            description=model.__doc__,
            openapi_extra=_body(model.model_json_schema(), _KEY),
        )(_handler(dispatcher, model))

    @app.get("/summary")
    async def summary() -> Response:
        """What the store holds, as `sigmamem inspect --json` prints it."""
        return as_json(store.held.summary())

    @app.get("/healthz")
    async def healthz() -> Response:
        """200 while requests can be written to the journal, and otherwise 503."""
        if dispatcher.failure:
            await dispatcher.durable()
        return as_json({"status": "ok"})

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """In Prometheus's text format."""
        return Response(
            generate_latest(dispatcher.metrics.registry), media_type=CONTENT_TYPE_LATEST
        )

    @app.get("/", response_class=HTMLResponse, include_in_schema=False)
    async def page() -> str:
        if store.requests is not requests.OF_MEMORY:
            return status.of_briefing(store.held.summary())
        return status.page(
            store.held.summary(),
            dispatcher.metrics.mean_seconds(),
            proxy.troubles() if proxy else [],
        )

    if store.requests is requests.OF_MEMORY:

        @app.get("/peers")
        async def peers() -> Response:
            """Their names."""
            return as_json({"peers": store.held.peers})

        @app.get("/log", response_class=Response)
        async def log() -> Response:
            """The routes that still take feedback, with propensities, as lines for `evaluate`."""
            lines = (json.dumps(event) + "\n" for event in store.held.log())
            return Response("".join(lines), media_type="application/x-ndjson")
    else:

        @app.get("/briefing")
        async def briefing() -> Response:
            """The text of each item in service."""
            return as_json(store.held.briefing())

    if proxy:

        @app.post(
            "/v1/chat/completions",
            openapi_extra=_body({"type": "object", "required": ["messages"]}),
        )
        async def chat(request: Request) -> Response:
            """As OpenAI's. The header X-Sigmamem-Id, and the reply's id, are the decision's."""
            return await proxy.chat(
                await _parsed(request), request.headers.get("x-sigmamem-conversation")
            )

        @app.get("/v1/models")
        async def models() -> Response:
            """`auto` routes, as does any unknown name. An upstream's name goes to that upstream."""
            names = ("auto", *proxy.upstreams)
            listed = [
                {"id": n, "object": "model", "created": 0, "owned_by": "sigmamem"} for n in names
            ]
            return as_json({"object": "list", "data": listed})

    return app


def _handler(
    dispatcher: Dispatcher, model: type[requests.Request]
) -> Callable[[Request], Awaitable[Response]]:
    async def handle(request: Request) -> Response:
        checked = model.of(await _parsed(request))
        return as_json(await dispatcher(checked, request.headers.get("idempotency-key") or None))

    return handle


async def _parsed(request: Request) -> Any:
    try:
        return json_text.parse((await request.body()).decode("utf-8-sig"), "the body")
    except UnicodeDecodeError:
        raise errors.InputError("the body is not UTF-8. Send JSON in that encoding.") from None


def _body(schema: dict[str, Any], *parameters: Any) -> dict[str, Any]:
    """Bodies are checked by our own handlers, so that a command and a route say the same."""
    content = {"application/json": {"schema": schema}}
    return {"requestBody": {"required": True, "content": content}, "parameters": list(parameters)}


async def _refusal(_: Request, cause: Exception) -> Response:
    if isinstance(cause, HTTPException):
        remedy = errors.InputError(f"{cause.detail}. /docs lists the routes.")
        return error(cause.status_code, remedy, dict(cause.headers or {}))
    codes = (code for kind, code in _STATUSES.items() if isinstance(cause, kind))
    return error(next(codes, 422), cause)
