"""A client of `sigmamem serve`."""

import json
import os
import time
import uuid
from types import SimpleNamespace
from typing import Any

import httpx

from sigmamem_jax import errors
from sigmamem_jax._base.hosts import is_loopback

_PASSING = (429, 502, 503, 504)


class Client:
    """Calls a server as you would call a `SigmaMem`. Any thread may use it.

    A call that meets an outage is tried again for a few seconds, and never counts twice. Bad input
    raises the errors of `sigmamem_jax.errors`, and a lasting outage raises `ConnectionError`.

    Args:
        url: where the server is.
        token: the server's; by default that in SIGMAMEM_TOKEN, if any.

    Example:
        client = Client("http://127.0.0.1:8400")
        decision = client.route("What is 17 * 23?")
        client.feedback(decision.id, True)
    """

    _waits = (0.1, 0.5, 2.0, 5.0)  # seconds between tries

    def __init__(self, url: str = "http://127.0.0.1:8400", token: str | None = None) -> None:
        token = token or os.environ.get("SIGMAMEM_TOKEN")
        headers = {"authorization": f"Bearer {token}"} if token else {}
        is_local = is_loopback(httpx.URL(url).host)  # A proxy in http_proxy could not reach it.
        self._http = httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=not is_local)

    @property
    def peers(self) -> tuple[str, ...]:
        """Their names, in order."""
        return tuple(self._send(self._http.build_request("GET", "/peers"))["peers"])

    def route(self, task: Any, **options: Any) -> SimpleNamespace:
        """A reply with `id`, `peer`, `peers`, `trials` and `confidence`.

        Args:
            task: text, chat messages, or a vector.
            options: as in `SigmaMem.route`.
        """
        return SimpleNamespace(**self.call("/route", task=task, **options))

    def vote(self, task: Any, answers: dict[str, Any], **options: Any) -> SimpleNamespace:
        """A reply with `id`, `answer`, `confidence`, `supporters` and `lineages`.

        Args:
            task: as in `route`.
            answers: peer → its final answer.
            options: as in `SigmaMem.vote`.
        """
        return SimpleNamespace(**self.call("/vote", task=task, answers=answers, **options))

    def cascade(
        self, task: Any, answers: dict[str, Any] | None = None, **options: Any
    ) -> SimpleNamespace:
        """A reply with `id`, `ask`, `answer`, `confidence` and `supporters`.

        Args:
            task: as in `route`.
            answers: peer → its final answer, for all asked so far.
            options: as in `SigmaMem.cascade`.
        """
        return SimpleNamespace(**self.call("/cascade", task=task, answers=answers, **options))

    def feedback(self, id: str, labels: Any, **options: Any) -> int:
        """Grade a decision. Returns how many labels were new.

        Args:
            id: the decision's.
            labels: peer → label, or a bare label for the peer that was routed to.
            options: as in `SigmaMem.feedback`.
        """
        return int(self.call("/feedback", id=id, labels=labels, **options)["new_labels"])

    def summary(self) -> dict[str, Any]:
        """What the store holds."""
        return self._send(self._http.build_request("GET", "/summary"))

    def call(self, path: str, /, **fields: Any) -> dict[str, Any]:
        """Post to any route, as in `call("/peers/add", name="coder")`.

        Args:
            path: the route's.
            fields: of the request's body.
        """
        body = json.dumps(fields, default=lambda x: x.tolist() if hasattr(x, "tolist") else list(x))
        headers = {"content-type": "application/json", "idempotency-key": uuid.uuid4().hex}
        return self._send(self._http.build_request("POST", path, content=body, headers=headers))

    def close(self) -> None:
        """Close its connections."""
        self._http.close()

    def _send(self, request: httpx.Request) -> dict[str, Any]:
        for wait in (0, *self._waits):
            time.sleep(wait)
            try:
                response = self._http.send(request)
                found: dict[str, Any] = response.json()
            except (httpx.TransportError, ValueError) as failure:
                cause = f"{type(failure).__name__}: {failure}"
                continue
            if response.is_success:
                return found
            # A gateway in front of the server may answer, in a form of its own.
            error = found.get("error") if isinstance(found, dict) else None
            error = error if isinstance(error, dict) else {}
            kind = error.get("type")
            cause = error.get("message") or f"status {response.status_code}"
            if response.status_code not in _PASSING:
                raise getattr(errors, str(kind) if kind in errors.__all__ else "InputError")(cause)
        raise ConnectionError(f"{request.url} did not answer ({cause}). Check that it is running.")
