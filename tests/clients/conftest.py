"""Real servers for real clients. SAYSO_PYTHON names an interpreter that has sayso installed."""

import os
import re
import subprocess
import time
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import httpx2
import pytest
from openai import OpenAI

PYTHON = os.environ.get("SAYSO_PYTHON") or Path(__file__).parents[2] / ".venv/bin/python"
START_SECONDS = 600  # the first start downloads the model


def wait_for_url(server, log):
    deadline = time.monotonic() + START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        if found := re.search(r"Listening on (http://\S+)/v1", log.read_text()):
            return found[1]
        time.sleep(0.1)
    pytest.fail(f"The server did not start:\n{log.read_text()}", pytrace=False)


def stop(server):
    server.terminate()
    try:
        server.wait(10)
    except subprocess.TimeoutExpired:
        server.kill()
        server.wait()


@pytest.fixture(scope="session")
def serve(tmp_path_factory):
    """`serve(*arguments)` is the URL of `sayso serve *arguments`, started once for all tests."""

    @cache
    def serve(*arguments):
        log = tmp_path_factory.mktemp("server") / "log"
        command = [PYTHON, "-m", "sayso", "serve", "--port", "0", "-c", "2048", *arguments]
        with log.open("w") as file:
            server = subprocess.Popen(command, stdout=file, stderr=file)
        servers.callback(stop, server)
        return wait_for_url(server, log)

    with ExitStack() as servers:
        yield serve


@pytest.fixture(scope="session")
def url(serve):
    return serve()


@pytest.fixture(scope="session")
def http(url):
    with httpx2.Client(base_url=url, timeout=120) as http:
        yield http


@pytest.fixture(scope="session")
def client(url):
    with OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0, timeout=120) as client:
        yield client


@pytest.fixture(scope="session")
def model(client):
    """The served model's name, which is also its id on the hub."""
    return client.models.list().data[0].id


@pytest.fixture(scope="session")
def post(http):
    """The API with no client library in between, to hold a library's results against."""

    def post(path, **body):
        reply = http.post(path, json=body)
        assert reply.status_code == 200, reply.text
        return reply.json()

    return post
