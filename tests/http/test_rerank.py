"""One server with a chat model, a trained embedder and a trained reranker."""

import math

import httpx2
import numpy as np
import pytest

import sayso
from sayso.loading.load import LoadSettings, load_model
from tests.models.conversations import ENCODER
from tests.models.retrievers import DOCUMENTS, LONG, LONG_PAIRS, QUERY, RERANKER, recorded
from tests.support.serving import ok, serving, warning_codes

ASKED = {"query": QUERY, "documents": DOCUMENTS}


@pytest.fixture(scope="module")
def models():
    loaded = [load_model(name, LoadSettings(threads=1)) for name in (RERANKER, ENCODER)]
    yield loaded
    for model in loaded:
        model.engine.close()


@pytest.fixture(scope="module")
def post(models, quick):
    with serving(*models, quick) as url, httpx2.Client(base_url=url, timeout=120) as http:
        yield lambda path, **body: http.post(path, json=body)


def scores(reply):
    ordered = sorted(reply["results"], key=lambda result: result["index"])
    return [result["relevance_score"] for result in ordered]


def test_unquantized_logits_are_those_of_transformers():
    with sayso.load(RERANKER, quantize="none", threads=1) as model:
        results = model.rerank(QUERY, DOCUMENTS, raw_scores=True).results

    assert results[0].document == DOCUMENTS[results[0].index] == DOCUMENTS[1]
    found = [result.score for result in sorted(results)]
    assert found == pytest.approx(recorded()["ms-marco"], abs=0.005)


@pytest.mark.parametrize("path", ["/v1/rerank", "/rerank", "/v2/rerank", "/v1/reranking"])
def test_documents_come_best_first_with_scores_from_0_to_1(post, path):
    reply = ok(post(path, **ASKED))
    logits = [math.log(score / (1 - score)) for score in scores(reply)]
    ordered = [result["relevance_score"] for result in reply["results"]]

    assert logits == pytest.approx(recorded()["ms-marco"], abs=0.1)
    assert ordered == sorted(ordered, reverse=True)
    assert all(each["document"] == {"text": DOCUMENTS[each["index"]]} for each in reply["results"])
    assert reply["model"] == RERANKER and not warning_codes(reply)
    assert reply["usage"]["total_tokens"] == reply["sayso"]["context"]["prompt"] > 50


def test_every_shape_gives_the_same_bits_alone_or_together(post, models):
    expected = scores(ok(post("/rerank", **ASKED)))
    as_objects = [{"text": text} for text in DOCUMENTS]
    bare = ok(post("/rerank", query=QUERY, texts=DOCUMENTS, return_text=True))

    def scored(**body):
        return [item["score"] for item in ok(post("/score", **body))["data"]]

    assert scores(ok(post("/rerank", query={"text": QUERY}, documents=as_objects))) == expected
    assert sorted((each["index"], each["score"], each["text"]) for each in bare) == [
        *zip(range(4), expected, DOCUMENTS, strict=True)
    ]
    assert scored(text_1=QUERY, text_2=DOCUMENTS) == expected
    assert scored(queries=[QUERY] * 4, documents=DOCUMENTS) == expected
    assert [scored(text_1=QUERY, text_2=text)[0] for text in DOCUMENTS] == expected


def test_top_n_keeps_the_best_and_ties_keep_their_order(post):
    documents = [DOCUMENTS[0], DOCUMENTS[1], DOCUMENTS[1]]
    reply = ok(
        post("/v1/rerank", query=QUERY, documents=documents, top_n=2, return_documents=False)
    )

    assert [(each["index"], len(each)) for each in reply["results"]] == [(1, 2), (2, 2)]


def test_a_long_pair_is_cut_as_transformers_cuts_it(post):
    queries, documents = zip(*LONG_PAIRS, strict=True)
    body = {"text_1": queries, "text_2": documents, "use_activation": False}
    reply = ok(post("/v1/score", **body, truncate_prompt_tokens=-1))

    found = [item["score"] for item in reply["data"]]
    assert found == pytest.approx(recorded()["ms-marco cut"], abs=0.15)
    assert reply["usage"]["prompt_tokens"] == 3 * 512
    assert warning_codes(reply) == ["prompt_trimmed"] and reply["sayso"]["context"]["trimmed"]


def test_coheres_route_cuts_unless_told_not_to(post):
    long = {"query": QUERY, "documents": [LONG * 2]}
    short = ok(post("/v2/rerank", query=QUERY, documents=["a b c d e"], max_tokens_per_doc=2))

    assert warning_codes(ok(post("/v2/rerank", **long))) == ["prompt_trimmed"]
    assert post("/v2/rerank", **long, truncation="disabled").status_code == 400
    assert scores(short) == scores(ok(post("/v2/rerank", query=QUERY, documents=["a b"])))
    assert short["sayso"]["context"]["trimmed"] == 3


@pytest.mark.parametrize(
    ("path", "body", "param"),
    [
        ("/rerank", {"documents": []}, "documents"),
        ("/rerank", {"documents": "a"}, "documents"),
        ("/rerank", {"documents": ["a"] * 2049}, "documents"),
        ("/rerank", {"documents": ["a", {"image": "x", "text": "a"}]}, "documents[1]"),
        ("/rerank", {"documents": ["a", LONG * 2]}, "documents[1]"),
        ("/rerank", {"documents": None, "texts": ["a", LONG * 2]}, "texts[1]"),
        ("/rerank", {"query": LONG * 2}, "query"),
        ("/rerank", {"query": None}, "query"),
        ("/rerank", {"top_n": -1}, "top_n"),
        ("/rerank", {"instruction": "Be kind."}, "instruction"),
        ("/rerank", {"rank_fields": ["title"]}, "rank_fields"),
        ("/rerank", {"truncate_prompt_tokens": 3}, "truncate_prompt_tokens"),
        ("/score", {"text_1": ["a", "b"]}, "text_1"),
        ("/v1/embeddings", {"input": "a", "model": RERANKER}, "model"),
        ("/v1/completions", {"prompt": "a", "model": RERANKER}, "model"),
    ],
)
def test_a_bad_request_names_its_field(post, path, body, param):
    response = post(path, **ASKED | body)

    assert (response.status_code, response.json()["error"]["param"]) == (400, param)


def test_a_request_with_no_model_gets_the_one_made_for_it(post, quick):
    assert ok(post("/v1/embeddings", input="a"))["model"] == ENCODER
    assert ok(post("/v1/completions", prompt="a", max_tokens=1))["model"] == quick.name


def test_an_embedder_scores_by_the_cosine_and_says_so(post):
    documents = DOCUMENTS[:3]
    reply = ok(post("/rerank", model=ENCODER, query=QUERY, documents=documents))
    data = ok(post("/v1/embeddings", input=[QUERY, *documents]))["data"]
    query, *others = np.array([item["embedding"] for item in data])

    assert scores(reply) == pytest.approx(others @ query, abs=1e-6)
    assert warning_codes(reply) == ["scored_by_cosine"]


def test_a_text_past_max_seq_length_is_warned_of_or_cut_there(post):
    def embedded(**fields):
        reply = ok(post("/v1/embeddings", input=["a", LONG], **fields))
        return np.dot(reply["data"][1]["embedding"], recorded()["minilm cut"]), reply

    _, whole = embedded()
    [warning] = whole["sayso"]["warnings"]
    assert warning["code"] == "past_max_seq_length" and "input[1] has 402" in warning["message"]
    for asking in ({"truncation": "auto"}, {"truncate_prompt_tokens": -1}):
        cosine, cut = embedded(**asking)
        assert cosine > 0.999 and cut["sayso"]["context"]["trimmed"] == 402 - 256
        assert warning_codes(cut) == ["prompt_trimmed"]
    _, named = embedded(truncate_prompt_tokens=300)
    assert sorted(warning_codes(named)) == ["past_max_seq_length", "prompt_trimmed"]
    assert ok(post("/api/embed", model=ENCODER, input=LONG))["prompt_eval_count"] == 256


def test_asking_for_a_prompt_that_the_model_lacks_is_warned_of(post):
    assert warning_codes(ok(post("/v1/embeddings", input="a", prompt_name="query"))) == [
        "no_prompt"
    ]
