"""`sigmamem route`, `vote`, `cascade` and `feedback`, on one request or on lines of JSON."""

from typing import Annotated, Any

from typer import Argument, Option

from sigmamem_jax._base.texts import printable
from sigmamem_jax.cli import arguments, options, requests
from sigmamem_jax.cli.options import CONFIDENCE, AsJson, Encoder, Store
from sigmamem_jax.cli.store import opened
from sigmamem_jax.errors import InputError, excerpt

Answers = Annotated[list[str] | None, Argument(metavar="PEER=ANSWER...")]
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
    cost: Annotated[
        list[str] | None, Option(metavar="PEER=COST", help="Expected of this task. Repeatable.")
    ] = None,
    max_cost: Annotated[
        float | None, Option(metavar="COST", help="The most for this task.")
    ] = None,
    encoder: Encoder = None,
    keep_going: KeepGoing = False,
    rule: options.Rule = None,
    as_json: AsJson = False,
) -> None:
    """Choose whom to ask. Prints the decision's id and the peer.

    A line has "task", "messages" or "vector", and may have "available", "top", "costs" and
    "max_cost".
    """

    def show(reply: dict[str, Any]) -> str:
        return "\t".join(map(printable, [reply["id"], *reply["peers"]]))

    held = opened(store, encoder, rule)
    usual = {
        "available": arguments.names(available, held.held.peers) if available else None,
        "top": top,
        "costs": arguments.numbers("--cost", cost) if cost else None,
        "max_cost": max_cost,
        "estimates": as_json,
    }
    given = None if task is None else {"task": task}
    requests.answer(held, "/route", given, usual, None if as_json else show, keep_going)


def vote(
    store: Store,
    task: Task = None,
    answers: Answers = None,
    join: Annotated[str | None, Option(metavar="ID", help="Of a route on the same task.")] = None,
    encoder: Encoder = None,
    keep_going: KeepGoing = False,
    rule: options.Rule = None,
    as_json: AsJson = False,
) -> None:
    """Choose among the peers' answers. Prints the decision's id and the answer.

    A line has "task", "messages" or "vector", and "answers" from peer to answer. It may have
    "join" with an id.
    """

    def show(reply: dict[str, Any]) -> str:
        return f"{reply['id']}\t{printable(reply['answer'] or '')}"

    if (task is None and join) or (task is not None and not answers):
        raise InputError('give a task and its answers, as in: vote STORE "17 * 23?" small=381.')
    held = opened(store, encoder, rule)
    typed = arguments.pairs("an answer", answers or [], held.held.peers)
    given = None if task is None else {"task": task, "answers": typed, "join": join}
    usual = {"estimates": as_json}
    requests.answer(held, "/vote", given, usual, None if as_json else show, keep_going)


def cascade(
    store: Store,
    task: Task = None,
    answers: Answers = None,
    join: Annotated[str | None, Option(metavar="ID", help="Of the step before.")] = None,
    wrong: Annotated[
        list[str] | None, Option(metavar="PEER", help="A verifier rejected its answer. Repeatable.")
    ] = None,
    confidence: Annotated[float | None, Option(metavar="X", help=CONFIDENCE)] = None,
    encoder: Encoder = None,
    keep_going: KeepGoing = False,
    rule: options.Rule = None,
    as_json: AsJson = False,
) -> None:
    """Say whom to ask next. Prints the decision's id, and then ask PEER or answer ANSWER.

    A line has "task", "messages" or "vector", and may have "answers", "join", "wrong",
    "confidence", "available" and "costs".
    """

    def show(reply: dict[str, Any]) -> str:
        verb = "ask" if reply["ask"] else "answer"
        return f"{reply['id']}\t{verb}\t{printable(reply[verb] or '')}"

    held = opened(store, encoder, rule)
    typed = arguments.pairs("an answer", answers or [], held.held.peers)
    given = None if task is None else {"task": task, "answers": typed, "join": join, "wrong": wrong}
    usual = {"confidence": confidence, "estimates": as_json}
    requests.answer(held, "/cascade", given, usual, None if as_json else show, keep_going)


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
    revise: Annotated[bool, Option("--revise", help="Replace a label that differs.")] = False,
    keep_going: KeepGoing = False,
    rule: options.Rule = None,
    as_json: AsJson = False,
) -> None:
    """Grade a decision. Once its line is printed, the feedback is on the disk.

    A line has "id" and "labels" from peer to label, and may have "costs", "release" and
    "revise". A label with no peer grades the peer that was routed to.
    """

    def show(reply: dict[str, Any]) -> str:
        return f"{reply['id']}\t{reply['new_labels']} new label{'s' * (reply['new_labels'] != 1)}"

    if (id is None) != (not (labels or cost or release)):
        raise InputError(
            "give a decision's id and its labels, as in: feedback STORE ID small=true."
        )
    held = opened(store, rule=rule)
    if labels and len(labels) == 1 and "=" not in labels[0]:
        graded: Any = _label("the routed peer", labels[0])
    else:
        pairs = arguments.plain_pairs("a label", labels or [])
        graded = {peer: _label(excerpt(peer), text) for peer, text in pairs.items()}
    fields = {"labels": graded, "costs": arguments.numbers("--cost", cost or [])}
    given = None if id is None else {"id": id, "release": release} | fields
    requests.answer(
        held, "/feedback", given, {"revise": revise}, None if as_json else show, keep_going
    )


def _label(peer: str, text: str) -> float:
    """As a table's cell would be read."""
    from sigmamem_jax.events.readers import cells

    try:
        return cells.label(text, None)
    except InputError:
        raise InputError(
            f"the label of {peer} is {excerpt(text)}. Write true, false, partial credit "
            "from 0 to 1, or null for not graded."
        ) from None
