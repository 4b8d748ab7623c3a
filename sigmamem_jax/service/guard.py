"""What every request must pass before it is read: who sent it, its size, and the queue."""

import asyncio
import base64
import hmac
import json
import re
import time
from collections import Counter
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlsplit

from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sigmamem_jax._base.hosts import is_loopback
from sigmamem_jax._base.texts import printable
from sigmamem_jax.errors import NoPeerError, NotWrittenError, UnknownDecisionError
from sigmamem_jax.service.metrics import Metrics

MAX_BODY = 4 << 20
CHAT = "/v1/chat/completions"
MAX_CHAT = 32 << 20  # A picture of 20 MB takes 27 in base64.
MAX_VALUES = 500_000  # commas and brackets in a body, since parsing more would stall the server
MAX_IN_FLIGHT = 1024  # chat requests, and as many others, so that hung upstreams block only chats
MAX_HELD = 1 << 30  # bytes in the bodies of either kind
_BODY_SECONDS = 30
# The page of routes has to load before a token can be entered in it.
_PUBLIC = re.compile(r"/(healthz|docs|openapi\.json|static-offline-docs/[\w.-]+)")
_HEADERS = [(b"x-content-type-options", b"nosniff"), (b"x-frame-options", b"DENY")]
_STATUSES = {UnknownDecisionError: 404, NoPeerError: 409, NotWrittenError: 503}


class RefusedError(Exception):
    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers


def as_json(content: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """In ASCII, since a user's text may hold what UTF-8 cannot."""
    return Response(json.dumps(content), status, headers, "application/json")


def error(status: int, cause: Exception, headers: dict[str, str] | None = None) -> Response:
    """In the shape that OpenAI's clients read."""
    return as_json(
        {"error": {"message": str(cause), "type": type(cause).__name__}}, status, headers
    )


def refusal(cause: Exception) -> Response:
    if isinstance(cause, RefusedError):
        return error(cause.status, cause, cause.headers)
    codes = (code for kind, code in _STATUSES.items() if isinstance(cause, kind))
    return error(next(codes, 422), cause)


def reply_headers(fields: dict[str, Any]) -> dict[str, str]:
    """Names are percent-encoded, and a list of them is joined by commas."""
    lists = {key: [one] if isinstance(one, str) else one for key, one in fields.items() if one}
    return {
        f"x-sigmamem-{key}": ",".join(quote(printable(name)) for name in names)
        for key, names in lists.items()
    }


class Guard:
    def __init__(self, app: ASGIApp, token: str | None, metrics: Metrics) -> None:
        self._app = app
        self._token = token
        self._metrics = metrics
        self._in_flight = Counter[bool]()  # by whether they are chats
        self._held = Counter[bool]()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started = time.perf_counter()
        status = 500

        async def sending(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        is_chat = scope["path"] == CHAT
        size = 0
        self._in_flight[is_chat] += 1
        try:
            headers = {
                name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]
            }
            self._admit(scope, headers)
            waiting = []
            if scope["method"] == "POST" and scope["path"] != "/reload":
                waiting = [await _body(receive, headers, MAX_CHAT if is_chat else MAX_BODY)]
                size = len(waiting[0]["body"])
                self._held[is_chat] += size

            async def receiving() -> Message:
                return waiting.pop() if waiting else await receive()

            await self._app(scope, receiving, sending)
        except RefusedError as cause:
            await refusal(cause)(scope, receive, sending)
        finally:
            self._in_flight[is_chat] -= 1
            self._held[is_chat] -= size
            path = getattr(scope.get("route"), "path", "other")  # never the caller's own text
            self._metrics.requests.labels(path, status).observe(time.perf_counter() - started)

    def _admit(self, scope: Scope, headers: dict[str, str]) -> None:
        host = headers.get("host", "")
        # A page may send a request anywhere, or have its own name resolve to this machine.
        foreign = headers.get("origin", f"//{host}").partition("//")[2] != host
        followed = headers.get("sec-fetch-dest") == "document" and scope["method"] == "GET"
        if foreign or (
            headers.get("sec-fetch-site", "none") not in ("none", "same-origin") and not followed
        ):
            raise RefusedError(
                403, "another site's page may not call this server. Call it from a program."
            )
        if self._token is None and not is_loopback(_name(host)):
            raise RefusedError(
                403,
                "without a token, the server answers only to a loopback name. Use "
                "localhost, or set SIGMAMEM_TOKEN.",
            )
        scope["is_known"] = not self._token or self._knows(headers.get("authorization", ""))
        is_public = scope["method"] == "GET" and _PUBLIC.fullmatch(scope["path"])
        if not (scope["is_known"] or is_public):
            message = "the token is missing or wrong. Send the header Authorization: Bearer TOKEN."
            raise RefusedError(401, message, {"WWW-Authenticate": 'Basic realm="sigmamem"'})
        is_chat = scope["path"] == CHAT
        if self._in_flight[is_chat] > MAX_IN_FLIGHT or self._held[is_chat] > MAX_HELD:
            message = (
                f"{self._in_flight[is_chat] - 1:,} requests are in progress. Try again shortly."
            )
            raise RefusedError(429, message, {"Retry-After": "1"})

    def _knows(self, authorization: str) -> bool:
        """As a bearer's token, or from a browser as the password."""
        scheme, _, given = authorization.encode("latin-1").partition(b" ")
        if scheme.lower() == b"basic":
            with suppress(ValueError):
                given = base64.b64decode(given).partition(b":")[2]
        return hmac.compare_digest(given, (self._token or "").encode())


def _name(host: str) -> str | None:
    with suppress(ValueError):
        return urlsplit(f"//{host}").hostname
    return None


async def _body(receive: Receive, headers: dict[str, str], limit: int) -> Message:
    too_large = f"the body is over {limit >> 20} MB. Send a shorter one."
    if int(headers.get("content-length", 0)) > limit:
        raise RefusedError(413, too_large)
    if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise RefusedError(
            415, "the body is not marked as JSON. Send Content-Type: application/json."
        )
    body = bytearray()
    values = 0
    more = True
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            while more:
                message = await receive()
                if message["type"] != "http.request":
                    raise TimeoutError
                piece = message.get("body", b"")
                body += piece
                values += sum(map(piece.count, b",[{"))
                more = message.get("more_body", False)
                if len(body) > limit:
                    raise RefusedError(413, too_large)
                if values > MAX_VALUES:
                    cause = f"the body has over {MAX_VALUES:,} commas and brackets."
                    raise RefusedError(413, f"{cause} Send a shorter one.")
    except TimeoutError:
        raise RefusedError(
            408, f"the body did not arrive in {_BODY_SECONDS} seconds. Send it again."
        ) from None
    return {"type": "http.request", "body": bytes(body)}
