"""A server in a process of its own."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from typing import NamedTuple

from tests.support.serving import wait_until

SAYSO = [sys.executable, "-m", "sayso"]


class Server(NamedTuple):
    process: subprocess.Popen
    url: str


@contextmanager
def started(command, log, **environment):
    with log.open("w") as file:
        process = subprocess.Popen(
            list(map(str, command)), stdout=file, stderr=file, env=os.environ | environment
        )
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(90)
        finally:
            process.kill()


@contextmanager
def listening(command, log, **environment):
    def url():
        return re.search(r"Listening on (http://[^/]+)/v1", log.read_text())

    with started(command, log, **environment) as process:
        wait_until(lambda: url() or process.poll() is not None, seconds=300)
        assert url(), log.read_text()
        yield Server(process, url()[1])
