"""sayso run and sayso inspect."""

import json
import os
import pty
import select
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from sayso.cli import app
from sayso.cli.terminal import inert
from sayso.models.graph import Graph
from tests.models import families
from tests.support.command import SAYSO
from tests.support.data import QUESTION

ASKED = QUESTION[0]["content"]
HERMES_TEMPLATE = """{{ tools | tojson if tools }}
{% for message in messages %}
<|im_start|>{{ message.role }}
{{ message.content }}{% for call in message.tool_calls %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{{ "<|im_start|>assistant\\n" if add_generation_prompt }}"""


def sayso(*arguments, input=None):
    return CliRunner().invoke(app, list(map(str, arguments)), input=input)


@pytest.mark.parametrize(
    ("arguments", "piped"), [([ASKED], ""), ([], f"\ufeff{ASKED}\r\n".encode())]
)
def test_with_a_prompt_or_piped_input_it_prints_the_reply_alone(model, arguments, piped):
    done = sayso("run", *arguments, "--temperature", 0, input=piped)

    assert (done.stdout, done.stderr) == (model.chat(QUESTION, temperature=0).text + "\n", "")


@pytest.mark.parametrize(
    ("piped", "words"), [(b"", "nothing to answer"), (b"\xff", "UTF-8"), (b"a b " * 600, "1024")]
)
def test_input_that_cannot_be_answered_is_explained(tiny_folder, piped, words):
    assert words in str(sayso("run", tiny_folder, input=piped).exception)


def test_a_chat_in_a_terminal_remembers_and_can_be_interrupted(smollm_folder):
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)

    def until(words):
        seen = ""
        while words not in seen:
            assert select.select([ours], [], [], 60)[0], seen
            seen += os.read(ours, 4096).decode(errors="replace")
        return seen

    def ask(line, words=">>> "):
        os.write(ours, f"{line}\n".encode())
        return until(words)

    with subprocess.Popen([*SAYSO, "run", "--temperature", "0"], **streams) as chat:
        try:
            until(">>> ")
            assert "Paris" in ask(ASKED)
            ask("Write a very long story about a lighthouse.", words=" the ")
            chat.send_signal(2)
            until(">>> ")
            assert " 0 reused" not in (again := ask("Say yes.")) and "reused" in again
            os.write(ours, b"\x04")
            assert chat.wait(30) == 0
        finally:
            chat.kill()


def test_run_shows_a_slow_load_in_a_terminal(tiny_folder):
    ours, theirs = pty.openpty()
    script = "from sayso import cli, loading; loading.load._PROGRESS_SECONDS = 0; cli.main()"
    command = [sys.executable, "-c", script, "run", tiny_folder, "a", "-n", "1"]
    subprocess.run(command, stdin=theirs, stdout=subprocess.PIPE, stderr=theirs, check=True)

    assert select.select([ours], [], [], 0)[0] and b"Loading tiny: " in os.read(ours, 4096)


def test_run_follows_the_models_advice_and_inspect_shows_it(tmp_path):
    folder = families.write_folder(tmp_path / "advised", "llama")
    (folder / "generation_config.json").write_text('{"temperature": 5, "top_k": 1}')

    def reply(*flags):
        return sayso("run", folder, "a", "-n", 16, "--seed", 1, *flags, input=b"").stdout

    assert reply() == reply("--temp", 0) != reply("--temp", 5, "--sampling-defaults", "standard")
    assert "recommends temperature 5.0, top_k 1" in sayso("inspect", folder).stdout


def test_a_models_text_cannot_steer_the_terminal():
    assert inert("a\x1b[2J\x9b\n👩‍🚀", "\n") == "a\\x1b[2J\\x9b\n👩‍🚀"


def test_inspect_reads_no_matrix(smollm_folder, monkeypatch):
    monkeypatch.setattr(Graph, "read_matrices", lambda _: pytest.fail("read"))
    facts = json.loads(sayso("inspect", smollm_folder, "--json", "-c", 1000).stdout)
    printed = sayso("inspect", smollm_folder).stdout

    assert (facts["architecture"], facts["parameters"]) == ("llama", 134_515_008)
    assert (facts["runtime"], facts["weight_types"]) == ("native", "BF16")
    assert (facts["trained_context"], facts["context_size"]) == (8192, 1000)
    assert facts["kv_bytes"] == 30 * 2 * 3 * (64 * 2 + 4) * 1024  # whole pages, with their scales
    assert "<|im_start|>" in facts["chat_template"]
    assert "143 MB of weights" in printed and "quantized to Q8_0 at load" in printed


def test_inspect_says_whose_format_tool_calls_have(smollm_folder, tmp_path):
    (template := tmp_path / "hermes.jinja").write_text(HERMES_TEMPLATE)
    own = sayso("inspect", smollm_folder, "--chat-template", template, "--json")

    assert "Tool calls    sayso's generic format" in sayso("inspect", smollm_folder).stdout
    assert json.loads(own.stdout)["chat_format"]["is_generic"] is False


@pytest.mark.parametrize("variables", ["{enable_thinking: false}", "[]"])
def test_template_variables_must_be_a_json_object(variables):
    done = sayso("run", ASKED, "--chat-template-kwargs", variables)

    assert "--chat-template-kwargs" in str(done.exception) and "JSON" in str(done.exception)


def test_inspect_says_why_no_runtime_would_run_a_model(tiny_folder, tmp_path):
    for file in tiny_folder.iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes().replace(b'"llama"', b'"mamba"'))

    assert "none: The architecture 'mamba' is not" in sayso("inspect", tmp_path).stdout
