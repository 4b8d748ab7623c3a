"""`sigmamem inspect`."""

from typing import Annotated

from typer import Argument, Option

from sigmamem_jax.cli import portraits, runtime
from sigmamem_jax.cli.options import AsJson, Encoder, Store
from sigmamem_jax.errors import InputError


def inspect(
    store: Store,
    peer: Annotated[str | None, Argument(metavar="PEER", help="Show its profile.")] = None,
    task: Annotated[
        str | None, Option(metavar="TEXT", help="Show what a route would weigh for this task.")
    ] = None,
    encoder: Encoder = None,
    as_json: AsJson = False,
) -> None:
    """Show the store, a peer's profile or a task's estimates. Changes nothing."""
    if peer is not None and task is not None:
        raise InputError("a peer and a task were both given. Give one.")
    runtime.prepare()
    from sigmamem_jax import SigmaMem

    memory = SigmaMem.load(store, encoder=encoder)
    if peer is not None:
        portraits.print_profile(memory.profile(peer), memory.settings.keep_text, as_json)
    elif task is not None:
        portraits.print_estimates(memory.explain(task), as_json)
    else:
        portraits.print_store(memory, as_json)
