"""--config FILE"""

import pytest

from sayso.errors import SaysoError
from sayso.loading.catalog import CatalogSettings
from tests.support.launching import launched


@pytest.fixture
def config(tmp_path):
    def write(text):
        (path := tmp_path / "sayso.toml").write_bytes(text.encode())
        return path

    return write


def test_a_file_says_what_the_flags_do(config):
    text = (
        "\ufeffCTX_size = '64'\r\nno-webui = true\r\nspeculation = false\r\nreasoning = false\r\n"
    )
    flags = ["-c", 64, "--no-webui", "--no-speculation", "--reasoning", "off"]

    assert launched("--config", config(text)) == launched(*flags) != launched()


def test_flags_and_variables_go_before_the_file(config):
    path = config('model = "a.gguf"\nport = 1\nthreads = 1\nparallel = 1\ntop-k = 1\ntemp = 1')
    seen = launched("b.gguf", "--port", 2, "--temp", 2, SAYSO_CONFIG=str(path), SAYSO_THREADS="2")

    assert (seen.models, seen.port) == (["b.gguf"], 2)
    assert (seen.loading.threads, seen.loading.parallel) == (2, 1)
    assert seen.loading.request_defaults == {"top_k": 1, "temperature": 2}
    assert launched("--config", path, LLAMA_ARG_PORT="3").port == 3


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("contxt-size = 1", "contxt-size in .*sayso.toml is not a setting. Did you mean context-s"),
        ("", "sayso.toml is empty"),
        ("port: 1", "sayso.toml is not TOML.*line 1"),
        ('[model]\npath = "a"', r"the table \[model\]"),
        ("port = [1, 2]", "second value"),
        ("ctx-size = 1\ncontext-size = 2", "second value"),
        ("top-k = 1\ntop_k = 2", "repeats top-k"),
        ("top-k = [1, 2]", "one value"),
        ("webui = 'maybe'", "true or false"),
        ("api-key = []", "is empty"),
        ("api-key = ''", "is empty"),
        ("api-key = true", "needs a value"),
        ("port = 'eighty'", "port in .*sayso.toml"),
        ("mmproj-url = 'a.gguf'", "mmproj-url in .* is not supported"),
        ("help = true", "is not a setting"),
    ],
)
def test_a_mistake_is_named(config, text, words):
    with pytest.raises(SaysoError, match=words):
        launched("--config", config(text))


def test_models_on_demand_are_set_by_the_file_or_by_llama_servers_variables(tmp_path):
    path = tmp_path / "sayso.toml"
    path.write_text('models-dir = "m"\nsleep-idle-seconds = 60\nallow-download = ["a/*", "b/c"]')
    seen = launched("--config", path, LLAMA_ARG_MODELS_MAX="2", LLAMA_ARG_MODELS_AUTOLOAD="0")

    assert seen.models == []
    assert seen.listing == CatalogSettings(
        folder=tmp_path / "m",
        downloads=("a/*", "b/c"),
        most_loaded=2,
        idle_seconds=60,
        autoloads=False,
    )
