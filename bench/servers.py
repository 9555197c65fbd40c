"""How each server is started, awaited and stopped."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.candidates import needs_draft
from bench.client import HOST, Client
from bench.errors import BenchError

START_SECONDS = 300
STOP_SECONDS = 30


@dataclass(frozen=True, slots=True)
class Server:
    name: str
    command: tuple[str, ...]
    ready_path: str = "/health"


def sayso(
    model: Path, threads: int, context: int, drafts: bool = False, draft: Path | None = None
) -> Server:
    flags = f"-t {threads} -c {context}".split() + ([] if drafts else ["--no-speculation"])
    flags += ["-md", str(draft)] if draft else []
    return Server("sayso", (sys.executable, "-m", "sayso", "serve", str(model), *flags))


def llama_server(
    program: Path, model: Path, threads: int, context: int, settings: str, draft: Path | None = None
) -> Server:
    flags = settings.split() + (["-md", str(draft)] if needs_draft(settings) else [])
    # Its -c is the total over all slots, where sayso's is the limit for one sequence.
    slots = int(flags[flags.index("-np") + 1]) if "-np" in flags else 1
    # sayso reads its weights into huge pages, so the peer does too, instead of mapping the file.
    flags += f"-t {threads} -tb {threads} -c {context * slots} --load-mode none".split()
    return Server("llama-server", (str(program), "-m", str(model), *flags))


def llama_cpp_python(
    python: Path, model: Path, threads: int, context: int, settings: str
) -> Server:
    flags = f"--n_threads {threads} --n_threads_batch {threads} --n_ctx {context} {settings}"
    command = (str(python), "-m", "llama_cpp.server", "--model", str(model), *flags.split())
    return Server("llama-cpp-python", command, ready_path="/v1/models")


@contextmanager
def running(server: Server) -> Iterator[Client]:
    """Start a server on a free loopback port, and stop it however the block ends."""
    port = _free_port()
    command = (*server.command, "--host", HOST, "--port", str(port))
    # llama-cpp-python lets these two variables override its flags.
    environment = os.environ | {"HOST": HOST, "PORT": str(port)}
    environment["GLIBC_TUNABLES"] = "glibc.malloc.hugetlb=1"
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
        try:
            client = Client(server.name, port)
            _await_ready(process, client, server.ready_path)
            yield client
        except BenchError as error:
            if (status := process.poll()) is not None:
                log.seek(0)
                error.add_note(f"{server.name} exited with status {status}:\n{log.read()[-2000:]}")
            raise
        finally:
            _stop(process)


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


def _await_ready(process: subprocess.Popen[bytes], client: Client, path: str) -> None:
    deadline = time.monotonic() + START_SECONDS
    while not client.answers(path):
        if process.poll() is not None or time.monotonic() > deadline:
            raise BenchError(f"{client.name} did not become ready.")
        time.sleep(0.1)


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
