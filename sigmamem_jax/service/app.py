"""The HTTP routes of `sigmamem serve`."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Iterator
from itertools import islice
from typing import Any, TypeVar

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, StreamingResponse
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.routing import Route

from sigmamem_jax import __version__, errors
from sigmamem_jax.events.readers import json_text
from sigmamem_jax.service import openapi, requests, status
from sigmamem_jax.service.dispatcher import Dispatcher
from sigmamem_jax.service.fleet import Chat
from sigmamem_jax.service.guard import CHAT, Guard, RefusedError, as_json, error, refusal
from sigmamem_jax.service.proxy import MODELS, Proxy

Checked = TypeVar("Checked")

_LARGE = 1 << 16  # bytes of a body, above which a thread parses it
_LINES_AT_ONCE = 200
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
    app.add_exception_handler(RefusedError, _refusal)
    app.add_exception_handler(HTTPException, _refusal)
    store = dispatcher.store

    async def document(request: Request) -> Response:
        return as_json(openapi.document(app, store, request.scope["is_known"], token is not None))

    app.router.routes.insert(0, Route("/openapi.json", document, include_in_schema=False))

    for path, model in store.requests.items():
        app.post(
            path,
            name=model.method,
            description=model.__doc__,
            responses=openapi.replies(path),
            openapi_extra=_body(model.model_json_schema(), _KEY),
        )(_handler(dispatcher, model))

    @app.get("/summary", responses=openapi.replies("/summary"))
    async def summary() -> Response:
        """What the store holds, as `sigmamem inspect --json` prints it."""
        return as_json(store.held.summary())

    @app.get("/healthz", responses=openapi.replies("/healthz"))
    async def healthz() -> Response:
        """200 while requests can be written to the journal, and otherwise 503."""
        if dispatcher.failure:
            await dispatcher.durable()
        return as_json({"status": "ok"})

    @app.get("/metrics", response_class=Response, responses=openapi.text("text/plain"))
    async def metrics() -> Response:
        """In Prometheus's text format."""
        return Response(
            generate_latest(dispatcher.metrics.registry), media_type=CONTENT_TYPE_LATEST
        )

    @app.get("/", response_class=HTMLResponse, include_in_schema=False)
    async def page() -> str:
        summary = store.held.summary()
        if store.requests is not requests.OF_MEMORY:
            return await asyncio.to_thread(status.of_briefing, summary, time.time())
        serving = _serving(dispatcher, proxy)
        return await asyncio.to_thread(status.of_memory, summary, store.decisions, serving)

    if store.requests is requests.OF_MEMORY:

        @app.get("/peers", responses=openapi.replies("/peers"))
        async def peers() -> Response:
            """Their names."""
            return as_json({"peers": store.held.peers})

        @app.get("/log", response_class=Response, responses=openapi.text("application/x-ndjson"))
        async def log(
            id: str | None = None, since: str | None = None, until: str | None = None
        ) -> Response:
            """The last 30 days' decisions, as lines for `evaluate`. Times are in ISO 8601."""
            return StreamingResponse(
                _in_pieces(store.log(id, since, until)), media_type="application/x-ndjson"
            )
    else:

        @app.get("/briefing", responses=openapi.replies("/briefing"))
        async def briefing() -> Response:
            """The text of each item in service."""
            return as_json(store.held.briefing())

    if proxy:

        @app.post(
            CHAT,
            responses=openapi.replies(CHAT),
            openapi_extra=_body({"type": "object", "required": ["messages"]}),
        )
        async def chat(request: Request) -> Response:
            """As OpenAI's. The header X-Sigmamem-Id, and the reply's id, are the decision's."""
            content = await request.body()
            checked = await _read(content, Chat.of)
            keys = map(request.headers.get, ("x-sigmamem-conversation", "idempotency-key"))
            return proxy.chat(checked, content, *keys)

        @app.post("/reload", responses=openapi.replies("/reload"))
        async def reload() -> Response:
            """Read the file of upstreams again. If it is bad, the old settings stay."""
            return as_json(await proxy.reload())

        @app.get("/v1/models", responses=openapi.replies("/v1/models"))
        async def models() -> Response:
            """`auto` routes. `cascade` and `vote` ask several. An upstream's name goes to it."""
            names = dict.fromkeys((*MODELS, *proxy.serving))
            listed = [
                {"id": n, "object": "model", "created": 0, "owned_by": "sigmamem"} for n in names
            ]
            return as_json({"object": "list", "data": listed})

    return app


def _serving(dispatcher: Dispatcher, proxy: Proxy | None) -> status.Serving:
    troubles: list[tuple[float | None, str]] = []
    if dispatcher.failure:
        troubles.append((None, f"Nothing can be written: {dispatcher.failure}"))
    mode = "It decides, and its callers ask the peers."
    if proxy:
        healths = {name: proxy.fleet.health[name] for name in proxy.serving}
        troubles += [(h.since, f"{name}: {h.trouble}") for name, h in healths.items() if h.trouble]
        troubles += [(None, caution) for caution in proxy.cautions()]
        mode = "It is a proxy, which asks the model that it chooses."
    if proxy and proxy.shadow:
        mode = "It is a proxy in shadow mode, which serves the baseline and only notes its choices."
    return status.Serving(time.time(), mode, troubles)


def _handler(
    dispatcher: Dispatcher, model: type[requests.Request]
) -> Callable[[Request], Awaitable[Response]]:
    async def handle(request: Request) -> Response:
        checked = await _read(await request.body(), model.of)
        return as_json(await dispatcher(checked, request.headers.get("idempotency-key") or None))

    return handle


async def _read(content: bytes, check: Callable[[Any], Checked]) -> Checked:
    def read() -> Checked:
        return check(_parsed(content))

    return await asyncio.to_thread(read) if len(content) > _LARGE else read()


def _in_pieces(events: Iterator[Any]) -> Iterator[str]:
    while some := list(islice(events, _LINES_AT_ONCE)):
        yield "".join(json.dumps(event) + "\n" for event in some)


def _parsed(content: bytes) -> Any:
    try:
        return json_text.parse(content.decode("utf-8-sig"), "the body")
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
    return refusal(cause)
