"""A stream is never silent, and the work behind it ends when nobody wants it."""

import json
import logging
import re
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import httpx2
import openai
import pytest

import sayso.limits as limits
from sayso.server import journal
from tests.support.data import QUESTION, long_text
from tests.support.gate import gated
from tests.support.serving import events, serving, wait_until

RAW = {"prompt": "a b", "max_tokens": 3, "temperature": 0}
CHAT = {"messages": QUESTION, "max_tokens": 3, "temperature": 0}
STREAM = {"stream": True}
STREAMS = {
    "/v1/completions": (RAW | STREAM, b":"),
    "/v1/chat/completions": (CHAT | STREAM, b":"),
    "/v1/responses": ({"input": "a", "max_output_tokens": 3} | STREAM, b"response.in_progress"),
    "/v1/messages": (CHAT | STREAM, b'event: ping\ndata: {"type":"ping"}'),
    "/api/chat": (CHAT, b'"content":""},"done":false'),
    "/api/generate": (RAW, b'"response":"","done":false'),
    "/completion": (RAW | STREAM, b":"),
    "/api/oai/completions": (RAW | STREAM, b":"),
    "/api/extra/generate/stream": (RAW, b'{"token":"","finish_reason":null}'),
    "/worker_generate_stream": (RAW, b'{"text":"","error_code":0'),
}


@pytest.fixture(scope="module")
def pinging(quick):
    with serving(quick, ping_seconds=0.01) as url, httpx2.Client(base_url=url) as http:
        yield http


def frames(response):
    rest, is_lines = b"", "ndjson" in response.headers["content-type"]
    for piece in response.iter_bytes():
        *whole, rest = re.split(b"\n" if is_lines else b"\n\n|\0", rest + piece)
        yield from whole


def long_prompt(quick, tokens=900):
    return quick.vocabulary.encode(long_text(60))[:tokens]


@pytest.mark.parametrize("path", STREAMS)
def test_headers_and_keep_alives_come_before_the_first_step_ends(quick, pinging, path):
    body, keep_alive = STREAMS[path]
    with gated(quick) as gate, pinging.stream("POST", path, json=body) as response:
        reading = frames(response)
        early = list(islice(reading, 5))
        assert response.status_code == 200 and not gate.steps
        gate.open()
        later = b"".join(reading)

    assert all(keep_alive in frame and b"choices" not in frame for frame in early[1:])
    assert b'"sayso"' in later


def test_the_sdk_reads_the_same_reply_through_keep_alives_and_progress(quick, pinging):
    client = openai.OpenAI(base_url=f"{pinging.base_url}/v1", api_key="none")
    asked = {"model": "m", "temperature": 0, "extra_body": {"return_progress": True}}
    chat = asked | {"messages": QUESTION, "max_tokens": 3}
    with gated(quick) as gate, client.chat.completions.stream(**chat) as stream:
        next(stream)
        gate.open()
        message = stream.until_done().current_completion_snapshot.choices[0].message
    asked |= {"input": "a", "max_output_tokens": 3}
    with gated(quick) as gate, client.responses.stream(**asked) as stream:
        seen = list(islice(stream, 6))
        gate.open()
        seen += stream

    assert message.role == "assistant"
    assert message.content == client.chat.completions.create(**chat).choices[0].message.content
    assert [event.sequence_number for event in seen] == list(range(len(seen)))
    assert seen[-1].response.output_text == client.responses.create(**asked).output_text


def test_a_request_can_turn_keep_alives_off(quick, pinging):
    body = RAW | STREAM | {"sse_ping_interval": -1}
    with (
        gated(quick) as gate,
        pinging.stream("POST", "/completion", json=body) as silent,
        pinging.stream("POST", "/completion", json=RAW | STREAM) as usual,
    ):
        assert list(islice(frames(usual), 3)) == [b":"] * 3
        gate.open()
        assert b":" not in list(frames(silent))


@pytest.mark.parametrize(
    "path", ["/completion", "/v1/completions", "/v1/chat/completions", "/v1/responses"]
)
def test_progress_runs_from_what_was_cached_to_the_whole_prompt(quick, quick_http, path):
    text = quick.vocabulary.decode(long_prompt(quick))
    given = {"prompt": text}
    if "chat" in path or "responses" in path:
        given = {"messages" if "chat" in path else "input": [{"role": "user", "content": text}]}
    body = given | STREAM | {"max_tokens": 2, "return_progress": True, "cache_salt": path}

    def progress():
        chunks = events(quick_http.post(path, json=body))
        return [chunk["prompt_progress"] for chunk in chunks if "prompt_progress" in chunk]

    cold, warm = progress(), progress()
    total = cold[0]["total"]

    assert [(each["cache"], each["processed"]) for each in cold] == [
        (0, processed) for processed in (0, 384, 768, total)
    ]
    assert [(each["cache"], each["processed"]) for each in warm] == [
        (total - 1, total - 1),
        (total - 1, total),
    ]
    assert "prompt_progress" not in quick_http.post(path, json=given | STREAM | RAW).text


def test_the_log_follows_a_prefill_and_counts_only_what_a_hang_up_left(
    quick, quick_http, caplog, monkeypatch
):
    monkeypatch.setattr(journal, "PROGRESS_SECONDS", 0.01)
    caplog.set_level(logging.INFO, "sayso")
    body = {"prompt": long_prompt(quick), "cache_salt": "hang-up"} | STREAM
    with gated(quick) as gate:
        with quick_http.stream("POST", "/v1/completions", json=body):
            gate.wait_for_step()
            gate.advance()
            wait_until(lambda: "at 384 of 900 prompt tokens (43%)" in caplog.text)
        wait_until(lambda: quick.engine.running()[0].job.is_cancelled)
    wait_until(lambda: "ended by cancelled" in caplog.text)

    assert "(0 reused, 384 processed, 0 trimmed)" in caplog.text


@pytest.mark.parametrize("path", ["/v1/completions", "/completion", "/api/extra/generate/stream"])
def test_a_request_that_outlasts_a_shutdown_gets_its_dialects_error(
    quick, monkeypatch, caplog, path
):
    monkeypatch.setattr(limits, "DRAIN_SECONDS", 0.01)
    plain = STREAMS["/v1/completions"][0] | {"stream": False}
    with gated(quick), httpx2.Client() as http, ThreadPoolExecutor() as pool:
        with serving(quick) as url:
            request = http.build_request("POST", url + path, json=STREAMS[path][0])
            streamed = http.send(request, stream=True)
            waiting = pool.submit(http.post, f"{url}/v1/completions", json=plain)
            wait_until(lambda: quick.engine.unfinished() == 2)
        streamed.read()

    assert "shutting down" in json.dumps(events(streamed)[-1])
    assert waiting.result().status_code == 503
    assert waiting.result().json()["error"]["code"] == "shutting_down"
    assert "Traceback" not in caplog.text
    wait_until(lambda: not quick.engine.unfinished())
