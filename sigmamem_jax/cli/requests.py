"""Answering requests from the command line: each is in the store's journal before its reply."""

import io
import json
import queue
import sys
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from sigmamem_jax._base.decoding import encoding_of
from sigmamem_jax._base.texts import printable
from sigmamem_jax.errors import InputError

if TYPE_CHECKING:
    from sigmamem_jax.service.store import Store

Fields = dict[str, Any]
Placed = tuple[str, Any]  # what an error should start with, and the request or an error in reading

_MAX_GROUP = 1024


def answer(
    store: "Store",
    path: str,
    given: Fields | None,
    usual: Fields,
    show: Callable[[Fields], str] | None,
    keep_going: bool,
) -> None:
    """This request, or else each line of standard input. Without `show`, answer in JSON.

    `usual` has the fields that a line may leave out. Lines that arrive together share one commit.
    The store is locked only while they are handled, so other commands can use it meanwhile.
    """
    if given is None and sys.stdin.isatty():
        raise InputError(
            "there is nothing to do. Give arguments, or pipe in JSON lines; see --help."
        )
    errors = 0
    for group in _arrivals() if given is None else [[("", given)]]:
        replies: list[Fields | InputError] = []
        with store.turn():
            for place, fields in group:
                try:
                    if isinstance(fields, InputError):
                        raise fields
                    fields = usual | fields if isinstance(fields, dict) else fields
                    replies.append(store.apply(store.requests[path].of(fields)))
                except InputError as error:
                    replies.append(type(error)(f"{place}{error}"))
                    if not keep_going:
                        break
        for reply in replies:
            if not isinstance(reply, InputError):
                print(show(reply) if show else json.dumps(reply), flush=True)
            elif keep_going:
                errors += 1
                found = {"error": str(reply), "kind": type(reply).__name__}
                print(f"error\t{printable(str(reply))}" if show else json.dumps(found), flush=True)
            else:
                raise reply
    if errors:
        raise InputError(f"bad requests: {errors:,}. Each was answered with its error.")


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
        requests = [placed for placed in group if placed is not None]
        if requests:
            yield requests
        if group[-1] is None:
            return
