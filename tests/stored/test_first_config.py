"""What users have stored opens in every later release."""

import shutil
from pathlib import Path

from sayso.loading.settings import LoadSettings
from tests.support.launching import launched


def test_the_first_form_of_a_config_file(tmp_path):
    (tmp_path / "models").mkdir()
    seen = launched("--config", shutil.copy(Path(__file__).with_name("config-1.toml"), tmp_path))

    assert seen.models == [str(tmp_path / "models"), "owner/name:Q8_0"]
    assert seen.aliases == [["chat", "default"], ["embed"]]
    assert (seen.host, seen.port, seen.server.api_keys) == ("127.0.0.1", 8080, ("one", "two"))
    assert seen.server.allowed_origins == ("https://app.example",)
    assert (seen.server.max_requests, seen.server.has_playground) == (32, False)
    assert seen.loading == LoadSettings(
        context_size=4096,
        threads=2,
        parallel=4,
        memory=16 * 10**9,
        kv_memory=512 << 20,
        quantize="none",
        speculation=False,
        smartcontext=True,
        pooling="last",
        chat_template=tmp_path / "chat.jinja",
        chat_template_kwargs={"enable_thinking": False},
        reasoning="off",
        reasoning_budget=256,
        sampling_defaults="model",
        request_defaults={"temperature": 0.6, "max_tokens": 512, "stop": ["User:", "###"]},
    )
