"""A call that has begun, so that its blocking form and its async form are one piece of code."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from sayso.engine.job import Job

Result = TypeVar("Result")


@dataclass(frozen=True, slots=True)
class Pending(Generic[Result]):
    jobs: Sequence[Job]
    read: Callable[[], Result]  # it blocks until they have ended

    def cancel(self) -> None:
        for job in self.jobs:
            job.cancel()

    def wait(self) -> Result:
        """Ctrl-C, or the failure of one job, ends the others."""
        try:
            return self.read()
        finally:
            self.cancel()


def together(beginnings: Iterable[Pending[Result]]) -> Pending[list[Result]]:
    """If one cannot begin, those before it are cancelled."""
    begun: list[Pending[Result]] = []
    try:
        for pending in beginnings:
            begun.append(pending)
    except BaseException:
        for pending in begun:
            pending.cancel()
        raise
    jobs = [job for pending in begun for job in pending.jobs]
    return Pending(jobs, lambda: [pending.read() for pending in begun])


async def begun(begin: Callable[[], Pending[Result]]) -> Pending[Result]:
    """Tokenizing and compiling happen off the event loop, and cannot be interrupted."""
    beginning = asyncio.get_running_loop().run_in_executor(None, begin)
    try:
        return await asyncio.shield(beginning)
    except asyncio.CancelledError:
        beginning.add_done_callback(_cancel_once_begun)
        raise


def _cancel_once_begun(beginning: asyncio.Future[Pending[Result]]) -> None:
    if not beginning.cancelled() and not beginning.exception():
        beginning.result().cancel()


async def awaited(begin: Callable[[], Pending[Result]]) -> Result:
    """No thread waits meanwhile, so any number of these can be under way."""
    pending = await begun(begin)
    try:
        for job in pending.jobs:
            await job.finished()
        return await asyncio.to_thread(pending.read)
    finally:
        pending.cancel()
