"""What every request must pass before it is read: who sent it, its size, and the queue."""

import asyncio
import base64
import hmac
import ipaddress
import json
import time
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sigmamem_jax.service.metrics import Metrics

MAX_BODY = 4 << 20
MAX_IN_FLIGHT = 1024
_BODY_SECONDS = 30
_HEADERS = [(b"x-content-type-options", b"nosniff"), (b"x-frame-options", b"DENY")]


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


def is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    return False


class Guard:
    def __init__(self, app: ASGIApp, token: str | None, metrics: Metrics) -> None:
        self._app = app
        self._token = token
        self._metrics = metrics
        self._in_flight = 0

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

        self._in_flight += 1
        try:
            headers = {
                name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]
            }
            self._admit(scope, headers)
            waiting = [await _body(receive, headers)] if scope["method"] == "POST" else []

            async def receiving() -> Message:
                return waiting.pop() if waiting else await receive()

            await self._app(scope, receiving, sending)
        except RefusedError as refusal:
            await error(refusal.status, refusal, refusal.headers)(scope, receive, sending)
        finally:
            self._in_flight -= 1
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
        if (
            self._token
            and scope["path"] != "/healthz"
            and not self._knows(headers.get("authorization", ""))
        ):
            message = "the token is missing or wrong. Send the header Authorization: Bearer TOKEN."
            raise RefusedError(401, message, {"WWW-Authenticate": 'Basic realm="sigmamem"'})
        if self._in_flight > MAX_IN_FLIGHT:
            message = f"{MAX_IN_FLIGHT:,} requests are in progress. Try again shortly."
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


async def _body(receive: Receive, headers: dict[str, str]) -> Message:
    too_large = f"the body is over {MAX_BODY >> 20} MB. Send a shorter one."
    if int(headers.get("content-length", 0)) > MAX_BODY:
        raise RefusedError(413, too_large)
    if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise RefusedError(
            415, "the body is not marked as JSON. Send Content-Type: application/json."
        )
    body = bytearray()
    more = True
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            while more:
                message = await receive()
                if message["type"] != "http.request":
                    raise TimeoutError
                body += message.get("body", b"")
                more = message.get("more_body", False)
                if len(body) > MAX_BODY:
                    raise RefusedError(413, too_large)
    except TimeoutError:
        raise RefusedError(
            408, f"the body did not arrive in {_BODY_SECONDS} seconds. Send it again."
        ) from None
    return {"type": "http.request", "body": bytes(body)}
