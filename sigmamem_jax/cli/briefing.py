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

Store = Annotated[Path, Argument(metavar="STORE", help="The briefing's folder.")]
Name = Annotated[str, Argument(metavar="NAME", help="The item's.")]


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
    text: Annotated[str, Argument(metavar="TEXT", help="What is true.")],
    atom: Annotated[
        list[str] | None, Option(metavar="NAME", help="What it rests on. Repeatable.")
    ] = None,
    drift: Annotated[
        float | None, Option(metavar="X", help="Its chance of changing in a step.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Put a fact in a briefing, which is made if there is none."""
    _call(
        _opened(store, create=True),
        "/add",
        {"name": name, "text": text, "atoms": atom, "drift": drift},
    )
    print(json.dumps({"name": name}) if as_json else printable(f"Added {name}."))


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
    check = reply["check"]
    if check:
        line = f"Check {check['number']}: {check['grade']} {check['item']}. {check['why']}"
    print(json.dumps(reply) if as_json else printable(line))


def report(
    store: Store,
    check: Annotated[int, Argument(metavar="CHECK", help="Its number.")],
    result: Annotated[str, Argument(metavar="RESULT", help="valid, stale, or skipped.")],
    text: Annotated[
        str | None, Option(metavar="TEXT", help="What is true now, if it was stale.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Give a check's result. A skipped one is refunded."""
    if result not in ("valid", "stale", "skipped") or (text is not None and result != "stale"):
        raise InputError(
            "the result is not understood. Give valid, skipped, stale, or stale --text TEXT."
        )
    held = _opened(store)
    with held.turn():
        asked = {one.number: one for one in held.held.pending}.get(check)
        if result == "skipped":
            reply = held.call("/release", check=check)
        elif asked and asked.grade == "repair" and result == "stale":
            if text is None:
                raise InputError(f"check {check} is a repair. Give what is true now, with --text.")
            reply = {"counted": True}
        else:
            reply = held.call("/report", check=check, stale=result == "stale")
        if asked and text is not None:
            reply |= held.call("/repair", item=asked.item, text=text)
    line = "Noted." if reply["counted"] else f"Check {check} no longer waits, so nothing changed."
    print(json.dumps(reply) if as_json else line)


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
    lines = (f"{name} is not in service." if text is None else text for name, text in texts.items())
    print(json.dumps(texts) if as_json else "\n".join(map(printable, lines)))


def step(
    store: Store,
    reward: Annotated[float | None, Argument(metavar="REWARD", help="From 0 to 1.")] = None,
) -> None:
    """End a task, and say how it went."""
    _call(_opened(store), "/step", {"reward": reward})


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


def mcp(
    store: Annotated[str, Argument(metavar="STORE", help="A folder, or the URL of its server.")],
) -> None:
    """Offer a briefing as MCP tools, over standard input and output."""
    if not importlib.util.find_spec("mcp"):
        raise InputError(
            "this needs the mcp extra. In the project's folder, run: pip install '.[mcp]'"
        )
    from sigmamem_jax.service import Client
    from sigmamem_jax.service.mcp import serve

    if store.startswith(("http://", "https://")):
        client = Client(store)
        serve(lambda path, fields: client.call(path, **fields), client.summary)
        return
    held = _opened(Path(store), create=True)

    def summary() -> Any:
        with held.turn():
            return held.held.summary()

    serve(lambda path, fields: _call(held, path, fields), summary)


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
