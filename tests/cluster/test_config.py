import sys
from pathlib import Path

import httpx2
import pytest

from sayso.cluster.application import build
from sayso.errors import RequestError
from tests.support.command import SAYSO, listening, started
from tests.support.data import QUESTION
from tests.support.serving import ok, wait_until

PROGRAMS = Path(sys.executable).parent
CONFIG = Path(__file__).parents[2] / "deploy/serve.yaml"


def answer(url):
    body = {"messages": QUESTION, "temperature": 0}
    reply = ok(httpx2.post(f"{url}/v1/chat/completions", json=body, timeout=120))
    return reply["choices"][0]["message"]["content"]


def is_healthy(url):
    try:
        return httpx2.get(f"{url}/health").status_code == 200
    except httpx2.TransportError:
        return False


def test_the_config_file_runs(tmp_path):
    with started([PROGRAMS / "serve", "run", CONFIG], tmp_path / "log") as process:
        wait_until(lambda: is_healthy("http://127.0.0.1:8000") or process.poll() is not None, 300)

        assert "Paris" in answer("http://127.0.0.1:8000")


def test_the_command_joins_a_cluster_and_leaves_it_running(tmp_path):
    head = [PROGRAMS / "ray", "start", "--head", "--block", "--port=6399"]
    head += ["--include-dashboard=false", "--disable-usage-stats"]
    log = tmp_path / "head"
    with started(head, log, PYTHONUNBUFFERED="1") as ray:
        wait_until(lambda: "Ray runtime started" in log.read_text(), 120)
        command = [*SAYSO, "cluster", "--address", "127.0.0.1:6399", "--port", 0]
        with listening(command, tmp_path / "log") as server:
            assert "Paris" in answer(server.url)

        assert server.process.returncode == 0 and ray.poll() is None


def test_a_misspelled_argument_is_named():
    with pytest.raises(RequestError, match="replicass"):
        build({"replicass": 2})
