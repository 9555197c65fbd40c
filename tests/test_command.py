import os
import re
import signal
import socket
import subprocess
import sys

import pytest
from openai import OpenAI

COMMAND = [sys.executable, "-m", "sayso"]


def failure(*arguments, **environment):
    command = [*COMMAND, *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | environment, timeout=120
    )
    assert done.returncode == 1
    [sentence] = done.stderr.splitlines()
    return sentence


def test_serve_says_what_it_does_streams_a_chat_and_stops_on_ctrl_c(smollm_folder):
    command = [*COMMAND, "serve", "--port", "0", "-c", "512", "-t", "2"]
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
