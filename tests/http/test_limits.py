import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import httpx2
import pytest

import sayso.limits as limits
from tests.support.gate import gated
from tests.support.serving import ok, serving, wait_until

USER = {"role": "user", "content": "Hi"}
BODY = {"prompt": "a", "max_tokens": 1}


def tools(count):
    return [{"type": "function", "function": {"name": f"f{number}"}} for number in range(count)]


def optional(count):
    return {"type": "object", "properties": {f"p{n}": {"type": "null"} for n in range(count)}}


def post_by_hand(url, body, length=None):
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.connect((urlsplit(url).hostname, urlsplit(url).port))
    head = (
        f"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length or len(body)}"
    )
    connection.sendall(f"{head}\r\n\r\n{body}".encode())
    return connection


@pytest.mark.parametrize(
    ("limit", "fields"),
    [
        (limits.CHOICES, lambda size: {"prompt": ["a"] * size, "max_tokens": 0}),
        (limits.SAMPLES, lambda size: {"n": size}),
        (limits.ALTERNATIVES, lambda size: {"logprobs": size}),
        (limits.STOPS, lambda size: {"stop": [f"@{number}" for number in range(size)]}),
        (limits.STOP_LENGTH, lambda size: {"stop": "@" * size}),
        (limits.BANNED_STRINGS, lambda size: {"banned_strings": [f"@{n}" for n in range(size)]}),
        (limits.BREAKERS, lambda size: {"dry_sequence_breakers": ["@"] * size}),
        (limits.BREAKER_LENGTH, lambda size: {"dry_sequence_breakers": ["@" * size]}),
        (
            limits.OPTIONAL_PROPERTIES,
            lambda size: {"json_schema": optional(size), "max_tokens": 20},
        ),
        (
            limits.OPTIONAL_PROPERTIES,
            lambda size: {"grammar": f"start: %json {json.dumps(optional(size))}", "max_tokens": 9},
        ),
        (limits.GRAMMAR_LENGTH, lambda size: {"grammar": 'root ::= "a" #'.ljust(size, "-")}),
        (
            limits.TOOLS,
            lambda size: {"messages": [USER], "tools": tools(size), "truncate_prompt_tokens": 8},
        ),
        (limits.MESSAGES, lambda size: {"messages": [USER] * size, "truncation": "auto"}),
    ],
)
def test_a_limit_is_served_and_one_more_is_refused_with_its_number(quick_http, limit, fields):
    def post(size):
        path = "/v1/chat/completions" if "messages" in fields(1) else "/v1/completions"
        return quick_http.post(path, json=BODY | fields(size))

    ok(post(limit))
    refused = post(limit + 1)
    assert refused.status_code == 400 and str(limit) in refused.json()["error"]["message"]


def test_json_may_nest_to_its_limit(quick_http):
    def post(depth):
        nested = "[" * (depth - 1) + "1" + "]" * (depth - 1)
        return quick_http.post("/v1/completions", content=f'{{"max_tokens": 1, "user": {nested}}}')

    ok(post(limits.JSON_DEPTH))
    assert str(limits.JSON_DEPTH) in post(limits.JSON_DEPTH + 1).json()["error"]["message"]


def test_a_large_body_is_refused_before_it_is_read_and_also_in_chunks(quick_http):
    with post_by_hand(str(quick_http.base_url), "", limits.BODY_BYTES + 1) as connection:
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")

    pieces = (b" " * (1 << 20) for _ in range((limits.BODY_BYTES >> 20) + 1))
    response = quick_http.post("/v1/completions", content=pieces)
    assert response.status_code == 413 and str(limits.BODY_BYTES) in response.text


@pytest.mark.parametrize("unit", ["word ", "a", " ", "字"])
def test_an_oversized_prompt_is_refused_without_tokenizing_it_all(
    quick, quick_http, monkeypatch, unit
):
    lengths, encode = [], quick.vocabulary.encode

    def counting(text, **options):
        lengths.append(len(text))
        return encode(text, **options)

    monkeypatch.setattr(quick.vocabulary, "encode", counting)
    response = quick_http.post("/v1/completions", json={"prompt": unit * 2_000_000})

    assert response.json()["error"]["code"] == "context_length_exceeded"
    assert sum(lengths) < 200_000


def test_a_full_queue_is_a_429_until_there_is_room(quick):
    with serving(quick, max_requests=2) as url, ThreadPoolExecutor() as pool:

        def post():
            return httpx2.post(f"{url}/v1/completions", json=BODY, timeout=60)

        with gated(quick):
            admitted = [pool.submit(post) for _ in range(2)]
            wait_until(lambda: quick.engine.unfinished() == 2)
            refused = post()

        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        assert "limit of 2" in refused.text
        assert [reply.result().status_code for reply in admitted] == [200, 200]
        ok(post())


def test_a_reader_that_stalls_is_dropped_and_holds_up_nobody(
    quick, quick_http, monkeypatch, caplog
):
    monkeypatch.setattr(limits, "UNREAD_EVENTS", 256)
    flood = {"prompt": "a", "n": 64, "max_tokens": 1000, "ignore_eos": True, "logprobs": 20}
    with post_by_hand(str(quick_http.base_url), json.dumps(flood | {"stream": True})):
        wait_until(quick.engine.unfinished)
        ok(quick_http.post("/v1/completions", json=BODY))
        wait_until(lambda: "reader_stalled" in caplog.text)
        wait_until(lambda: not quick.engine.unfinished())


def test_the_docs_state_every_limit():
    page = (Path(__file__).parents[2] / "docs/limits.md").read_text("utf-8")
    stated = {int(number.replace(",", "")) for number in re.findall(r"\d[\d,]*", page)}

    for name, value in vars(limits).items():
        assert not name.isupper() or stated & {value, value / 2**20}, name
