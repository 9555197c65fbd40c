"""The load client. It shares the servers' cores, so under the clock it only moves bytes."""

import json
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from itertools import repeat
from typing import NamedTuple

from bench.calls import Call, Unit, credit
from bench.errors import BenchError

HOST = "127.0.0.1"
PATIENCE_SECONDS = 1800.0


class TooSlowError(BenchError):
    """A server was silent for longer than the caller would wait."""


class Timing(NamedTuple):
    work: int
    seconds: float

    @property
    def rate(self) -> float:
        return self.work / self.seconds


@dataclass(frozen=True, slots=True)
class Client:
    name: str
    port: int

    def answers(self, path: str) -> bool:
        try:
            self._exchange(path, None, patience=5)
        except BenchError:
            return False
        return True

    def count_tokens(self, text: str) -> int:
        payload = self._exchange("/tokenize", json.dumps({"content": text}).encode())
        return len(json.loads(payload)["tokens"])

    def run(
        self, calls: Sequence[Call], unit: Unit, users: int = 1, patience: float = PATIENCE_SECONDS
    ) -> Timing:
        """Send the calls, `users` at a time, and time them from first request to last reply."""
        paths = [call.path for call in calls]
        bodies = [json.dumps(call.body).encode() for call in calls]
        payloads, seconds = self.send(paths, bodies, users, patience)
        try:
            work = sum(credit(*pair, unit) for pair in zip(calls, payloads, strict=True))
        except BenchError as error:
            raise BenchError(f"{self.name}: {error}") from error
        return Timing(work, seconds)

    def send(
        self,
        paths: Sequence[str],
        bodies: Sequence[bytes],
        users: int,
        patience: float = PATIENCE_SECONDS,
    ) -> tuple[list[bytes], float]:
        """The replies, and the seconds that they took together."""
        with ThreadPoolExecutor(users) as pool:
            start = time.perf_counter()
            payloads = list(pool.map(self._exchange, paths, bodies, repeat(patience)))
            return payloads, time.perf_counter() - start

    def _exchange(self, path: str, body: bytes | None, patience: float = PATIENCE_SECONDS) -> bytes:
        method = "GET" if body is None else "POST"
        try:
            with closing(HTTPConnection(HOST, self.port, timeout=patience)) as connection:
                connection.request(method, path, body, {"Content-Type": "application/json"})
                response = connection.getresponse()
                payload = response.read()
        except TimeoutError as error:
            raise TooSlowError(f"{self.name}: {path} was silent for {patience:.0f} s.") from error
        except (OSError, HTTPException) as error:
            raise BenchError(f"{self.name}: {path} failed with {error!r}.") from error
        if response.status != HTTPStatus.OK:
            detail = payload[:500].decode(errors="replace")
            raise BenchError(f"{self.name}: {path} answered {response.status}: {detail}")
        return payload
