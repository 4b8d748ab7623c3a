"""Serving requests against a store: each is saved before it is answered."""

import io
import json
import queue
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sigmamem_jax._base.decoding import encoding_of
from sigmamem_jax._base.texts import printable
from sigmamem_jax.cli import process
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
    keep_going: bool,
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
    process.prepare()
    from sigmamem_jax import SigmaMem
    from sigmamem_jax.storage import formats, snapshots

    snapshots.current(store, formats.MEMORY)  # so that a wrong path fails before input is awaited
    memory, generation, errors = None, None, 0
    for group in _arrivals() if request is None else [[("", request)]]:
        with snapshots.locked(store):
            if memory is None or snapshots.current(store, formats.MEMORY) != generation:
                memory = SigmaMem.load(store, encoder=encoder)
            replies = _handled(memory, group, handle, keep_going)
            if not all(isinstance(reply, InputError) for reply in replies):
                memory.save(store)
            generation = snapshots.current(store, formats.MEMORY)
        for reply in replies:
            if not isinstance(reply, InputError):
                print(show(reply) if show else json.dumps(reply), flush=True)
            elif keep_going:
                errors += 1
                error = {"error": str(reply), "kind": type(reply).__name__}
                print(f"error\t{printable(str(reply))}" if show else json.dumps(error), flush=True)
            else:
                raise reply
    if errors:
        raise InputError(f"bad requests: {errors:,}. Each was answered with its error.")


def allow(request: Request, *names: str) -> None:
    if unknown := [name for name in request if name not in names]:
        raise InputError(
            f"there is no field {excerpt(unknown[0])}. Choose from {', '.join(names)}."
        )


def field(request: Request, *names: str) -> Any:
    """The first of these fields that is there."""
    for name in names:
        if request.get(name) is not None:
            return request[name]
    raise InputError(f'there is no "{names[0]}" among {excerpt(list(request))}. Add it.')


def _handled(
    memory: "SigmaMem", group: Iterable[Placed], handle: Handler, keep_going: bool
) -> list[dict[str, Any] | InputError]:
    """A reply or an error for each request. A bad one changes nothing."""
    replies: list[dict[str, Any] | InputError] = []
    for place, request in group:
        try:
            if isinstance(request, InputError):
                raise request
            if not isinstance(request, dict):
                raise InputError(f"found {excerpt(request)}. Write one JSON object a line.")
            replies.append(handle(memory, request))
        except InputError as error:
            replies.append(type(error)(f"{place}{error}"))
            if not keep_going:
                break
    return replies


def _arrivals() -> Iterator[list[Placed]]:
    from sigmamem_jax.events.readers import files, json_text

    waiting: queue.Queue[Placed | None] = queue.Queue(_MAX_GROUP)
    # A reader of its own: at exit, Python must not find a thread blocked in sys.stdin.
    source = open(sys.stdin.fileno(), "rb", closefd=False)  # noqa: SIM115

    def read() -> None:
        try:
            with files.reporting(name := "standard input"):
                text = io.TextIOWrapper(source, encoding_of(source.peek()), "replace")
                for number, line in enumerate(files.lines(text, name), 1):
                    place = f"{name}, line {number}"
                    try:
                        if line.strip():
                            waiting.put((f"{place}: ", json_text.parse(line.strip(), place)))
                    except InputError as error:
                        waiting.put(("", error))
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
