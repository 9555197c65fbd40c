import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from sayso.prompts.chat import ChatPrompts
from sayso.prompts.conversation import Conversation
from sayso.prompts.markers import find_markers
from tests.support.data import MONTHS, QUESTION, long_text, shared
from tests.support.serving import ok, serving, warning_codes, worker_chunks

GREEDY = {"prompt": MONTHS, "temperature": 0, "max_new_tokens": 4}


def test_the_stream_grows_to_the_plain_reply_and_repeats_it_at_the_end(http):
    body = GREEDY | {"logprobs": 0, "stop": "ne,", "top_k": -1, "stop_token_ids": None}
    plain = ok(http.post("/worker_generate", json=body))
    chunks = worker_chunks(http.post("/worker_generate_stream", json=body))

    assert (plain["text"], plain["finish_reason"]) == (MONTHS + " May, Ju", "stop")
    assert plain["usage"] == {"prompt_tokens": 8, "completion_tokens": 4, "total_tokens": 12}
    assert plain["logprobs"]["token_logprobs"][0] is None and len(plain["logprobs"]["tokens"]) == 12
    assert all(plain["text"].startswith(chunk["text"]) for chunk in chunks)
    assert (
        chunks[-1] | {"sayso": 0}
        == plain | {"sayso": 0}
        == chunks[-2] | {"finish_reason": "stop", "sayso": 0}
    )


def test_a_long_prompt_is_trimmed_and_says_so(quick_http):
    reply = ok(
        quick_http.post("/worker_generate", json=GREEDY | {"prompt": long_text(22), "echo": False})
    )

    assert (reply["usage"]["prompt_tokens"], warning_codes(reply)) == (1020, ["prompt_trimmed"])


def test_a_refusal_is_a_chunk_with_a_code(http):
    response = http.post("/worker_generate_stream", json=GREEDY | {"stop_token_ids": [10**6]})
    [chunk] = response.content.split(b"\0")[:-1]

    assert (response.status_code, json.loads(chunk)["error_code"]) == (400, 40302)
    assert "stop_token_ids" in json.loads(chunk)["text"]


def test_token_check(http):
    prompts = [{"model": "m", "prompt": MONTHS, "max_tokens": count} for count in (2040, 2041)]

    assert ok(http.post("/api/v1/token_check", json={"prompts": prompts}))["prompts"] == [
        {"fits": fits, "tokenCount": 8, "contextLength": 2048} for fits in (True, False)
    ]


def test_the_conversation_template_rebuilds_the_models_prompt(http, loaded):
    conv = ok(http.post("/worker_get_conv_template"))["conv"]
    prompt = conv["system_template"].format(system_message=conv["system_message"])
    prompt += conv["roles"][0] + QUESTION[0]["content"] + conv["sep"] + conv["roles"][1]

    assert (len(conv), conv["sep_style"]) == (11, 4)
    assert prompt == loaded.chat.text(Conversation(messages=QUESTION))


def test_markers_are_found_in_published_templates(loaded):
    paths = sorted(shared("data/templates").glob("*.jinja"))
    paths = [path for path in paths if "tool_use" not in path.name]  # it renders only with tools
    messages = [{"role": role, "content": role[0]} for role in ("user", "assistant", "user")]

    assert paths
    for path in paths:
        chat = ChatPrompts(loaded.vocabulary, loaded.raw, {"default": path.read_text()})
        _, user, assistant, _ = find_markers(chat, "", "<|im_end|>")
        rendered = chat.text(Conversation(messages=messages))
        assert rendered.endswith(
            f"{assistant.closing}{user.opening}u{user.closing}{assistant.opening}"
        ), path.name
        assert user.opening, path.name


@pytest.fixture
def controller():
    """It fails once, and forgets its worker at the second beat."""
    calls, replies = queue.Queue(), iter([500, None, True, False, None])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            calls.put((self.path, json.loads(self.rfile.read(int(self.headers["content-length"])))))
            reply = next(replies, True)
            self.send_response(500 if reply == 500 else 200)
            self.end_headers()
            self.wfile.write(json.dumps(None if reply is None else {"exist": reply}).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", calls
        server.shutdown()


def test_a_worker_registers_beats_and_registers_again_when_forgotten(
    quick, controller, monkeypatch
):
    for name in ("BEAT_SECONDS", "RETRY_SECONDS"):
        monkeypatch.setattr(f"sayso.dialects.fastchat.heartbeat.{name}", 0.01)
    address, calls = controller
    with serving(quick, controller=address, worker_address="http://127.0.0.1:1"):
        seen = [calls.get(timeout=60) for _ in range(6)]

    register, beat = "/register_worker", "/receive_heart_beat"
    assert [path for path, _ in seen] == [register, register, beat, beat, register, beat]
    assert seen[1][1]["worker_status"] == {"model_names": ["tiny"], "speed": 1, "queue_length": 0}
    assert seen[2][1] == {"worker_name": "http://127.0.0.1:1", "queue_length": 0}
