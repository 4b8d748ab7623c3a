"""Serving requests against a store: each is saved before it is answered."""

import json
import queue
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sigmamem_jax.cli import runtime
from sigmamem_jax.errors import InputError, excerpt

if TYPE_CHECKING:
    from sigmamem_jax import SigmaMem

Request = dict[str, Any]
Placed = tuple[str, Any]  # what an error should start with, and the request or an error in reading
Handler = Callable[["SigmaMem", Request], dict[str, Any]]

_MAX_GROUP = 1024


def serve(
    store: Path,
    request: Request | None,
    handle: Handler,
    show: Callable[[dict[str, Any]], str] | None,
    encoder: str | None = None,
) -> None:
    """Answer this request, or else each line of standard input. Without `show`, answer in JSON.

    Lines that have arrived together share one save. The store is locked only while they are
    handled, so other commands can use it meanwhile.
    """
    if request is None and sys.stdin.isatty():
        raise InputError(
            "there is nothing to do. Give arguments, or pipe in JSON lines; see --help."
        )
    runtime.prepare()
    from sigmamem_jax import SigmaMem
    from sigmamem_jax.online.saving import FORMAT
    from sigmamem_jax.storage import snapshots

    store = store.expanduser()
    snapshots.current(store, FORMAT)  # so that a wrong path fails before any input is awaited
    memory, generation = None, None
    for group in _arrivals() if request is None else [[("", request)]]:
        with snapshots.locked(store):
            if memory is None or snapshots.current(store, FORMAT) != generation:
                memory = SigmaMem.load(store, encoder=encoder)
            replies, error = _handled(memory, group, handle)
            if replies:
                memory.save(store)
            generation = snapshots.current(store, FORMAT)
        for reply in replies:
            print(show(reply) if show else json.dumps(reply))
        sys.stdout.flush()
        if error:
            raise error


def field(request: Request, *names: str) -> Any:
    """The first of these fields that is there."""
    for name in names:
        if request.get(name) is not None:
            return request[name]
    raise InputError(f'there is no "{names[0]}" among {excerpt(list(request))}. Add it.')


def _handled(
    memory: "SigmaMem", group: Iterable[Placed], handle: Handler
) -> tuple[list[dict[str, Any]], InputError | None]:
    """The replies up to the first bad request, which changes nothing."""
    replies: list[dict[str, Any]] = []
    for place, request in group:
        try:
            if isinstance(request, InputError):
                raise request
            if not isinstance(request, dict):
                raise InputError(f"found {excerpt(request)}. Write one JSON object a line.")
            replies.append(handle(memory, request))
        except InputError as error:
            return replies, InputError(f"{place}{error}")
    return replies, None


def _arrivals() -> Iterator[list[Placed]]:
    from sigmamem_jax.events.origin import Notes
    from sigmamem_jax.events.readers import files, json_text

    waiting: queue.Queue[Placed | None] = queue.Queue(_MAX_GROUP)
    # A reader of its own: at exit, Python must not find a thread blocked in sys.stdin.
    source = open(sys.stdin.fileno(), "rb", closefd=False)  # noqa: SIM115

    def read() -> None:
        try:
            with files.reporting(name := "standard input"):
                for number, request in json_text.lines(files.Text(source, name, Notes())):
                    waiting.put((f"{name}, line {number}: ", request))
        except InputError as error:
            waiting.put(("", error))
        finally:
            waiting.put(None)

    threading.Thread(target=read, daemon=True).start()
    while True:
        group = [waiting.get(), *(waiting.get() for _ in range(waiting.qsize()))]
        if requests := [placed for placed in group if placed is not None]:
            yield requests
        if group[-1] is None:
            return
