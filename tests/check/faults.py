"""Servers with one fault each: a mock on loopback relays to a real sayso, and spoils one thing.

A fault is a function of the request's body and of `relay`, which gives sayso's reply to a body.
"""

import copy
import itertools
import json
import random
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2

from tests.support.serving import events

FAULTS = {}  # by name: the probe that must fail, and the function


@dataclass
class Answer:
    chunks: list  # a plain reply is one
    status: int = 200
    is_stream: bool = False
    is_done: bool = True

    @property
    def choices(self):
        return [choice for chunk in self.chunks for choice in chunk.get("choices", ())]

    def encode(self):
        if not self.is_stream:
            return json.dumps(self.chunks[0]).encode()
        data = [*map(json.dumps, self.chunks), *["[DONE]"] * self.is_done]
        return "".join(f"data: {item}\n\n" for item in data).encode()


@contextmanager
def faulty(url, spoil):
    http = httpx2.Client(base_url=url, timeout=120)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.reply(Answer([http.get(self.path).json()]))

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            generates = self.path.startswith("/v1/")
            answer = spoil(body, self.relay) if generates else self.relay(body)
            if answer:
                self.reply(answer)
            else:
                self.rfile.read()  # hangs until the client gives up

        def relay(self, body):
            response = http.post(self.path, json=body)
            if response.headers["content-type"] == "text/event-stream":
                return Answer(events(response), is_stream=True)
            return Answer([response.json()], response.status_code)

        def reply(self, answer):
            self.send_response(answer.status)
            self.send_header(
                "content-type", "text/event-stream" if answer.is_stream else "application/json"
            )
            self.end_headers()
            self.wfile.write(answer.encode())

        def log_message(self, *arguments):
            pass

    with http, ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def caught_by(probe):
    def register(spoil):
        FAULTS[spoil.__name__] = probe, spoil
        return spoil

    return register


def without(body, *names):
    return {name: value for name, value in body.items() if name not in names}


def changing_choices(answer, change):
    for choice in answer.choices:
        change(choice)
    return answer


def ignoring(*names):
    return lambda body, relay: relay(without(body, *names))


FAULTS |= {
    "bias_ignored": ("bias", ignoring("logit_bias")),
    "stop_ignored": ("stop", ignoring("stop")),
    "logprobs_ignored": ("logprobs", ignoring("logprobs")),
    "echo_ignored": ("echo", ignoring("echo")),
    "seed_ignored": ("seed", ignoring("seed")),
    "n_ignored": ("n", ignoring("n")),
    "include_usage_ignored": ("stream-usage", ignoring("stream_options")),
    "schema_ignored": ("schema", ignoring("response_format")),
    "base64_ignored": ("base64", ignoring("encoding_format")),
}


@caught_by("bias-ban")
def only_raises_tokens(body, relay):
    raised = {id: bias for id, bias in body.get("logit_bias", {}).items() if bias > 0}
    return relay(body | {"logit_bias": raised})


@caught_by("bias-filters")
def top_p_cancels_the_bias(body, relay):
    return relay(without(body, "logit_bias") if "top_p" in body else body)


@caught_by("stream")
def stream_loses_its_first_piece(body, relay):
    answer = relay(body)
    answer.chunks = answer.chunks[answer.is_stream :]
    return answer


@caught_by("stream-end")
def stream_has_no_done(body, relay):
    answer = relay(body)
    answer.is_done = False
    return answer


@caught_by("characters")
def stream_repeats_wide_characters(body, relay):
    def repeat(choice):
        # Character by character, since how many a chunk holds depends on the load.
        if body.get("stream") and "text" in choice:
            choice["text"] = "".join(c if c.isascii() else c * 2 for c in choice["text"])

    return changing_choices(relay(body), repeat)


@caught_by("stop")
def stop_leaks_into_a_stream(body, relay):
    return relay(body | {"include_stop_str_in_output": body.get("stream", False)})


@caught_by("stop-unmatched")
def held_text_is_never_sent(body, relay):
    return relay(body | {"stop": [stop[:3] for stop in body.get("stop", ())]})


@caught_by("logprobs")
def logprobs_in_the_chat_shape(body, relay):
    def reshape(choice):
        if legacy := choice["logprobs"]:
            pairs = zip(legacy["tokens"], legacy["token_logprobs"], strict=True)
            choice["logprobs"] = {"content": [{"token": t, "logprob": p} for t, p in pairs]}

    return changing_choices(relay(body), reshape)


@caught_by("logprob-bytes")
def bytes_of_replacement_characters(body, relay):
    def replace(choice):
        for entry in (choice["logprobs"] or {}).get("content", ()):
            entry["bytes"] = list(bytes(entry["bytes"]).decode(errors="replace").encode())

    return changing_choices(relay(body), replace)


@caught_by("greedy")
def temperature_zero_samples(body, relay):
    return relay(body | {"temperature": body["temperature"] or 2})


@caught_by("seed")
def seed_zero_is_random(body, relay):
    return relay(body if body.get("seed") else without(body, "seed"))


def shift_logprobs(choice):
    if choice["logprobs"]:
        choice["logprobs"]["token_logprobs"][0] += 0.01


@caught_by("cache")
def cache_moves_logprobs(body, relay):
    answer = relay(body)
    is_warm = answer.chunks[0]["sayso"]["context"]["processed"] == 1
    return changing_choices(answer, shift_logprobs) if is_warm else answer


_running = []


@caught_by("load")
def load_moves_logprobs(body, relay):
    _running.append(body)
    time.sleep(0.1)  # lets requests that were sent together overlap
    has_company = len(_running) > 1
    answer = relay(body)
    _running.remove(body)
    return changing_choices(answer, shift_logprobs) if has_company else answer


_seeds = itertools.count()


@caught_by("n")
def choices_are_copies(body, relay):
    answer = relay(without(body, "n") | {"seed": next(_seeds)})
    [choice] = answer.choices
    answer.chunks[0]["choices"] = [choice | {"index": i} for i in range(body.get("n", 1))]
    return answer


@caught_by("usage")
def usage_leaves_out_cached_tokens(body, relay):
    answer = relay(body)
    usage = answer.chunks[0]["usage"]
    for key in ("prompt_tokens", "total_tokens"):
        usage[key] -= usage["prompt_tokens_details"]["cached_tokens"]
    return answer


@caught_by("finish-reason")
def always_says_stop(body, relay):
    def relabel(choice):
        choice["finish_reason"] = choice["finish_reason"] and "stop"

    return changing_choices(relay(body), relabel)


@caught_by("control-tokens")
def control_tokens_are_parsed(body, relay):
    """As far as a client can see: each spelling counts as one token."""
    body = copy.deepcopy(body)
    for message in body.get("messages", ()):
        message["content"] = message["content"].replace("<|im_end|>", "7")
    return relay(body)


@caught_by("token-limit")
def max_completion_tokens_ignored(body, relay):
    return relay({"max_tokens": 30, "min_tokens": 1} | without(body, "max_completion_tokens"))


@caught_by("tool-choice")
def tool_choice_ignored(body, relay):
    answer = relay(without(body, "tools", "tool_choice", "parallel_tool_calls"))
    return changing_choices(answer, lambda choice: choice.update(finish_reason="stop"))


@caught_by("tool-stream")
def tool_deltas_have_no_index(body, relay):
    def strip(choice):
        for call in choice.get("delta", {}).get("tool_calls", ()):
            del call["index"]

    return changing_choices(relay(body), strip)


@caught_by("tool-cutoff")
def cut_call_says_tool_calls(body, relay):
    def relabel(choice):
        if "tools" in body:
            choice["finish_reason"] = "tool_calls"

    return changing_choices(relay(body), relabel)


@caught_by("bad-schema")
def bad_schema_fails_open(body, relay):
    answer = relay(body)
    return answer if answer.status == 200 else relay(without(body, "response_format"))


@caught_by("bad-request")
def bad_request_hangs(body, relay):
    answer = relay(body)
    return answer if answer.status == 200 else None


@caught_by("overflow")
def trims_in_silence(body, relay):
    answer = relay(body | {"truncate_prompt_tokens": 32})
    del answer.chunks[0]["sayso"]
    return answer


def garbage(body, relay):
    """Sound for discovery's one-token requests, and otherwise malformed in some seeded way."""
    if body.get("max_tokens") == 1 and len(body) <= 4:
        return relay(body)
    shapes = [[], {"choices": 3}, {"choices": [{"text": 1}]}, {"choices": [{"logprobs": [1]}]}]
    return Answer([random.Random(json.dumps(sorted(body))).choice(shapes)])
