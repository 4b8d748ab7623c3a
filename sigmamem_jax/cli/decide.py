"""`sigmamem route`, `vote` and `feedback`, on one request or on JSON lines from standard input."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from sigmamem_jax._base.texts import printable
from sigmamem_jax.cli import arguments, process, requests
from sigmamem_jax.cli.options import AsJson, Encoder, Store
from sigmamem_jax.cli.requests import Request, field
from sigmamem_jax.errors import InputError, excerpt

if TYPE_CHECKING:
    from sigmamem_jax import SigmaMem

Task = Annotated[str | None, Argument(metavar="TASK", help="Its text. Omit it to read lines.")]

KeepGoing = Annotated[
    bool, Option("--keep-going", help="Answer a bad line with its error, and read on.")
]


def route(
    store: Store,
    task: Task = None,
    available: Annotated[
        list[str] | None, Option(metavar="PEERS", help="Choose among these, with commas.")
    ] = None,
    top: Annotated[int, Option(metavar="N", help="How many peers to ask.")] = 1,
    encoder: Encoder = None,
    keep_going: KeepGoing = False,
    as_json: AsJson = False,
) -> None:
    """Choose whom to ask. Prints the decision's id and the peer.

    A line has "task", "messages" or "vector", and may have "available" and "top".
    """

    def handle(memory: "SigmaMem", request: Request) -> dict[str, Any]:
        requests.allow(request, "task", "messages", "vector", "available", "top")
        usual = arguments.names(available, memory.peers) if available else None
        among, count = request.get("available", usual), request.get("top", top)
        return memory.route(
            field(request, "task", "messages", "vector"), available=among, top=count
        ).summary()

    def show(reply: dict[str, Any]) -> str:
        return "\t".join(map(printable, [reply["id"], *reply["peers"]]))

    request = None if task is None else {"task": task}
    requests.serve(store, request, handle, None if as_json else show, keep_going, encoder)


def vote(
    store: Store,
    task: Task = None,
    answers: Annotated[list[str] | None, Argument(metavar="PEER=ANSWER...")] = None,
    join: Annotated[str | None, Option(metavar="ID", help="Of a route on the same task.")] = None,
    encoder: Encoder = None,
    keep_going: KeepGoing = False,
    as_json: AsJson = False,
) -> None:
    """Choose among the peers' answers. Prints the decision's id and the answer.

    A line has "task", "messages" or "vector", and "answers" from peer to answer. It may have
    "join" with an id.
    """

    def handle(memory: "SigmaMem", request: Request) -> dict[str, Any]:
        requests.allow(request, "task", "messages", "vector", "answers", "join")
        typed = answers and arguments.pairs("an answer", answers, memory.peers)
        task, given = (
            field(request, "task", "messages", "vector"),
            typed or field(request, "answers"),
        )
        return memory.vote(task, given, join=request.get("join")).summary()

    def show(reply: dict[str, Any]) -> str:
        return f"{reply['id']}\t{printable(reply['answer'] or '')}"

    if (task is None and join) or (task is not None and not answers):
        raise InputError('give a task and its answers, as in: vote STORE "17 * 23?" small=381.')
    request = None if task is None else {"task": task, "join": join}
    requests.serve(store, request, handle, None if as_json else show, keep_going, encoder)


def feedback(
    store: Store,
    id: Annotated[str | None, Argument(metavar="ID", help="Omit it to read lines.")] = None,
    labels: Annotated[
        list[str] | None, Argument(metavar="PEER=LABEL...", help="true, false, or from 0 to 1.")
    ] = None,
    cost: Annotated[
        list[str] | None, Option(metavar="PEER=COST", help="What it really cost. Repeatable.")
    ] = None,
    release: Annotated[
        list[str] | None, Option(metavar="PEER", help="Routed to, but never called. Repeatable.")
    ] = None,
    keep_going: KeepGoing = False,
    as_json: AsJson = False,
) -> None:
    """Grade a decision. Once its line is printed, the feedback is on the disk.

    A line has "id" and "labels" from peer to label, and may have "costs" and "release".
    """

    def handle(memory: "SigmaMem", request: Request) -> dict[str, Any]:
        requests.allow(request, "id", "labels", "costs", "release")
        id, labels = field(request, "id"), field(request, "labels")
        new = memory.feedback(
            id, labels, costs=request.get("costs"), release=request.get("release")
        )
        return {"id": id, "new_labels": new}

    def show(reply: dict[str, Any]) -> str:
        return f"{reply['id']}\t{reply['new_labels']} new label{'s' * (reply['new_labels'] != 1)}"

    if (id is None) != (not (labels or cost or release)):
        raise InputError(
            "give a decision's id and its labels, as in: feedback STORE ID small=true."
        )
    process.prepare()
    given = {
        peer: _label(peer, text)
        for peer, text in arguments.plain_pairs("a label", labels or []).items()
    }
    costs = arguments.numbers("--cost", cost or [])
    request = (
        None if id is None else {"id": id, "labels": given, "costs": costs, "release": release}
    )
    requests.serve(store, request, handle, None if as_json else show, keep_going)


def _label(peer: str, text: str) -> float:
    """As a table's cell would be read."""
    from sigmamem_jax.events.readers import cells

    try:
        return cells.label(text, None)
    except InputError:
        raise InputError(
            f"the label of {excerpt(peer)} is {excerpt(text)}. Write true, false, partial credit "
            "from 0 to 1, or null for not graded."
        ) from None
