import json
import os
import re
import signal
import socket
import subprocess
import sys

import httpx2
import pytest
from openai import OpenAI

from tests.support.command import SAYSO, listening
from tests.support.serving import ok

LONG = {"prompt": "a", "max_tokens": 1000, "n": 8, "ignore_eos": True, "stream": True}


def failure(*arguments, **environment):
    command = [*SAYSO, *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | environment, timeout=120
    )
    assert done.returncode == 1
    [sentence] = done.stderr.splitlines()
    return sentence


def test_serve_says_what_it_does_streams_a_chat_and_stops_on_ctrl_c(smollm_folder):
    command = [*SAYSO, "serve", "--port", "0", "-c", "512", "-t", "2"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            said = ""
            while not (url := re.search(r"http://127\.0\.0\.1:\d+/v1", said)):
                line = server.stderr.readline()
                assert line, said
                said += line
            question = [{"role": "user", "content": "What is the capital of France?"}]
            with OpenAI(base_url=url[0], api_key="none") as client:
                chunks = client.chat.completions.create(
                    model="m", messages=question, temperature=0, stream=True
                )
                answer = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
        finally:
            server.send_signal(signal.SIGINT)
        log = server.stderr.read()

    assert re.search(
        r"quantized to Q8_0 at load.*; \w+ kernels on 2 threads; context size 512", said
    )
    assert "Paris" in answer
    assert "ended by end token" in log and "Traceback" not in log


@pytest.mark.parametrize(
    ("number", "ending"), [(signal.SIGTERM, "[DONE]"), (signal.SIGINT, "has been closed")]
)
def test_sigterm_lets_a_request_finish_and_ctrl_c_does_not(tiny_folder, tmp_path, number, ending):
    with listening([*SAYSO, "serve", tiny_folder, "--port", 0], tmp_path / "log") as server:
        with httpx2.stream("POST", f"{server.url}/v1/completions", json=LONG) as response:
            server.process.send_signal(number)
            last = [line for line in response.iter_lines() if line][-1]

        assert ending in last
        assert server.process.wait(30) == 0


def test_llama_servers_flags_the_environment_and_the_json_log(tiny_folder, tmp_path):
    keys, log = tmp_path / "keys", tmp_path / "log"
    keys.write_bytes("\ufeffone \r\n\r\ntwo\r\n".encode())
    flags = ["-m", tiny_folder, "-c", 256, "-t", 1, "-np", 3, "-ngl", 99, "--alias", "a", "--jinja"]
    variables = {"SAYSO_PORT": "0", "SAYSO_LOG_FORMAT": "json", "SAYSO_API_KEY_FILE": str(keys)}
    with (
        listening([*SAYSO, "serve", *flags], log, **variables) as server,
        httpx2.Client(base_url=server.url, headers={"x-api-key": "one"}) as http,
    ):
        properties = ok(http.get("/props"))
        reply = http.post("/completion", json={"prompt": "a secret", "n_predict": 2})
        assert http.get("/props", headers={"x-api-key": ""}).status_code == 401

    assert [properties[key] for key in ("n_ctx", "total_slots", "model_alias")] == [256, 3, "a"]
    entries = [json.loads(line) for line in log.read_text().splitlines()]
    [entry] = [e for e in entries if e.get("request_id") == reply.headers["x-request-id"]]
    assert entry["context"] == reply.json()["sayso"]["context"]
    assert "Running on the CPU" in log.read_text() and "secret" not in log.read_text()


def test_a_busy_port_is_one_sentence():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "is in use" in failure("serve", "--port", taken.getsockname()[1])


@pytest.mark.parametrize("model", ["nowhere.gguf", "models/nowhere.gguf"])
def test_a_missing_model_is_one_sentence(model):
    assert f"no file or folder {model}" in failure("serve", model, "--port", 0)


def test_an_unknown_instruction_set_is_one_sentence():
    assert "this machine runs" in failure("serve", "--port", 0, SAYSO_ISA="mmx")


def test_no_network_is_one_sentence(tmp_path):
    with socket.socket() as unreachable:
        unreachable.bind(("127.0.0.1", 0))
        hub = f"http://127.0.0.1:{unreachable.getsockname()[1]}"
        sentence = failure("serve", "--port", 0, HF_ENDPOINT=hub, HF_HUB_CACHE=str(tmp_path))

    assert "Cannot download HuggingFaceTB/SmolLM2-135M-Instruct" in sentence


def test_a_downloaded_model_needs_no_network(smollm_folder):
    script = "import sayso; print(sayso.load().context_size)"
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}

    assert (
        subprocess.check_output([sys.executable, "-c", script], env=offline, text=True) == "8192\n"
    )
