"""The `sayso` command."""

import sys

import typer

from sayso.cli.serve import serve
from sayso.errors import SaysoError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(serve)


@app.callback()
def _about() -> None:
    """An LLM inference server that does what the request says, and says what it did."""


def main() -> None:
    try:
        app(prog_name="sayso")
    except SaysoError as error:
        sys.exit(f"sayso: {error}")
