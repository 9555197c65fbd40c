import signal
import threading

import httpx2
import pytest
from hypothesis import settings
from openai import OpenAI

import sayso
from sayso.loading.load import DEFAULT_MODEL, LoadSettings, Prepared, load_model
from sayso.weights.locate import locate
from tests.support import tiny
from tests.support.hub import mock_hub
from tests.support.serving import serving

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# A shell's background job ignores Ctrl-C, and the commands that tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with mock_hub(tmp_path, monkeypatch) as hub:
        yield hub


@pytest.fixture(scope="session")
def smollm_folder():
    return locate(DEFAULT_MODEL).checkpoint.files[0].parent


@pytest.fixture(scope="session")
def loaded(smollm_folder):
    loaded = load_model(smollm_folder, LoadSettings(context_size=2048))
    yield loaded
    loaded.engine.close()


@pytest.fixture(scope="session")
def model(loaded):
    return sayso.Model(loaded)


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory, smollm_folder):
    return tiny.write_folder(tmp_path_factory.mktemp("models") / "tiny", smollm_folder)


@pytest.fixture(scope="session")
def quick(tiny_folder):
    """Random weights, for tests that need many tokens but no sense in them."""
    loaded = load_model(tiny_folder, LoadSettings(context_size=1024, threads=1))
    yield loaded
    loaded.engine.close()


@pytest.fixture(scope="session")
def quick_http(quick):
    with serving(quick) as url, httpx2.Client(base_url=url, timeout=120) as http:
        yield http


@pytest.fixture(scope="session")
def url(loaded):
    with serving(loaded) as url:
        yield url


@pytest.fixture(scope="session")
def client(url):
    with OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0, timeout=120) as client:
        yield client


@pytest.fixture(scope="session")
def http(url):
    with httpx2.Client(base_url=url, timeout=120) as http:
        yield http


@pytest.fixture
def may_load(monkeypatch):
    """No weights are read until it is set."""
    event, start = threading.Event(), Prepared.start
    monkeypatch.setattr(Prepared, "start", lambda *given: event.wait(60) and start(*given))
    return event
