"""The `sayso` command."""

import sys

import typer

from sayso.cli.check import check
from sayso.cli.cluster import cluster
from sayso.cli.inspect import inspect
from sayso.cli.run import run
from sayso.cli.serve import serve
from sayso.errors import SaysoError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
# Every flag can also be set in the environment: --context-size as SAYSO_CONTEXT_SIZE.
command = app.command(context_settings={"auto_envvar_prefix": "SAYSO"})
for function in (serve, run, inspect, check, cluster):
    command(function)


@app.callback()
def _about() -> None:
    """An LLM inference server that does what the request says, and says what it did."""


def main() -> None:
    try:
        app(prog_name="sayso")
    except SaysoError as error:
        sys.exit(f"sayso: {error}")
