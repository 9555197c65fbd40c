import json
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx2
import numpy as np
import pytest
from openai import OpenAI

import sayso
from sayso.loading.catalog import open_catalog
from sayso.loading.load import LoadSettings
from tests.models import families
from tests.models.conversations import ENCODER, SENTENCES
from tests.support.serving import serving, text

REFERENCES = list(families.references()["embeddings"].values())
EXPECTED = np.array([np.frombuffer(b64decode(e["float16"]), "<f2") for e in REFERENCES], float)
SHORT = SENTENCES[:2]


def cosines(rows, others):
    lengths = np.linalg.norm(rows, axis=1) * np.linalg.norm(others, axis=1)
    return np.sum(np.multiply(rows, others), axis=1) / lengths


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    decoder = families.write_folder(tmp_path_factory.mktemp("pair") / "decoder", "qwen3")
    with closing(open_catalog([str(decoder), ENCODER], (), LoadSettings(threads=1))) as catalog:
        yield catalog.pool.in_memory()


@pytest.fixture(scope="module")
def both(pair):
    with serving(*pair) as url, httpx2.Client(base_url=f"{url}/v1/", timeout=120) as http:
        yield http


def embed(http, input, **fields):
    response = http.post("embeddings", json={"input": input, **fields})
    assert response.status_code == 200, response.text
    return [item["embedding"] for item in response.json()["data"]]


def test_minilm_matches_transformers(both):
    reply = both.post("embeddings", json={"model": ENCODER, "input": SENTENCES}).json()
    rows = [item["embedding"] for item in reply["data"]]

    assert cosines(rows, EXPECTED).min() > 0.999
    assert np.linalg.norm(rows, axis=1) == pytest.approx(1, abs=1e-6)
    assert [item["index"] for item in reply["data"]] == [0, 1, 2]
    assert reply["usage"]["prompt_tokens"] == sum(entry["tokens"] for entry in REFERENCES)


def test_minilm_unquantized_is_closer_still():
    with sayso.load(ENCODER, quantize="none", threads=1) as model:
        assert cosines(model.embed(SHORT), EXPECTED[:2]).min() > 0.99999


def test_base64_holds_the_same_floats(both):
    floats = embed(both, SHORT)
    packed = embed(both, SHORT, encoding_format="base64")
    with OpenAI(base_url=str(both.base_url), api_key="none") as client:
        through_sdk = client.embeddings.create(model=ENCODER, input=SHORT).data

    assert [np.frombuffer(b64decode(row), "<f4").tolist() for row in packed] == floats
    assert [item.embedding for item in through_sdk] == floats


@pytest.mark.parametrize("model", ["decoder", ENCODER])
def test_a_text_has_one_vector_alone_in_a_batch_and_as_token_ids(both, pair, model):
    texts = [f"Day {day}: " + "the fox ran. " * (day % 5) for day in range(40)]
    batch = embed(both, texts, model=model)
    vocabulary = next(loaded.vocabulary for loaded in pair if loaded.name == model)

    for index in (0, 19, 39):
        assert embed(both, texts[index], model=model) == [batch[index]]
        assert embed(both, vocabulary.encode(texts[index]), model=model) == [batch[index]]


def test_dimensions_keeps_the_first_numbers_at_unit_length(both):
    start = np.array(embed(both, SHORT))[:, :50]

    assert embed(both, SHORT, dimensions=50) == pytest.approx(
        start / np.linalg.norm(start, axis=1, keepdims=True), abs=1e-6
    )


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"dimensions": 385}, "dimensions"),
        ({"dimensions": 0}, "dimensions"),
        ({"encoding_format": "int8"}, "encoding_format"),
        ({"input": []}, "input"),
        ({"input": ["a", ""]}, "input"),
        ({"input": " ", "add_special_tokens": False}, "input"),
        ({"input": [10**6]}, "input"),
        ({"input": "word " * 511}, "input"),
    ],
)
def test_a_bad_request_names_its_field(both, fields, param):
    response = both.post("embeddings", json={"input": "A fox."} | fields)

    assert (response.status_code, response.json()["error"]["param"]) == (400, param)


@pytest.mark.parametrize("pooling", ["mean_tokens", "cls_token", "lasttoken"])
def test_a_decoder_is_pooled_as_its_files_say(tmp_path, pooling):
    folder = families.write_folder(tmp_path, "qwen3")
    modules = [{"type": "sentence_transformers.models.Pooling", "path": "1_Pooling"}]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps({f"pooling_mode_{pooling}": True}))
    number = {"mean_tokens": 1, "cls_token": 2, "lasttoken": 3}[pooling]
    file = families.write_gguf(tmp_path / "model.gguf", "qwen3", {"pooling_type": number})
    expected = families.references()["pooled"][pooling]

    for path in (folder, file):
        with sayso.load(path, **families.LOADING) as model:
            [row] = model.embed(families.TOKENS, dimensions=len(expected))
        assert row == pytest.approx(expected, abs=1e-3)


def test_each_route_finds_its_model(both):
    def post(route, **fields):
        return both.post(route, json=fields)

    assert [model["id"] for model in both.get("models").json()["data"]] == ["decoder", ENCODER]
    assert post("embeddings", input="a").json()["model"] == ENCODER
    assert post("completions", prompt="a", max_tokens=1).json()["model"] == "decoder"
    assert post("embeddings", input="a", model="other").status_code == 404
    refusal = post("completions", prompt="a", model=ENCODER)
    assert refusal.status_code == 400 and "embed" in refusal.json()["error"]["message"]


def test_two_busy_models_give_the_answers_that_they_give_alone(both):
    def ask(number):
        if number % 2:
            return embed(both, f"Text number {number}.")
        body = {"prompt": f"{number}", "seed": 1, "max_tokens": 24}
        return text(both.post("completions", json=body).json())

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(ask, range(16))) == list(map(ask, range(16)))
