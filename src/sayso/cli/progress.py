"""Showing how far a long prefill has got."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from typer import secho

from sayso.engine.engine import Engine

REDRAW_SECONDS, LINE_SECONDS = 0.5, 5.0
_CLEAR_LINE = "\r\x1b[K"


@contextmanager
def showing_prefill(engine: Engine) -> Iterator[None]:
    """On standard error: one line that is redrawn in a terminal, and otherwise a line at a time."""
    is_over, is_terminal = threading.Event(), sys.stderr.isatty()

    def show() -> None:
        has_drawn = False
        while not is_over.wait(REDRAW_SECONDS if is_terminal else LINE_SECONDS):
            for latest in [p for task in engine.running() for p in task.job.progress[-1:]]:
                if latest.known < latest.total:
                    line = f"{_CLEAR_LINE * is_terminal}At {latest}"
                    secho(line, err=True, nl=not is_terminal, dim=True)
                    has_drawn = is_terminal
        if has_drawn:
            secho(_CLEAR_LINE, err=True, nl=False)

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
