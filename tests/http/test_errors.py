import json
import socket
from urllib.parse import urlsplit

import pytest

from tests.support.data import long_text
from tests.support.gate import gated
from tests.support.serving import events, wait_until

USER = {"role": "user", "content": "Hi"}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,"}}


def refusal(response, status=400):
    assert response.status_code == status, response.text
    error = response.json()["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    return error


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"prompt": [49152]}, "prompt"),
        ({"prompt": [[1], [-1]]}, "prompt[1]"),
        ({"prompt": [10**30]}, "prompt"),
        ({"prompt": []}, "prompt"),
        ({"prompt": [[]]}, "prompt"),
        ({"prompt": {"text": "a"}}, "prompt"),
        ({"prompt": [1, 2.5]}, "prompt[1]"),
        ({"prompt": ["a"] * 700, "n": 3}, "prompt"),
        ({"logit_bias": {"49152": 1}}, "logit_bias"),
        ({"logit_bias": {"-1": 0}}, "logit_bias"),
        ({"logit_bias": {"cat": 1}}, "logit_bias.cat"),
        ({"logit_bias": {"5": 1e300}}, "logit_bias.5"),
        ({"stop_token_ids": [99999]}, "stop_token_ids"),
        ({"allowed_token_ids": [99999]}, "allowed_token_ids"),
        ({"max_tokens": -1}, "max_tokens"),
        ({"max_tokens": 2**31 + 1}, "max_tokens"),
        ({"max_tokens": 3, "max_completion_tokens": 4}, "max_completion_tokens"),
        ({"max_tokens": 3, "min_tokens": 4}, "min_tokens"),
        ({"temperature": -0.1}, "temperature"),
        ({"temperature": "hot"}, "temperature"),
        ({"temperature": "nan"}, "temperature"),
        ({"top_p": 1.5}, "top_p"),
        ({"n": 0}, "n"),
        ({"logprobs": 21}, "logprobs"),
        ({"stop": ["a"] * 257}, "stop"),
        ({"stop": [1]}, "stop[0]"),
        ({"stream": False, "stream_options": {"include_usage": True}}, "stream_options"),
        ({"use_beam_search": True}, "use_beam_search"),
        ({"suffix": "end"}, "suffix"),
        ({"n": 3, "best_of": 2}, "best_of"),
    ],
    ids=lambda value: str(value)[:50],
)
@pytest.mark.parametrize("stream", [False, True])
def test_a_bad_completion_field_is_a_400_that_names_it(http, fields, param, stream):
    error = refusal(http.post("/v1/completions", json={"prompt": "a", "stream": stream} | fields))

    assert (error["param"], error["type"]) == (param, "invalid_request_error")
    assert param.partition("[")[0] in error["message"]


@pytest.mark.parametrize(
    ("fields", "param", "words"),
    [
        ({"messages": None}, "messages", "required"),
        ({"messages": []}, "messages", "at least 1"),
        ({"messages": [{"role": "user"}]}, "messages[0].content", "required"),
        ({"messages": [{"content": "a"}]}, "messages[0].role", "required"),
        ({"messages": [USER, {"role": "bot", "content": "a"}]}, "messages[1].role", "assistant"),
        ({"messages": [{"role": "user", "content": [IMAGE]}]}, "messages", "cannot see images"),
        (
            {"messages": [{"role": "user", "content": [{"type": "input_audio"}]}]},
            "messages[0].content[0].type",
            "cannot read input_audio",
        ),
        ({"messages": [{"role": "user", "content": "a " * 3000}]}, "messages", "context length"),
        ({"top_logprobs": 2}, "top_logprobs", "needs logprobs"),
        ({"modalities": ["audio"]}, "modalities", "not supported"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_bad_chat_field_is_a_400_that_names_it(http, fields, param, words):
    error = refusal(http.post("/v1/chat/completions", json={"messages": [USER]} | fields))

    assert error["param"] == param
    assert words in error["message"]


@pytest.mark.parametrize(
    "body",
    [b"{", b"[1]", b'{"top_p": NaN}', b'{"prompt": "\\ud800"}', b'{"prompt": "\xff"}', b"[" * 9999],
    ids=lambda body: str(body[:20]),
)
def test_a_body_that_is_not_a_json_object_is_a_400(http, body):
    assert "JSON" in refusal(http.post("/v1/completions", content=body))["message"]


def test_ordinary_variations_just_work(http):
    body = json.dumps({"prompt": "a\0b", "max_tokens": "2", "temperature": 0}).encode()
    plain = http.post("/v1/completions", content=body).json()["choices"]
    form = {"content-type": "application/x-www-form-urlencoded"}

    varied = http.post("/v1/completions/", content=b"\xef\xbb\xbf" + body + b"\r\n", headers=form)
    assert varied.json()["choices"] == plain


def test_unknown_routes_and_methods_get_the_error_object(http):
    assert "/v1/nothing" in refusal(http.get("/v1/nothing"), 404)["message"]
    assert "GET" in refusal(http.get("/v1/completions"), 405)["message"]


def test_bans_that_leave_no_token_fail_with_that_cause(http):
    body = {"prompt": "a", "allowed_token_ids": [2], "min_tokens": 1, "stream": True}

    assert refusal(http.post("/v1/completions", json=body))["code"] == "no_token_allowed"


def test_a_bad_request_leaves_a_running_stream_untouched(http, loaded):
    body = {"prompt": "One, two,", "temperature": 0, "max_tokens": 8}
    expected = http.post("/v1/completions", json=body).json()["choices"][0]["text"]

    with http.stream("POST", "/v1/completions", json=body | {"stream": True}) as stream:
        refusal(http.post("/v1/completions", json={"prompt": [10**6]}))
        http.post("/v1/completions", json={"prompt": "Another", "max_tokens": 2})
        stream.read()
    assert "".join(chunk["choices"][0]["text"] for chunk in events(stream)) == expected


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("stage", ["queued", "prefill", "decode"])
def test_work_ends_within_a_step_of_a_disconnect(url, loaded, model, stage, stream):
    prompt = long_text(20) if stage == "prefill" else "Go"
    body = {"prompt": prompt, "max_tokens": 900, "ignore_eos": True, "cache_salt": f"{stream}"}
    data = json.dumps(body | {"stream": stream}).encode()
    head = (
        f"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n\r\n"
    )
    engine = loaded.engine

    with gated(loaded) as gate:
        blocker = model.stream("Wait", max_tokens=1) if stage == "queued" else None
        if blocker:
            gate.wait_for_step()
        with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as connection:
            connection.sendall(head.encode() + data)
            gate.wait_for_step()
            if stage == "decode":
                gate.advance(3)
            wait_until(lambda: engine._commands.qsize() == (stage == "queued"))
        wait_until(lambda: engine._commands.qsize() > (stage == "queued"))
        steps = len(gate.steps)
        gate.open()
        wait_until(lambda: not engine._jobs)

    assert len(gate.steps) == steps + 1
    assert engine.runtime.cache.usage() == 0
