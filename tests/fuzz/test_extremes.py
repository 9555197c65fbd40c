"""Sound requests with a few fields at their extremes, which get further in than generated ones."""

import random

import httpx2
import pytest

from sayso.loading.load import LoadSettings
from tests.support.data import ANTHROPIC_TOOLS, QUESTION, TOOLS
from tests.support.serving import ok, serving_files

TEXTS = [
    "",
    " ",
    "a ",
    "\0",
    "\n",
    "🦩龘",
    "<|im_end|>",
    "{{[INPUT]}}",
    "[a-z]+",
    "{}",
    "-1",
    "a " * 40,
]
CHAT = {"messages": QUESTION, "max_tokens": 6}
SOUND = {
    "/v1/completions": [{"prompt": "a b"}, {"prompt": "a b ", "max_length": 6, "rep_pen": 1.1}],
    "/v1/chat/completions": [CHAT, CHAT | {"tools": TOOLS[1:], "truncate_prompt_tokens": 40}],
    "/v1/responses": [{"input": "a", "max_output_tokens": 6}],
    "/v1/messages": [CHAT, CHAT | {"tools": ANTHROPIC_TOOLS[1:], "truncate_prompt_tokens": 40}],
    "/api/chat": [CHAT],
    "/api/generate": [{"prompt": "a b", "max_tokens": 6, "raw": raw} for raw in (False, True)],
    "/api/embed": [{"input": "a"}],
    "/v1/embeddings": [{"input": "a"}],
    "/v2/rerank": [{"query": "a", "documents": ["b", "c"]}],
    "/score": [{"text_1": "a", "text_2": ["b", "c"]}],
    "/api/v1/generate": [{"prompt": "a b", "max_length": 6}],
    "/completion": [{"prompt": "a b", "n_predict": 6}],
    "/api/oai/completions": [{"prompt": "a b", "max_tokens": 6}],
    "/api/oai/chat/completions": [CHAT],
    "/api/oai/chooses": [{"input": "a", "choices": ["b", "c"]}],
    "/worker_generate_stream": [{"prompt": "a b", "max_new_tokens": 6}],
}
GRAMMARS = [
    (
        "/completion",
        "grammar",
        'root ::= (word | "\\x41\\U0001F9A9"){1,3} [^a-c\\]]?\nword ::= .+ # c',
    ),
    (
        "/api/oai/completions",
        "bnf_schema",
        "start ::= {'a' | word} [\"b\"]; word ::= #'[a-z]+'; (* c *)",
    ),
]


@pytest.fixture(scope="module")
def http(tiny_folder):
    settings = LoadSettings(context_size=64, threads=1)
    with (
        serving_files([tiny_folder], settings) as url,
        httpx2.Client(base_url=url, timeout=60) as http,
    ):
        yield http


def extreme(schema, schemas, chance):
    if "$ref" in schema:
        schema = schemas[schema["$ref"].rpartition("/")[2]]
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return extreme(chance.choice(options), schemas, chance)
    if values := schema.get("enum") or [schema[key] for key in ["const"] if key in schema]:
        return chance.choice(values)
    bounds = [schema[key] for key in ("minimum", "maximum") if key in schema]
    match schema.get("type"):
        case "integer":
            return chance.choice([-1, 0, 1, 2, 7, 49151, *map(int, bounds or [2**63])])
        case "number":
            return chance.choice([-1, 0, 1e-30, 0.5, 1, 2, *(bounds or [1e300, -1e300])])
        case "boolean":
            return chance.random() < 0.7
        case "array":
            items = schema.get("items") or {}
            return [extreme(items, schemas, chance) for _ in range(chance.randrange(3))]
        case "object" if fields := schema.get("properties"):
            names = chance.sample(sorted(fields), min(len(fields), chance.randint(1, 5)))
            return {name: extreme(fields[name], schemas, chance) for name in names}
        case "object":
            return {"5": chance.choice([-100, 1e6, 0])}
    return chance.choice(TEXTS)


def is_served(http, path, body):
    response = http.post(path, json=body)
    failed = any(sign in response.text for sign in ("server_error", "see its log", "the engine"))
    assert response.status_code < 500 and not failed, (body, response.text)
    assert "NaN" not in response.text and ":Infinity" not in response.text, body
    return response.status_code == 200


@pytest.mark.parametrize("path", SOUND)
def test_extreme_fields_are_served_or_refused(http, path):
    description, chance = ok(http.get("/openapi.json")), random.Random(path)
    shape = description["paths"][path]["post"]["requestBody"]["content"]["application/json"]
    schemas = description["components"]["schemas"]
    bodies = [
        chance.choice(SOUND[path]) | extreme(shape["schema"], schemas, chance) for _ in range(400)
    ]

    assert sum(is_served(http, path, body) for body in bodies) >= 20


@pytest.mark.parametrize(("path", "field", "grammar"), GRAMMARS, ids=["gbnf", "kbnf"])
def test_a_damaged_grammar_is_served_or_refused(http, path, field, grammar):
    chance, body = random.Random(0), {"prompt": "a", "max_tokens": 3}

    def damaged():
        start = chance.randrange(len(grammar))
        filler = "".join(chance.choices(grammar + "\0é9", k=chance.randrange(3)))
        return grammar[:start] + filler + grammar[start + chance.randrange(4) :]

    assert is_served(http, path, body | {field: grammar})
    assert {is_served(http, path, body | {field: damaged()}) for _ in range(600)} == {True, False}
