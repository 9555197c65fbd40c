import asyncio
import json
import socket
from collections import Counter
from urllib.parse import urlsplit

import httpx2
import pytest

import sayso.limits as limits
from tests.support.command import SAYSO, listening
from tests.support.gate import gated
from tests.support.serving import ok, serving, wait_until

BODY = {"prompt": "a", "max_tokens": 1}


def head(length, path="/v1/completions"):
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n".encode()


def connect(url):
    return socket.create_connection((urlsplit(url).hostname, urlsplit(url).port), timeout=60)


def until_closed(connection):
    with connection, connection.makefile("rb") as file:
        return file.read()


@pytest.mark.parametrize(
    ("sent", "status"),
    [(b"", 408), (head(9)[:30], 408), (head(9) + b"{", 408), (head(9, "/nowhere") + b"{", 404)],
    ids=["nothing", "half the headers", "half a body", "half a body that is not wanted"],
)
def test_a_client_that_stops_sending_is_told_and_closed(quick_http, monkeypatch, sent, status):
    monkeypatch.setattr(limits, "SENDING_SECONDS", 0.1)
    connection = connect(str(quick_http.base_url))
    connection.sendall(sent)
    if status == 404:
        assert connection.recv(4096, socket.MSG_PEEK)
        connection.sendall(b" ")

    assert until_closed(connection).startswith(b"HTTP/1.1 %d" % status)


def test_a_request_that_has_been_sent_may_take_any_time(quick, quick_http, monkeypatch):
    monkeypatch.setattr(limits, "SENDING_SECONDS", 0.2)
    url, body = str(quick_http.base_url), json.dumps(BODY).encode()
    with connect(url) as patient:
        with gated(quick):
            patient.sendall(head(len(body)) + body)
            until_closed(connect(url))
        assert patient.recv(4096).startswith(b"HTTP/1.1 200")


def test_endless_headers_are_cut_off(quick_http):
    connection = connect(str(quick_http.base_url))
    connection.sendall(b"GET / HTTP/1.1\r\nX: ".ljust(limits.HEADER_BYTES + 1, b"x"))

    assert until_closed(connection).startswith(b"HTTP/1.1 431")


def test_a_client_that_stops_reading_is_closed(quick, quick_http, monkeypatch, caplog):
    monkeypatch.setattr(limits, "READING_SECONDS", 0.05)
    flood = BODY | {"n": 64, "max_tokens": 1000, "ignore_eos": True, "logprobs": 20, "stream": True}
    body = json.dumps(flood).encode()
    with connect(str(quick_http.base_url)) as connection:
        connection.sendall(head(len(body)) + body)
        wait_until(quick.engine.unfinished)
        wait_until(lambda: not quick.engine.unfinished())

    assert "reader_stalled" not in caplog.text


def test_large_bodies_share_an_allowance_that_small_ones_do_not_need(quick, monkeypatch):
    monkeypatch.setattr(limits, "ALL_BODIES_BYTES", 300_000)
    large = BODY | {"user": "x" * 200_000}
    with serving(quick) as url, httpx2.Client(base_url=url) as http:

        def status():
            return http.post("/tokenize", json=large).status_code

        with gated(quick), http.stream("POST", "/v1/completions", json=large | {"stream": True}):
            assert status() == 429
            ok(http.post("/tokenize", json=BODY))
        wait_until(lambda: status() == 200)


def test_more_clients_than_files_all_get_an_answer(tiny_folder, tmp_path):
    limited = ["sh", "-c", 'ulimit -Sn 64; ulimit -Hn 128; exec "$@"', "-"]
    command = [*limited, *SAYSO, "serve", tiny_folder, "--port", 0, "--threads", 1]
    body = json.dumps(BODY | {"max_tokens": 30, "ignore_eos": True}).encode()

    async def ask(url, request):
        reader, writer = await asyncio.open_connection(urlsplit(url).hostname, urlsplit(url).port)
        writer.write(request)
        line = await reader.readline()
        writer.close()
        return int(line.split()[1])

    async def crowd(url):
        return await asyncio.gather(*(ask(url, head(len(body)) + body) for _ in range(200)))

    with listening(command, tmp_path / "log") as server:
        statuses = Counter(asyncio.run(crowd(server.url)))
        idle = [connect(server.url) for _ in range(200)]
        ok(httpx2.get(f"{server.url}/health"))
        assert until_closed(idle[0]).startswith(b"HTTP/1.1 429")
        for connection in idle:
            connection.close()

    assert statuses.keys() == {200, 429} and statuses[200] >= 48
    assert "holds the queue to 48" in (tmp_path / "log").read_text()
