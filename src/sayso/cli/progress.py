"""Telling whoever is watching, on standard error, how far the work has got."""

import logging
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from typer import secho

from sayso.cli.terminal import inert
from sayso.engine.engine import Engine

REDRAW_SECONDS, LINE_SECONDS = 0.5, 5.0
_CLEAR_LINE = "\r\x1b[K"


def note(text: str) -> None:
    secho(inert(text, "\n"), err=True, dim=True)


@contextmanager
def showing(lines: Callable[[], Sequence[str]]) -> Iterator[None]:
    """One line that is redrawn in a terminal, and otherwise a line at a time."""
    is_over, is_terminal = threading.Event(), sys.stderr.isatty()

    def show() -> None:
        has_drawn = False
        while not is_over.wait(REDRAW_SECONDS if is_terminal else LINE_SECONDS):
            for line in lines():
                secho(f"{_CLEAR_LINE * is_terminal}{line}", err=True, nl=not is_terminal, dim=True)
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


def showing_prefill(engine: Engine) -> AbstractContextManager[None]:
    def lines() -> list[str]:
        latest = [each for task in engine.running() for each in task.job.progress[-1:]]
        return [f"At {each}" for each in latest if each.known < each.total]

    return showing(lines)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


@contextmanager
def showing_the_log() -> Iterator[None]:
    """Warnings always, and progress where someone is watching."""
    log, notes = logging.getLogger("sayso"), _Notes()
    level = log.level
    log.setLevel(logging.INFO if sys.stderr.isatty() else logging.WARNING)
    log.addHandler(notes)
    try:
        yield
    finally:
        log.removeHandler(notes)
        log.setLevel(level)
