"""The commands that change what a store folder knows: `init`, `learn`, `peers` and others."""

import json
import shlex
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from sigmamem_jax._base.texts import printable
from sigmamem_jax.cli import arguments, options, own_code, process, profiles, terminal
from sigmamem_jax.cli.logs import Logs, arranged, takes_logs, tell
from sigmamem_jax.cli.options import LINEAGE, AsJson, Encoder, Head, Rank, Shuffle, Store, Vectors
from sigmamem_jax.errors import InputError

if TYPE_CHECKING:
    from sigmamem_jax import SigmaMem
    from sigmamem_jax.service import store as service

Feedback = Annotated[
    str | None, Option(metavar="MODE", help="chosen (the default), which explores, or full.")
]
Lineages = Annotated[list[str] | None, Option(metavar="NAME=PEERS", help=LINEAGE)]
GiveUp = Annotated[float | None, Option(metavar="X", help=options.GIVE_UP)]
MaxLoss = Annotated[float, Option(metavar="X", help=options.MAX_LOSS)]
Costs = Annotated[
    list[str] | None, Option(metavar="PEER=COST", help="A peer's usual cost. Repeatable.")
]


def init(
    store: Store,
    peers: Annotated[list[str] | None, Argument(metavar="PEER...", help="Their names.")] = None,
    feedback: Feedback = None,
    encoder: Encoder = None,
    head: Head = None,
    rank: Rank = None,
    seed: Annotated[int, Option(metavar="N", help="For exploring.")] = 0,
    cost: Costs = None,
    budget: Annotated[float | None, Option(metavar="COST", help="The mean cost of a task.")] = None,
    give_up: GiveUp = None,
    baseline: Annotated[str | None, Option(metavar="PEER", help=options.BASELINE)] = None,
    max_loss: MaxLoss = 0.01,
    new_peer_share: Annotated[
        float | None, Option(metavar="X", help=options.NEW_PEER_SHARE)
    ] = None,
    trials: Annotated[float | None, Option(metavar="X", help=options.TRIALS)] = None,
    lineage: Lineages = None,
    keep_text: Annotated[bool, Option(help="Keep the start of recent tasks, for profiles.")] = True,
    max_pending: Annotated[int, Option(metavar="N", help="Events that take feedback.")] = 10_000,
    pending_seconds: Annotated[
        float | None, Option(metavar="N", help=options.PENDING_SECONDS)
    ] = None,
    rule: options.Rule = None,
    as_json: AsJson = False,
) -> None:
    """Make an empty store with these settings. learn also makes one."""
    settings: dict[str, Any] = {
        "feedback": feedback or "chosen",
        "encoder": encoder,
        "head": head,
        "rank": rank,
        "seed": seed,
        "costs": arguments.numbers("--cost", cost or []),
        "budget": budget,
        "give_up": give_up,
        "lineages": arguments.lineages(lineage or [], peers or []),
        "keep_text": keep_text,
        "max_pending": max_pending,
        "pending_seconds": pending_seconds,
        "baseline": baseline,
        "max_loss": max_loss,
        "new_peer_share": new_peer_share,
        "trials": trials,
    }
    with _loaded_or_new(store, rule, peers=peers or [], **settings) as (memory, created):
        if not created:
            raise InputError(f"{store}: there is a store there already. Name another folder.")
    profiles.print_store(memory, as_json)


@takes_logs
def learn(
    store: Store,
    logs: Logs,
    feedback: Feedback = None,
    encoder: Encoder = None,
    head: Head = None,
    vectors: Vectors = None,
    shuffle: Shuffle = False,
    seed: Annotated[
        int, Option(metavar="N", help="For shuffling, and a new store's exploring.")
    ] = 0,
    rule: options.Rule = None,
    as_json: AsJson = False,
) -> None:
    """Learn from logs of graded events, adding any peer that is new."""
    process.prepare()
    stream, own = arranged(logs.read(), vectors, seed if shuffle else None)
    settings: dict[str, Any] = {"feedback": feedback or "chosen", "encoder": encoder, "head": head}
    with _loaded_or_new(store, rule, seed=seed, **settings) as (memory, created):
        if not created and (head or feedback not in (None, memory.settings.feedback)):
            raise InputError(
                f"{store}: a store keeps the head and the feedback mode "
                f"({memory.settings.feedback}) that it was made with. Leave those flags out."
            )
        with terminal.progress() as progress:
            memory.learn(stream, vectors=own, progress=progress)
    if as_json:
        learned = {"learned": len(stream), "input": stream.origin.summary()}
        print(json.dumps(learned | memory.summary()))
    else:
        tell(stream)
        print(f"Learned {len(stream):,} events.")
        profiles.print_store(memory, as_json)


def peers(
    store: Store,
    add: Annotated[list[str] | None, Option(metavar="PEER", help="Repeatable.")] = None,
    cost: Costs = None,
    lineage: Lineages = None,
    remove: Annotated[list[str] | None, Option(metavar="PEER", help="Repeatable.")] = None,
    rename: Annotated[list[str] | None, Option(metavar="OLD=NEW", help="Repeatable.")] = None,
    rule: options.Rule = None,
    as_json: AsJson = False,
) -> None:
    """List the peers, after removing, renaming, adding and updating any, in that order."""
    costs = arguments.numbers("--cost", cost or [])
    held = opened(store, rule=rule)
    if any((add, cost, lineage, remove, rename)):
        with held.turn():
            for name in remove or ():
                held.call("/peers/remove", name=name)
            for name, new_name in arguments.pairs(
                "--rename", rename or [], held.held.peers
            ).items():
                held.call("/peers/rename", name=name, new_name=new_name)
            for name in add or ():
                held.call("/peers/add", name=name)
            lineages = arguments.lineages(lineage or [], held.held.peers)
            for name in costs | lineages:
                held.call(
                    "/peers/update", name=name, cost=costs.get(name), lineage=lineages.get(name)
                )
    profiles.print_store(held.held, as_json)


def budget(
    store: Store,
    budget: Annotated[
        str | None, Argument(metavar="COST", help="The mean cost of a task, or none for no limit.")
    ] = None,
    give_up: GiveUp = None,
    rule: options.Rule = None,
    as_json: AsJson = False,
) -> None:
    """Show the allowance for cost, after replacing it if one is given."""
    amount = None if budget is None else arguments.limit("the budget", budget)
    held = opened(store, rule=rule)
    if budget is not None or give_up is not None:
        with held.turn():
            held.call("/budget", budget=amount, give_up=give_up)
    profiles.print_store(held.held, as_json)


def baseline(
    store: Store,
    peer: Annotated[str, Argument(metavar="PEER", help="The one that you use now, or none.")],
    max_loss: MaxLoss = 0.01,
    rule: options.Rule = None,
    as_json: AsJson = False,
) -> None:
    """Replace the peer that routing starts on, and is guarded against trailing."""
    held = opened(store, rule=rule)
    with held.turn():
        named = None if peer == "none" and peer not in held.held.peers else peer
        held.call("/baseline", peer=named, max_loss=max_loss)
    profiles.print_store(held.held, as_json)


def log(
    store: Store,
    id: Annotated[str | None, Option("--id", metavar="ID", help="One decision alone.")] = None,
    since: Annotated[str | None, Option(metavar="TIME", help="Such as 2026-03-20T10:00Z.")] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="And before this.")] = None,
    rule: options.Rule = None,
) -> None:
    """Print the last 30 days' decisions, with propensities, as JSON lines for evaluate."""
    for event in opened(store, rule=rule).log(id, since, until):
        print(json.dumps(event))


AnyStore = Annotated[Path, Argument(metavar="STORE", help="A memory, briefing, head or steering.")]


def backup(
    store: AnyStore,
    destination: Annotated[Path, Argument(metavar="DIR", help="A new folder for the copy.")],
    as_json: AsJson = False,
) -> None:
    """Copy a store as it is now, even while it is served. recover --from restores the copy."""
    process.prepare()
    from sigmamem_jax.service import recovery

    kind = recovery.back_up(store, destination)
    command = shlex.join(["sigmamem", "recover", str(store), "--from", str(destination)])
    text = f"{destination} holds a copy of the {kind.name}. To restore it, run: {command}"
    print(json.dumps({"format": kind.name}) if as_json else printable(text))


def recover(
    store: AnyStore,
    source: Annotated[
        Path | None,
        Option("--from", metavar="DIR", help="A backup, or a store set aside."),
    ] = None,
    rule: options.Rule = None,
    as_json: AsJson = False,
) -> None:
    """Mend a store whose sigmamem.json or journal is damaged, or restore it from a copy."""
    process.prepare()
    from sigmamem_jax.service import recovery

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* already held data")  # this command says so itself
        before = set(store.glob("replaced-*"))
        if source:
            kind = recovery.restore(store, source)
            lost = None
        else:
            kind, lost = recovery.mend(store, own_code.rule(rule))
        aside = next((str(path) for path in set(store.glob("replaced-*")) - before), None)
    if as_json:
        print(json.dumps({"format": kind.name, "lost": lost, "set_aside": aside}))
        return
    if lost:
        print(printable(_loss(lost)))
    print(printable(f"{store} holds a {kind.name} that opens."))
    if aside:
        print(printable(f"What it held before is in {aside}."))


def _loss(lost: dict[str, Any]) -> str:
    text = f"The journal could not be replayed past entry {lost['after']:,}: {lost['cause']}."
    if not lost["commands"]:
        return f"{text} Any later changes are lost, and nothing is left to say what they were."
    counts = ", ".join(f"{count:,} {method}" for method, count in lost["commands"].items())
    since = f", made since {lost['since']}" if lost["since"] else ""
    return f"{text} Every later change is lost. The file still lists these{since}: {counts}."


def opened(store: Path, encoder: str | None = None, rule: str | None = None) -> "service.Store":
    process.prepare()
    from sigmamem_jax.service import store as service

    return service.Store(store, encoder, own_code.rule(rule))


@contextmanager
def _loaded_or_new(
    store: Path, rule: str | None, **settings: Any
) -> Iterator[tuple["SigmaMem", bool]]:
    """The store's memory, or else a new one with these settings; and whether it is new."""
    process.prepare()
    from sigmamem_jax import SigmaMem
    from sigmamem_jax.storage import checkpointer, snapshots

    with checkpointer.taking_turn(store, create=True):
        created = not snapshots.exists(store)
        given = own_code.rule(rule)
        if created:
            memory = SigmaMem(**settings, rule=given)
        else:
            memory = SigmaMem.load(store, encoder=settings.get("encoder"), rule=given)
        yield memory, created
        memory.save(store)
