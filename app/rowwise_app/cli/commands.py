"""Assembles the `rowwise` command from its subcommands.

Each subcommand imports what it needs when it runs, so that `--help` stays quick.
"""

import sys
from typing import Annotated

import typer

from rowwise_app.cli import inspecting, operating, predict, team, training
from rowwise_app.client import ApiError
from rowwise_app.client.progress import say
from rowwise_tasks.errors import Refusal

app = typer.Typer(
    help="Train models with large embedding tables.",
    epilog="Start with: rowwise init FILE --label COLUMN > spec.yaml && rowwise train spec.yaml",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for panel, module in (
    ("Train", training),
    ("Look after jobs", inspecting),
    ("Use a model", predict),
    ("Run the service", operating),
):
    for command in module.COMMANDS:
        app.command(rich_help_panel=panel)(command)
for name, group in (("keys", team.keys), ("webhooks", team.webhooks)):
    app.add_typer(group, name=name, rich_help_panel="Run the service")


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        typer.echo(version("rowwise"))
        raise typer.Exit


@app.callback()
def options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Declare the flags that come before a subcommand."""


def run() -> None:
    """Run the command line. A refusal prints its message and exits with status 2."""
    try:
        app()
    except (Refusal, ApiError) as error:
        say(f"Error: {error}")
        sys.exit(2)
