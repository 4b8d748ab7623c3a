"""The commands that change what a store folder knows: `init`, `learn`, `peers` and others."""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from sigmamem_jax._base.texts import printable
from sigmamem_jax.cli import arguments, process, profiles, terminal
from sigmamem_jax.cli.logs import Logs, arranged, takes_logs, tell
from sigmamem_jax.cli.options import LINEAGE, AsJson, Encoder, Head, Rank, Shuffle, Store, Vectors
from sigmamem_jax.errors import InputError

if TYPE_CHECKING:
    from sigmamem_jax import SigmaMem

Feedback = Annotated[
    str | None, Option(metavar="MODE", help="chosen (the default), which explores, or full.")
]
Lineages = Annotated[list[str] | None, Option(metavar="NAME=PEERS", help=LINEAGE)]
GiveUp = Annotated[
    float | None, Option(metavar="X", help="Accuracy to trade for cost: 0.02 is two points.")
]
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
    lineage: Lineages = None,
    keep_text: Annotated[bool, Option(help="Keep the start of recent tasks, for profiles.")] = True,
    max_pending: Annotated[int, Option(metavar="N", help="Events that take feedback.")] = 10_000,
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
    }
    with _opened(store, peers=peers or [], **settings) as (memory, created):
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
    as_json: AsJson = False,
) -> None:
    """Learn from logs of graded events, adding any peer that is new."""
    process.prepare()
    stream, own = arranged(logs.read(), vectors, seed if shuffle else None)
    settings: dict[str, Any] = {"feedback": feedback or "chosen", "encoder": encoder, "head": head}
    with _opened(store, seed=seed, **settings) as (memory, created):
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
    as_json: AsJson = False,
) -> None:
    """List the peers, after removing, renaming, adding and updating any, in that order."""
    costs = arguments.numbers("--cost", cost or [])
    with _existing(store, changes=any((add, cost, lineage, remove, rename))) as memory:
        for name in remove or ():
            memory.remove_peer(name)
        for name, new_name in arguments.pairs("--rename", rename or [], memory.peers).items():
            memory.rename_peer(name, new_name)
        for name in add or ():
            memory.add_peer(name)
        lineages = arguments.lineages(lineage or [], memory.peers)
        for name in costs | lineages:
            memory.update_peer(name, cost=costs.get(name), lineage=lineages.get(name))
    profiles.print_store(memory, as_json)


def budget(
    store: Store,
    budget: Annotated[
        str | None, Argument(metavar="COST", help="The mean cost of a task, or none for no limit.")
    ] = None,
    give_up: GiveUp = None,
    as_json: AsJson = False,
) -> None:
    """Show the allowance for cost, after replacing it if one is given."""
    amount = None if budget is None else arguments.limit("the budget", budget)
    changes = budget is not None or give_up is not None
    with _existing(store, changes) as memory:
        if changes:
            memory.set_budget(amount, give_up=give_up)
    profiles.print_store(memory, as_json)


def recover(
    store: Annotated[Path, Argument(metavar="STORE", help="A memory, briefing, head or steering.")],
    source: Annotated[
        Path | None, Option("--from", metavar="DIR", help="A store that a save set aside.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Mend a store whose sigmamem.json is lost or damaged, or bring back one that was set aside."""
    process.prepare()
    from sigmamem_jax.storage import formats, snapshots

    kind = snapshots.recover(source or store, formats.SNAPSHOTS)
    if source:
        snapshots.save(store, kind, snapshots.load(source, kind))
    text = printable(f"{store} holds a {kind.name} that opens.")
    print(json.dumps({"format": kind.name}) if as_json else text)


def _existing(store: Path, changes: bool) -> AbstractContextManager["SigmaMem"]:
    process.prepare()
    from sigmamem_jax import SigmaMem

    return SigmaMem.open(store) if changes else nullcontext(SigmaMem.load(store))


@contextmanager
def _opened(store: Path, **settings: Any) -> Iterator[tuple["SigmaMem", bool]]:
    """The store's memory, or else a new one with these settings; and whether it is new."""
    process.prepare()
    from sigmamem_jax import SigmaMem
    from sigmamem_jax.storage import snapshots

    with snapshots.locked(store, create=True):
        created = not snapshots.exists(store)
        encoder = settings.get("encoder")
        memory = SigmaMem(**settings) if created else SigmaMem.load(store, encoder=encoder)
        yield memory, created
        memory.save(store)
