"""The `sayso` command."""

import sys

import typer

from sayso.cli import options
from sayso.cli.batch import batch
from sayso.cli.check import check
from sayso.cli.cluster import cluster
from sayso.cli.help import GroupedCommand
from sayso.cli.hub import list_models, pull
from sayso.cli.inspect import inspect
from sayso.cli.launch import ServerCommand
from sayso.cli.run import run
from sayso.cli.serve import serve
from sayso.errors import SaysoError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
# Every flag can also be set in the environment: --context-size as SAYSO_CONTEXT_SIZE.
_SETTINGS = {"auto_envvar_prefix": "SAYSO", "help_option_names": ["--help", "-h"]}
for function, kind in (
    (serve, ServerCommand),
    (run, GroupedCommand),
    (batch, ServerCommand),
    (inspect, GroupedCommand),
    (pull, GroupedCommand),
    (check, None),
    (cluster, ServerCommand),
):
    app.command(cls=kind, context_settings=_SETTINGS)(function)
app.command("list", cls=GroupedCommand, context_settings=_SETTINGS)(list_models)


@app.callback()
def _about(version: options.Version = False) -> None:
    """An LLM inference server that does what the request says, and says what it did."""


def main() -> None:
    try:
        app(prog_name="sayso")
    except SaysoError as error:
        sys.exit(f"sayso: {error}")
