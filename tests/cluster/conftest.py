"""A local Ray. `make test-cluster` runs these tests in a network namespace with only loopback."""

import os
import socket
import sys
import tempfile

import httpx2
import pytest

from tests.support.command import listening


@pytest.fixture(scope="session", autouse=True)
def _isolated():
    """Ray looks for other machines and for cloud services, and must find none."""
    interfaces = [name for _, name in socket.if_nameindex()]
    if interfaces != ["lo"]:
        pytest.exit(f"Run these with `make test-cluster`; here there is {interfaces}.", 1)
    os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "HF_HUB_OFFLINE": "1"}
    # As `sayso cluster` does for a Ray of its own.
    os.environ["RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S"] = "20"
    # Ray notes its last head's address there, and a later run would wait for that head.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.environ["RAY_TMPDIR"] = folder
        yield


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    command = [sys.executable, "-m", "sayso", "cluster", "--replicas", 2, "-c", 2048, "--port", 0]
    log = tmp_path_factory.mktemp("cluster") / "log"
    with (
        listening([*command, "--api-key", "key"], log) as server,
        httpx2.Client(base_url=server.url, timeout=120, headers={"x-api-key": "key"}) as http,
    ):
        http.log = log.read_text
        yield http
    assert server.process.returncode == 0
