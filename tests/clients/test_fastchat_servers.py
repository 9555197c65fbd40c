"""FastChat's own controller and API server, with sayso as their worker."""

import socket
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx2
import pytest
from openai import OpenAI

PYTHON = Path(__file__).parents[2] / ".venv-fastchat/bin/python"
CHINESE = "龘鱻麤，龘鱻麤，龘鱻麤，"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for(condition):
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        with suppress(httpx2.HTTPError, ValueError):
            if condition():
                return
        time.sleep(0.2)
    pytest.fail("FastChat did not get ready")


@pytest.fixture(scope="module")
def fastchat(serve, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fastchat")
    with ExitStack() as stack:

        def start(module, *arguments):
            port = free_port()
            command = [PYTHON, "-m", f"fastchat.serve.{module}", "--host", "127.0.0.1"]
            process = subprocess.Popen([*command, "--port", str(port), *arguments], cwd=folder)
            stack.callback(process.wait)
            stack.callback(process.kill)
            return f"http://127.0.0.1:{port}"

        controller = start("controller")
        api = start("openai_api_server", "--controller-address", controller)
        serve("--controller-address", controller, "--alias", "smol")
        wait_for(lambda: httpx2.post(f"{controller}/list_models").json()["models"] == ["smol"])
        wait_for(lambda: httpx2.get(f"{api}/docs"))
        yield stack.enter_context(OpenAI(base_url=f"{api}/v1", api_key="none", max_retries=0))


def test_a_chat_through_fastchat_is_the_models_own(fastchat, client):
    fields = {"messages": [{"role": "user", "content": "Name the capital of France."}]}
    fields |= {"model": "smol", "temperature": 0, "max_tokens": 16}
    theirs, ours = (each.chat.completions.create(**fields) for each in (fastchat, client))

    assert theirs.choices[0].message.content == ours.choices[0].message.content
    assert theirs.usage.prompt_tokens == ours.usage.prompt_tokens


@pytest.mark.parametrize("limit", [19, 20, 21])
def test_a_stream_of_chinese_repeats_nothing(fastchat, post, limit):
    fields = {"model": "smol", "prompt": CHINESE, "temperature": 0, "max_tokens": limit}
    chunks = fastchat.completions.create(**fields, stream=True)
    streamed = "".join(chunk.choices[0].text for chunk in chunks)

    assert streamed == post("/v1/completions", **fields)["choices"][0]["text"].rstrip("\ufffd")
    assert streamed.startswith("龘") and "\ufffd" not in streamed  # a character of three tokens


def test_embeddings_and_token_checks_pass_through(fastchat):
    [item] = fastchat.embeddings.create(model="smol", input="a").data
    body = {"prompts": [{"model": "smol", "prompt": "a b", "max_tokens": 2047}]}
    checked = httpx2.post(str(fastchat.base_url.join("/api/v1/token_check")), json=body).json()

    assert len(item.embedding) == 576
    assert checked["prompts"] == [{"fits": False, "tokenCount": 2, "contextLength": 2048}]
