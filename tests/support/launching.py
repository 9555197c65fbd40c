"""`sayso serve`, up to the point at which it would load its models."""

import os
import sys
from contextlib import nullcontext, suppress
from types import SimpleNamespace
from unittest import mock

from typer.main import get_command

from sayso.cli import app

_COMMAND = get_command(app)
_SERVE = sys.modules["sayso.cli.serve"]  # in its package, the name is the function's


class _Stop(Exception):
    pass


def launched(*arguments, **environment):
    """What the command would load and serve. It opens no socket."""
    seen = SimpleNamespace()

    def bind(host, port):
        seen.host, seen.port = host, port
        return nullcontext(SimpleNamespace(getsockname=lambda: ("127.0.0.1", port)))

    def open_catalog(models, aliases, loading, listing):
        seen.models, seen.aliases, seen.loading, seen.listing = models, aliases, loading, listing
        return mock.Mock()

    def create_app(catalog, server):
        seen.server = server
        raise _Stop

    fakes = {"bind": bind, "open_catalog": open_catalog, "create_app": create_app}
    fakes |= dict.fromkeys(("start_logging", "_also_log_to"), lambda _: None)
    with (
        suppress(_Stop),
        mock.patch.dict(os.environ, environment),
        mock.patch.multiple(_SERVE, **fakes),
    ):
        _COMMAND.main(["serve", *map(str, arguments)], "sayso", standalone_mode=False)
    return seen
