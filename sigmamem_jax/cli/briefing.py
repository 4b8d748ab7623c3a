"""The `sigmamem errand` commands on a briefing in a store folder."""

import importlib.util
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from rich.text import Text
from typer import Argument, Option

from sigmamem_jax._base import columns
from sigmamem_jax._base.texts import printable
from sigmamem_jax.cli import arguments, process, tables, terminal
from sigmamem_jax.cli.options import AsJson
from sigmamem_jax.errors import InputError

if TYPE_CHECKING:
    from sigmamem_jax.service.store import BriefingStore

_URLS = ("http://", "https://")

Store = Annotated[Path, Argument(metavar="STORE", help="The briefing's folder.")]
StoreOrUrl = Annotated[str, Argument(metavar="STORE", help="A folder, or the URL of its server.")]
Name = Annotated[str, Argument(metavar="NAME", help="The item's.")]
Fact = Annotated[str, Argument(metavar="TEXT", help="What is true.")]
Number = Annotated[int, Argument(metavar="CHECK", help="Its number.")]
Atoms = Annotated[
    list[str] | None, Option("--atom", metavar="NAME", help="What it rests on. Repeatable.")
]
Changed = Annotated[list[str] | None, Option(metavar="ATOM", help="One that changed. Repeatable.")]
Used = Annotated[
    list[str] | None,
    Option(metavar="NAME", help="An item of your own last task, if agents share it."),
]
Version = Annotated[int | None, Option(metavar="N", help="The item's, when it was seen.")]
Drift = Annotated[float | None, Option(metavar="X", help="Its chance of changing in a step.")]
Loss = Annotated[float | None, Option(metavar="X", help="The reward lost by using it when stale.")]
Gain = Annotated[float | None, Option(metavar="X", help="The reward lost by going without it.")]
Cost = Annotated[float | None, Option(metavar="N", help="Of a check, in actions.")]
RepairCost = Annotated[float | None, Option(metavar="N", help="Of a repair, in actions.")]
Proxy = Annotated[
    tuple[float, float] | None, Option(metavar="COST ACCURACY", help="Of a cheap noisy check.")
]


def init(
    store: Store,
    budget: Annotated[float | None, Option(metavar="N", help="Actions in any 100 steps.")] = None,
    step_seconds: Annotated[
        float | None, Option(metavar="N", help="Facts age a step in so many seconds.")
    ] = None,
    trusted: Annotated[
        list[str] | None, Option(metavar="KIND", help="Of source, whose word is enough.")
    ] = None,
) -> None:
    """Make an empty briefing. `add` makes one too, with no budget."""
    process.prepare()
    from sigmamem_jax import Revalidator

    made = Revalidator.load_or_create(
        store, budget, step_seconds=step_seconds, **({"trusted": trusted} if trusted else {})
    )
    print(printable(f"{store} holds a briefing of {len(made.items):,} items."))


def add(
    store: Store,
    name: Name,
    text: Fact,
    atoms: Atoms = None,
    drift: Drift = None,
    loss: Loss = None,
    gain: Gain = None,
    cost: Cost = None,
    repair_cost: RepairCost = None,
    proxy: Proxy = None,
    confidence: Annotated[float | None, Option(metavar="X", help="That it is true now.")] = None,
    as_json: AsJson = False,
) -> None:
    """Put a fact in a briefing, which is made if there is none."""
    fact = {"name": name, "text": text, "atoms": atoms, "drift": drift, "confidence": confidence}
    _call(_opened(store, create=True), "/add", fact | _terms(loss, gain, cost, repair_cost, proxy))
    print(json.dumps({"name": name}) if as_json else printable(f"Added {name}."))


def admit(
    store: Store,
    name: Name,
    text: Fact,
    sources: Annotated[
        str, Argument(metavar="SOURCES", help='As JSON: [{"name": "ci", "reliability": 0.9}].')
    ],
    version: Version = None,
    atoms: Atoms = None,
    drift: Drift = None,
    loss: Loss = None,
    gain: Gain = None,
    cost: Cost = None,
    repair_cost: RepairCost = None,
    proxy: Proxy = None,
    as_json: AsJson = False,
) -> None:
    """Claim a fact on the word of sources."""
    from sigmamem_jax.events.readers import json_text

    claim = {"name": name, "text": text, "atoms": atoms, "drift": drift, "version": version}
    claim |= {"sources": json_text.parse(sources, "SOURCES")}
    terms = _terms(loss, gain, cost, repair_cost, proxy)
    reply = _call(_opened(store, create=True), "/admit", claim | terms)
    line = f"{'Admitted' if reply['admitted'] else 'Not admitted'}. {reply['why']}"
    print(json.dumps(reply) if as_json else printable(line))


def repair(
    store: Store, item: Name, text: Fact, atoms: Atoms = None, as_json: AsJson = False
) -> None:
    """Replace an item's text with what is true now."""
    reply = _call(_opened(store), "/repair", {"item": item, "text": text, "atoms": atoms})
    print(json.dumps(reply) if as_json else f"It is at version {reply['version']}.")


def retire(store: Store, item: Name) -> None:
    """Stop serving and checking an item."""
    _call(_opened(store), "/retire", {"item": item})


def receipt(
    store: Store,
    name: Name,
    stale: Annotated[bool, Option("--stale/--valid", help="What the work showed.")],
    changed: Changed = None,
    version: Version = None,
) -> None:
    """Say that ordinary work showed whether an item holds."""
    fields = {"name": name, "stale": stale, "changed": changed, "version": version}
    _call(_opened(store), "/receipt", fields)


def touched(
    store: StoreOrUrl,
    atoms: Annotated[
        list[str] | None, Argument(metavar="ATOM...", help="What may have changed, such as files.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Say that atoms or items may have changed, and print the items that rest on them."""
    if store.startswith(_URLS):
        from sigmamem_jax.service import Client

        try:
            reply = Client(store).call("/touched", atoms=atoms or [])
        except ConnectionError as error:
            raise InputError(str(error)) from None
    else:
        reply = _call(_opened(Path(store)), "/touched", {"atoms": atoms or []})
    for line in [json.dumps(reply)] if as_json else reply["items"]:
        print(printable(line))


def task(
    store: Store,
    items: Annotated[list[str], Argument(metavar="NAME...", help="The items that it needs.")],
    reward: Annotated[float | None, Option(metavar="X", help="Of the last task, 0 to 1.")] = None,
    used: Used = None,
    as_json: AsJson = False,
) -> None:
    """End the last task and begin the next: print its facts, and any check that is due."""
    reply = _call(_opened(store), "/task", {"items": items, "reward": reward, "used": used})
    lines = _texts(reply["facts"]) + ([_described(reply["check"])] if reply["check"] else [])
    print(json.dumps(reply) if as_json else "\n".join(map(printable, lines)))


def release(store: Store, check: Number, as_json: AsJson = False) -> None:
    """Give back a check that could not be run."""
    _print_counted(_call(_opened(store), "/release", {"check": check}), check, as_json)


def next(
    store: Store,
    before: Annotated[
        list[str] | None, Option(metavar="NAME", help="An item about to be used. Repeatable.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Print the check most worth doing now, and charge it to the budget."""
    reply = _call(_opened(store), "/next", {"before": before})
    line = "No check is worth doing now, or none fits the budget."
    if reply["check"]:
        line = _described(reply["check"])
    print(json.dumps(reply) if as_json else printable(line))


def report(
    store: Store,
    check: Number,
    result: Annotated[str, Argument(metavar="RESULT", help="valid, stale, or skipped.")],
    text: Annotated[
        str | None, Option(metavar="TEXT", help="What is true now, if it was stale.")
    ] = None,
    changed: Changed = None,
    as_json: AsJson = False,
) -> None:
    """Give a check's result. A skipped one is refunded."""
    if result not in ("valid", "stale", "skipped") or (text is not None and result != "stale"):
        raise InputError(
            "the result is not understood. Give valid, skipped, stale, or stale --text TEXT."
        )
    if result == "skipped":
        release(store, check, as_json)
        return
    fields = {"check": check, "stale": result == "stale", "text": text, "changed": changed}
    _print_counted(_call(_opened(store), "/report", fields), check, as_json)


def use(
    store: Store,
    names: Annotated[list[str], Argument(metavar="NAME...", help="The items that a task needs.")],
    as_json: AsJson = False,
) -> None:
    """Begin a task: print these items' texts. It ends the task before, if `step` did not."""
    held = _opened(store)
    with held.turn():
        if held.held._registry.used:
            held.call("/step")
        texts = {name: held.call("/use", name=name)["text"] for name in names}
    lines = _texts(texts)
    print(json.dumps(texts) if as_json else "\n".join(map(printable, lines)))


def step(
    store: Store,
    reward: Annotated[float | None, Argument(metavar="REWARD", help="From 0 to 1.")] = None,
    used: Used = None,
) -> None:
    """End a task, and say how it went."""
    _call(_opened(store), "/step", {"reward": reward, "used": used})


def budget(
    store: Store,
    actions: Annotated[str, Argument(metavar="N", help="In any 100 steps, or none for no limit.")],
) -> None:
    """Replace the budget for checks."""
    _call(_opened(store), "/budget", {"budget": arguments.limit("the budget", actions)})


def show(
    store: Store,
    name: Annotated[str | None, Argument(metavar="NAME", help="Show this item's history.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show the items, the budget left, and the checks and claims that wait. Changes nothing."""
    held = _opened(store).held
    if name is None:
        found = held.summary()
        header = columns.ITEM
        rows = [[item, *columns.of_item(status)] for item, status in found["items"].items()]
        lines = [". ".join(columns.briefing(found)), *columns.waiting(found)]
    else:
        entries = held.history(name)
        lines = []
        found = {"history": [one._asdict() for one in entries]}
        header = ("event", "step", "version", "sources", "text")
        said = {True: "stale", False: "valid"}
        rows = [
            [e.event, e.step, e.version, ", ".join(e.sources), said.get(e.stale, e.text or "")]
            for e in entries
        ]
    if as_json:
        print(json.dumps(found))
        return
    made = tables.table(*header)
    made.columns[-1].justify = "left"
    made.columns[-1].no_wrap = False
    for row in rows:
        made.add_row(*(Text(printable(str(cell))) for cell in row))
    terminal.console().print(made)
    print("\n".join(map(printable, lines)), end="\n" * bool(lines))


def mcp(store: StoreOrUrl) -> None:
    """Offer a briefing as MCP tools, over standard input and output."""
    if not importlib.util.find_spec("mcp"):
        raise InputError(
            "this needs the mcp extra. In the project's folder, run: pip install '.[mcp]'"
        )
    from sigmamem_jax.service import Client
    from sigmamem_jax.service.mcp import serve

    if store.startswith(_URLS):
        client = Client(store)
        serve(lambda path, fields: client.call(path, **fields), client.summary)
        return
    held = _opened(Path(store), create=True)

    def summary() -> Any:
        with held.turn():
            return held.held.summary()

    serve(lambda path, fields: _call(held, path, fields), summary)


def _terms(
    loss: float | None,
    gain: float | None,
    cost: float | None,
    repair_cost: float | None,
    proxy: tuple[float, float] | None,
) -> dict[str, Any]:
    stakes = {"loss": loss, "gain": gain}
    return stakes | {"cost": cost, "repair_cost": repair_cost, "proxy": proxy and list(proxy)}


def _texts(facts: dict[str, str | None]) -> list[str]:
    return [f"{name} is not in service." if text is None else text for name, text in facts.items()]


def _described(check: dict[str, Any]) -> str:
    return f"Check {check['number']}: {check['grade']} {check['item']}. {check['why']}"


def _print_counted(reply: dict[str, Any], check: int, as_json: bool) -> None:
    line = "Noted." if reply["counted"] else f"Check {check} no longer waits, so nothing changed."
    print(json.dumps(reply) if as_json else line)


def _opened(store: Path, create: bool = False) -> "BriefingStore":
    process.prepare()
    from sigmamem_jax import Revalidator
    from sigmamem_jax.service.store import BriefingStore
    from sigmamem_jax.storage import snapshots

    if create and not snapshots.exists(store):
        Revalidator.load_or_create(store)
    return BriefingStore(store)


def _call(store: "BriefingStore", path: str, fields: dict[str, Any]) -> dict[str, Any]:
    with store.turn():
        return store.call(path, **fields)
