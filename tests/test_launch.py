"""Other servers' launch lines and variables."""

import shlex
import shutil
import subprocess
import sys
from collections import Counter
from importlib.metadata import version
from pathlib import Path

import pytest
from typer import BadParameter
from typer.testing import CliRunner

from sayso.cli import app
from sayso.cli.peer_flags import FLAGS, OPTIONAL_VALUES, Accepted, Default, Refused, Same
from sayso.errors import SaysoError
from tests.support.launching import launched

DEPLOY = Path(__file__).parents[1] / "deploy"


def line(text, **environment):
    return launched(*shlex.split(text), **environment)


def with_values(flag, name):
    return [name, *("7" for shape in flag.values if shape not in OPTIONAL_VALUES)]


def test_llama_servers_line(caplog):
    seen = line(
        "-hf o/r:Q4_0 -hff a/b.gguf -fa on -b 64 --no-mmap -ctk q8_0 --jinja -c 0 -a x,y --no-ui "
        "--temp 0.6 --top_k=20 -n 9 -r 'A:\\n' -r B -l 5+1.5 -l 6-inf --pooling cls --no-slots"
    )

    assert (seen.models, seen.aliases) == (["o/r:a/b.gguf"], [["x", "y"]])
    assert (seen.loading.context_size, seen.loading.pooling) == (0, "first")
    assert not seen.server.has_playground and not seen.server.has_slots
    assert seen.loading.request_defaults == {
        "temperature": 0.6,
        "top_k": 20,
        "max_tokens": 9,
        "stop": ["A:\n", "B"],
        "logit_bias": {5: 1.5, 6: -100},
    }
    [said] = caplog.messages
    assert "-fa, -b, --no-mmap (" in said and "-ctk (" in said and "--jinja" not in said


@pytest.mark.parametrize(
    "text",
    [
        "m.gguf 5001 --contextsize 99 --usecublas normal 0 mmq --flashattention --multiuser 4",
        "-fa m.gguf --port 5001 -c99",
        "--model-path m.gguf -p 5001 --ip 127.0.0.1 --ctx-size=99 --limit-worker-concurrency 5",
    ],
)
def test_the_same_server_in_each_ones_words(text):
    seen = line(text)

    assert (seen.models, seen.port, seen.loading.context_size) == (["m.gguf"], 5001, 99)


def test_a_projector_is_named_or_left_out():
    named = line("-mm /p.gguf --image-max-tokens 70").loading

    assert (named.mmproj, named.image_max_tokens) == (Path("/p.gguf"), 70)
    assert line("", LLAMA_ARG_MMPROJ="/p.gguf").loading.mmproj == Path("/p.gguf")
    assert line("--no-mmproj").loading.mmproj is line("--no-mmproj-auto").loading.mmproj is False


def test_a_value_is_never_read_as_a_flag():
    assert line("--api-key --lora --alias -fa").server.api_keys == ("--lora",)


def test_no_name_has_two_rows_and_each_applied_one_leads_somewhere():
    names = Counter(name for flag in FLAGS for name in (*flag.names, *flag.variables))
    assert [name for name, count in names.items() if count > 1] == []
    for flag in FLAGS:
        if isinstance(flag.effect, Same | Default) and flag.effect != Same("--help"):
            try:
                launched(*with_values(flag, flag.names[-1]))
            except (SaysoError, BadParameter) as error:  # 7 does not suit them all
                assert "not supported" not in str(error) and "not a field" not in str(error)


def test_each_accepted_flag_is_named_and_changes_nothing(caplog):
    accepted = [flag for flag in FLAGS if isinstance(flag.effect, Accepted)]
    words = [word for flag in accepted for name in flag.names for word in with_values(flag, name)]

    assert launched(*words) == launched()
    [said] = caplog.messages
    named = set(said.replace(",", " ").split())
    assert all(named.issuperset(flag.names) for flag in accepted if flag.effect.reason)


def test_each_refused_flag_and_variable_is_named():
    for flag in FLAGS:
        if isinstance(flag.effect, Refused):
            with pytest.raises(SaysoError, match=f"^{flag.names[-1]} is not supported: "):
                launched(*with_values(flag, flag.names[-1]))
            for variable in flag.variables:
                with pytest.raises(SaysoError, match=f"^{variable} is not supported: "):
                    launched(**{variable: "7" if flag.values else "1"})
    assert line("--reasoning-format deepseek --rope-scale 1") == launched()


def test_llama_servers_variables_hold(caplog):
    seen = launched(
        LLAMA_API_KEY="a,b",
        LLAMA_ARG_MODEL="m.gguf",
        LLAMA_ARG_UI="false",
        LLAMA_ARG_NO_ENDPOINT_SLOTS="1",
        LLAMA_ARG_CONTEXT_SHIFT="0",
        LLAMA_ARG_TOP_K="3",
        LLAMA_ARG_CTX_SZIE="3",
    )

    assert (seen.server.api_keys, seen.models) == (("a", "b"), ["m.gguf"])
    assert not seen.server.has_playground and not seen.server.has_slots
    assert seen.loading.request_defaults == {"top_k": 3}
    assert "LLAMA_ARG_CTX_SZIE" in caplog.text


def test_a_flag_goes_before_our_variable_and_that_before_theirs():
    theirs = {"LLAMA_ARG_PORT": "1", "LLAMA_ARG_MODEL": "a.gguf", "LLAMA_ARG_N_PREDICT": "5"}
    ours = theirs | {"SAYSO_PORT": "2", "SAYSO_MODEL": "b.gguf"}
    seen = launched(**theirs), launched(**ours), line("c.gguf --port 3 -n -1", **ours)

    assert [(s.port, *s.models) for s in seen] == [(1, "a.gguf"), (2, "b.gguf"), (3, "c.gguf")]
    assert [s.loading.request_defaults for s in seen[1:]] == [{"max_tokens": 5}, {}]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("--temp hot", "--temp: temperature"),
        ("--top-p 2", "--top-p: top_p"),
        ("-j {", "-j: json_schema"),
        ("--grammar-file nowhere", "cannot read nowhere"),
        ("-l 5", "must look like 15043"),
        ("-b", "-b needs a value"),
        ("-ctx 8192", "-ctx is not a flag"),
        ("-alias mine", "-alias is not a flag. Did you mean --alias"),
        ("--mlock=0", "takes no value"),
        ("--chat-template llama3", "only chatml"),
        ("a.gguf -m b.gguf", "the model once"),
        ("a.gguf 99999", "neither a model nor a port"),
    ],
)
def test_a_bad_value_is_refused_at_the_start(text, words):
    with pytest.raises(SaysoError, match=words):
        line(text)


def test_a_key_file_has_comments(tmp_path):
    (keys := tmp_path / "keys").write_text("# staff\none\n  # two\nthree#3\n")
    assert launched("--api-key-file", keys).server.api_keys == ("one", "three#3")

    keys.write_text("# nobody\n")
    with pytest.raises(SaysoError, match="has no keys"):
        launched("--api-key-file", keys)


@pytest.mark.parametrize("command", ["serve", "run", "batch", "inspect", "cluster"])
def test_help_fits_two_screens(command):
    lines = CliRunner().invoke(app, [command, "--help"]).stdout.splitlines()

    assert "Model:" in lines and len(lines) <= 48 and max(map(len, lines)) <= 80


def test_the_version_and_the_list_of_peers_flags():
    for arguments in (["--version"], ["serve", "--version"]):
        assert CliRunner().invoke(app, arguments).stdout == f"sayso {version('sayso')}\n"
    listed = CliRunner().invoke(app, ["serve", "--help-peers"]).stdout.replace(",", " ").split()
    assert {name for flag in FLAGS for name in flag.names} <= set(listed)


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_the_systemd_unit_is_sound(tmp_path):
    unit = (DEPLOY / "sayso.service").read_text().replace("/opt/sayso/bin/sayso", sys.executable)
    (path := tmp_path / "sayso.service").write_text(unit)
    done = subprocess.run(["systemd-analyze", "verify", path], capture_output=True, text=True)

    assert done.returncode == 0 and "sayso.service" not in done.stderr, done.stderr
    assert launched("--config", DEPLOY / "sayso.toml").loading.sampling_defaults == "model"
