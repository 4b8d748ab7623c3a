"""`sigmamem route`, `vote` and `feedback`, on one request or on JSON lines from standard input."""

from collections.abc import Mapping
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from sigmamem_jax.cli import arguments, portraits, requests
from sigmamem_jax.cli.options import AsJson, Encoder, Store
from sigmamem_jax.cli.requests import Request, field
from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.texts import printable

if TYPE_CHECKING:
    from sigmamem_jax import SigmaMem

Task = Annotated[str | None, Argument(metavar="TASK", help="Its text. Omit it to read lines.")]

_EXPLAINED = 32  # peers in a reply
_WORDS = dict.fromkeys(("true", "right", "yes"), 1.0) | dict.fromkeys(("false", "wrong", "no"), 0.0)


def route(
    store: Store,
    task: Task = None,
    available: Annotated[
        list[str] | None, Option(metavar="PEER", help="Choose among these. Repeatable.")
    ] = None,
    top: Annotated[int, Option(metavar="K", help="How many peers to ask.")] = 1,
    encoder: Encoder = None,
    as_json: AsJson = False,
) -> None:
    """Choose whom to ask. Prints the decision's id and the peer.

    A line has "task" or "vector", and may have "available" and "top".
    """

    def handle(memory: "SigmaMem", request: Request) -> dict[str, Any]:
        among, k = request.get("available", available or None), request.get("top", top)
        made = memory.route(field(request, "task", "vector"), available=among, k=k)
        shown = dict.fromkeys([*made.peers, *islice(made.estimates, _EXPLAINED)])
        reply = {"id": made.id, "peer": made.peer, "peers": made.peers}
        return reply | {"estimates": portraits.estimates({p: made.estimates[p] for p in shown})}

    def show(reply: dict[str, Any]) -> str:
        return "\t".join(map(printable, [reply["id"], *reply["peers"]]))

    request = None if task is None else {"task": task}
    requests.serve(store, request, handle, None if as_json else show, encoder)


def vote(
    store: Store,
    task: Task = None,
    answers: Annotated[list[str] | None, Argument(metavar="PEER=ANSWER...")] = None,
    id: Annotated[str | None, Option("--id", metavar="ID", help="A route to join.")] = None,
    encoder: Encoder = None,
    as_json: AsJson = False,
) -> None:
    """Choose among the peers' answers. Prints the decision's id and the answer.

    A line has "task" or "vector", "answers" from peer to answer, and may have "join" with an id.
    """

    def handle(memory: "SigmaMem", request: Request) -> dict[str, Any]:
        task, answers = field(request, "task", "vector"), field(request, "answers")
        made = memory.vote(task, answers, id=request.get("join"))
        return {name: getattr(made, name) for name in ("id", "answer", "confidence", "supporters")}

    def show(reply: dict[str, Any]) -> str:
        return f"{reply['id']}\t{printable(reply['answer'] or '')}"

    if (task is None and id) or (task is not None and not answers):
        raise InputError('give a task and its answers, as in: vote STORE "17 * 23?" small=381.')
    given = arguments.pairs("an answer", answers or [])
    request = None if task is None else {"task": task, "answers": given, "join": id}
    requests.serve(store, request, handle, None if as_json else show, encoder)


def feedback(
    store: Store,
    id: Annotated[str | None, Argument(metavar="ID", help="Omit it to read lines.")] = None,
    labels: Annotated[
        list[str] | None, Argument(metavar="PEER=LABEL...", help="true, false, or from 0 to 1.")
    ] = None,
    cost: Annotated[
        list[str] | None, Option(metavar="PEER=COST", help="What it really cost. Repeatable.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Grade a decision. Once its line is printed, the feedback is on the disk.

    A line has "id" and "labels" from peer to label, and may have "costs".
    """

    def handle(memory: "SigmaMem", request: Request) -> dict[str, Any]:
        id = field(request, "id")
        new = memory.feedback(id, field(request, "labels"), costs=request.get("costs"))
        return {"id": id, "new_labels": new}

    def show(reply: dict[str, Any]) -> str:
        return f"{reply['id']}\t{reply['new_labels']} new label{'s' * (reply['new_labels'] != 1)}"

    if (id is None) != (not labels and not cost):
        raise InputError(
            "give a decision's id and its labels, as in: feedback STORE ID small=true."
        )
    given = _labels(arguments.pairs("a label", labels or []))
    costs = arguments.numbers("--cost", cost or [])
    request = None if id is None else {"id": id, "labels": given, "costs": costs}
    requests.serve(store, request, handle, None if as_json else show)


def _labels(texts: Mapping[str, str]) -> dict[str, float | None]:
    labels: dict[str, float | None] = {}
    for peer, text in texts.items():
        word = text.strip().lower()
        try:
            labels[peer] = (
                None if word == "null" else _WORDS[word] if word in _WORDS else float(word)
            )
        except ValueError:
            raise InputError(
                f"the label of {excerpt(peer)} is {excerpt(text)}. Write true, false, partial "
                "credit from 0 to 1, or null for not graded."
            ) from None
    return labels
