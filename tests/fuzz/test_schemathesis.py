"""Requests generated from our own OpenAPI description, sound and unsound."""

import pytest
import schemathesis
from hypothesis import HealthCheck, settings
from schemathesis.checks import not_a_server_error

from sayso.api.loading import LoadSettings, load_model
from tests.support.serving import serving


@pytest.fixture(scope="module")
def description(tiny_folder):
    # A small context bounds the work that any request can ask for.
    model = load_model(tiny_folder, LoadSettings(context_size=48, threads=1))
    with serving(model) as url:
        yield schemathesis.openapi.from_url(f"{url}/openapi.json")
    assert model.engine.failure is None
    model.engine.close()


# The others are second spellings of these.
schema = schemathesis.pytest.from_fixture("description").exclude(
    path_regex=r"^/(api/latest|api/oai/v1|chat|responses|completions|embeddings)"
)


@schema.parametrize()
@settings(max_examples=25, suppress_health_check=list(HealthCheck))
def test_no_request_gets_a_server_error(case):
    case.call_and_validate(checks=[not_a_server_error], timeout=60)
