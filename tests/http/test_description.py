"""Each field has one description, to which the API page and the docs are held."""

import html
import re

import httpx2
import pytest

from sayso.server.app import dialect_routes
from sayso.server.examples import EXAMPLES
from sayso.server.openapi import describe, referred_to
from tests.support import fields_page
from tests.support.serving import serving

DOCS = fields_page.PAGE.parent
PATHS_OF_PAGE = {
    "openai.md": fields_page.ROUTES.values(),
    "anthropic.md": ["/v1/messages"],
    "ollama.md": ["/api/chat", "/api/generate"],
    "retrieval.md": ["/v1/embeddings", "/v1/rerank"],
}
NEED_ANOTHER_MODEL = {"/infill", "/api/pull", "/lora-adapters"}


@pytest.fixture(scope="module")
def description():
    return describe(dialect_routes())


def schemas_of(description, page):
    bodies = [fields_page.body_of(description, path) for path in PATHS_OF_PAGE[page]]
    return [*bodies, *referred_to(bodies, description["components"]["schemas"]).values()]


def names_in(text):
    return {name for code in re.findall("`([^`]+)`", text) for name in code.split(".")}


def test_every_field_has_a_description(description):
    undescribed = {
        (schema["title"], name)
        for schema in description["components"]["schemas"].values()
        for name, field in schema["properties"].items()
        if not field.get("description", "").partition("Also spelled")[0]
    }

    assert not undescribed, "Put a docstring under each."


def test_the_page_of_fields_has_the_present_descriptions(description):
    assert fields_page.PAGE.read_text("utf-8") == fields_page.text(description), "Run make docs."


@pytest.mark.parametrize("page", PATHS_OF_PAGE)
def test_a_table_of_fields_names_only_real_ones(description, page):
    known = set()
    for schema in schemas_of(description, page):
        known.update(schema["properties"], schema["x-inert"], schema["x-unsupported"])
        for field in schema["properties"].values():
            known |= names_in(field.get("description", "").partition("Also spelled")[2])
    tables = re.findall(r"^\| Field \|.*\n((?:\|.*\n)+)", (DOCS / page).read_text("utf-8"), re.M)
    listed = names_in(" ".join(row.split("|")[1] for row in "".join(tables).splitlines()))

    assert listed and listed <= known


def test_the_docs_list_what_openais_routes_refuse(description):
    schemas = schemas_of(description, "openai.md")
    refused = {name for schema in schemas for name in schema["x-unsupported"]}

    assert refused <= names_in((DOCS / "openai.md").read_text("utf-8"))


def test_every_body_has_an_example_that_works(description, quick):
    for path, operations in description["paths"].items():
        if body := operations.get("post", {}).get("requestBody"):
            assert "example" in body["content"]["application/json"], f"Add {path} to examples.py."

    bodies = {route.path: route.body for route in dialect_routes() if not route.chosen_by}
    with serving(quick) as url, httpx2.Client(base_url=url, timeout=60) as http:
        for path, example in EXAMPLES.items():
            assert bodies[path].read(example).unknown_fields() == (), path
            if path not in NEED_ANOTHER_MODEL:
                response = http.post(path, json=example)
                assert response.status_code == 200, (path, response.text)


def test_the_api_page_shows_the_descriptions_and_the_host_stays_text(description, quick):
    with serving(quick, api_keys=("s3cret",)) as url:
        page = httpx2.get(f"{url}/docs").text
        odd = httpx2.get(f"{url}/docs", headers={"host": "a'<b>$(c)"}).text
    words = html.unescape(re.sub("</?code>", "`", page))

    for path in EXAMPLES:
        for field in fields_page.body_of(description, path)["properties"].values():
            assert field["description"] in words
    assert f"curl {url}/v1/chat/completions" in words and "$SAYSO_API_KEY" in words
    assert "s3cret" not in page and "<b>$" not in odd
