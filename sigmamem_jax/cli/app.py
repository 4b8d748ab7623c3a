"""The entry point."""

import sys
import warnings
from typing import Annotated

import typer

from sigmamem_jax import __version__
from sigmamem_jax._base.texts import printable
from sigmamem_jax.cli import (
    bench,
    convert,
    decide,
    demo,
    errand,
    evaluate,
    inspect,
    pool,
    serve,
    simulate,
    store,
    terminal,
    train,
)
from sigmamem_jax.errors import InputError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(demo.demo)
app.command()(evaluate.evaluate)
app.command()(pool.pool)
app.command()(convert.convert)
app.command()(simulate.simulate)
app.command()(bench.bench)
app.add_typer(train.app, name="train")
app.add_typer(errand.app, name="errand")
for _command in (
    store.init,
    store.learn,
    decide.route,
    decide.vote,
    decide.cascade,
    decide.feedback,
    store.peers,
    store.budget,
    store.baseline,
    store.log,
    serve.serve,
    store.backup,
    store.recover,
    inspect.inspect,
):
    app.command(rich_help_panel="A live memory in a store folder")(_command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"sigmamem {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    """A memory of which LLMs, agents or people to trust, and on what."""


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"sigmamem: warning: {printable(str(message))}", file=sys.stderr)


def main() -> None:
    terminal.tolerate_any_text()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            app(prog_name="sigmamem")
    except InputError as error:
        for line in (f"sigmamem: {error}", *getattr(error, "__notes__", ())):
            print(printable(line), file=sys.stderr)
        sys.exit(2)
