"""Our llama.cpp dialect beside a real llama-server, on one file. LLAMA_SERVER names the program."""

import os
import re
import shutil
import socket
from contextlib import suppress

import httpx2
import pytest

from sayso.loading.load import LoadSettings
from tests.support import tiny
from tests.support.command import started
from tests.support.data import MONTHS, QUESTION, long_text
from tests.support.serving import events, serving_files, wait_until

PROGRAM = os.environ.get("LLAMA_SERVER") or shutil.which("llama-server")
GREEDY = {"prompt": MONTHS, "n_predict": 4, "temperature": 0, "seed": 1}

# docs/llamacpp.md states both. These describe parts of llama-server that sayso does not have:
LEFT_OUT = re.compile(
    r"/(grammar_lazy|grammar_triggers|preserved_tokens|chat_format|reasoning_\w+|generation_prompt"
    r"|speculative\.\w+|backend_sampling|model_ftype|media_marker|ui|ui_settings|webui\w*"
    r"|chat_template_caps/\w+|cors_proxy_enabled)$"
)
OUR_OWN = re.compile(
    r"(/id_slot|_ms|_per_second|/message|/model_path|/build_info|/endpoint_metrics|/bias"
    r"|/params/stream)$"
)

pytestmark = pytest.mark.skipif(not PROGRAM, reason="there is no llama-server to compare with")


@pytest.fixture(scope="module")
def both(tmp_path_factory, smollm_folder):
    folder = tmp_path_factory.mktemp("llama-server")
    file = tiny.write_trained_gguf(folder / "model.gguf", smollm_folder)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [PROGRAM, "-m", file, "-c", 512, "-np", 1, "--port", port, "--alias", "model"]
    command += ["--dry-penalty-last-n", 64]  # the default only in newer builds

    def is_ready():
        with suppress(httpx2.TransportError):
            return httpx2.get(f"http://127.0.0.1:{port}/health").status_code == 200

    def both(path, body=None):
        method = "GET" if body is None else "POST"
        urls = (url, f"http://127.0.0.1:{port}")
        return [httpx2.request(method, base + path, json=body, timeout=120) for base in urls]

    with (
        started(command, folder / "log"),
        serving_files([file], LoadSettings(context_size=512, parallel=1)) as url,
    ):
        wait_until(is_ready)
        yield both


def leaves(value, path=""):
    if isinstance(value, dict | list) and value:
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {k: v for key, item in items for k, v in leaves(item, f"{path}/{key}").items()}
    return {path: value}


def differences(ours, theirs):
    """The fields of theirs that we lack or that have another value. We may have more."""
    ours = leaves(ours)
    return {
        path: (ours.get(path, "absent"), value)
        for path, value in leaves(theirs).items()
        if ours.get(path, "absent") != pytest.approx(value, abs=0.3 if "logprob" in path else 1e-6)
    }


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/completion", GREEDY),
        ("/completion", GREEDY | {"stop": ["June"], "return_tokens": True}),
        ("/completion", GREEDY | {"n_predict": 1, "n_probs": 1}),
        ("/completion", GREEDY | {"stream": True}),
        ("/completion", GREEDY | {"logit_bias": [[" May", False]], "n_predict": 1}),
        ("/completion", GREEDY | {"grammar": 'root ::= " June" [a-z, ]{99}', "n_predict": 1}),
        ("/completion", {"prompt": long_text(12)}),
        ("/tokenize", {"content": "Hi 🦩<|im_end|>", "with_pieces": True}),
        ("/detokenize", {"tokens": [100, 2000, 2]}),
        ("/apply-template", {"messages": QUESTION}),
        ("/props", None),
        ("/health", None),
    ],
    ids=lambda value: str(value)[-45:],
)
def test_a_reply_has_llama_servers_fields_and_values(both, path, body):
    ours, theirs = both(path, body)
    read = events if body and body.get("stream") else httpx2.Response.json

    assert ours.status_code == theirs.status_code
    found = differences(read(ours), read(theirs))
    assert {
        field: pair
        for field, pair in found.items()
        if not (LEFT_OUT if pair[0] == "absent" else OUR_OWN).search(field)
    } == {}
