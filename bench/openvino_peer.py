"""OpenVINO GenAI as a peer. It is timed inside its process, so it pays nothing for HTTP."""

import json
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from bench.calls import Call, Unit, credit
from bench.client import Timing
from bench.errors import BenchError

WORKLOADS = ("decode", "prefill", "crowd")
SETTINGS = "int8 weights, enable_prefix_caching"


@dataclass(frozen=True, slots=True)
class Pipeline:
    requests: IO[str]
    replies: IO[str]
    name: str = "OpenVINO GenAI"

    def run(self, calls: Sequence[Call], unit: Unit, users: int = 1, patience: float = 0) -> Timing:
        """All the calls go in at once, as they do in these workloads."""
        if not calls:
            return Timing(0, 0)
        print(json.dumps([call.body for call in calls]), file=self.requests, flush=True)
        if not (line := self.replies.readline()):
            raise BenchError(f"{self.name} has stopped.")
        reply = json.loads(line)
        payloads = [json.dumps({"usage": usage}).encode() for usage in reply["usages"]]
        work = sum(credit(*pair, unit) for pair in zip(calls, payloads, strict=True))
        return Timing(work, reply["seconds"])


@contextmanager
def running(python: Path, folder: Path, threads: int) -> Iterator[Pipeline]:
    command = [python, Path(__file__).with_name("openvino_worker.py"), folder, str(threads)]
    pipe = subprocess.PIPE
    with subprocess.Popen(list(map(str, command)), stdin=pipe, stdout=pipe, text=True) as worker:
        assert worker.stdin and worker.stdout
        yield Pipeline(worker.stdin, worker.stdout)
