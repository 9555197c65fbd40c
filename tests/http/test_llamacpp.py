import json
import math

import httpx2
import pytest

import sayso
from tests.support import tiny
from tests.support.data import MONTHS, QUESTION, SILLY_TAVERN
from tests.support.gate import gated
from tests.support.serving import events, ok, serving, text, warning_codes

GREEDY = {"prompt": MONTHS, "temperature": 0, "n_predict": 4}


def complete(http, **fields):
    return ok(http.post("/completion", json=GREEDY | fields))


def test_a_reply(http):
    complete(http)
    reply = complete(http, stop="ne", return_tokens=True)
    expected = {
        "index": 0,
        "content": " May, Ju",
        "stop": True,
        "stop_type": "word",
        "stopping_word": "ne",
        "tokens_predicted": 3,
        "tokens_evaluated": 8,
        "tokens_cached": 10,
        "prompt": MONTHS,
        "truncated": False,
        "has_new_line": False,
    }

    assert {key: reply[key] for key in expected} == expected
    assert [reply["timings"][key] for key in ("cache_n", "prompt_n", "predicted_n")] == [7, 1, 3]
    assert (len(reply["tokens"]), reply["generation_settings"]["top_k"]) == (3, 40)
    assert complete(http, cache_prompt=False)["timings"]["cache_n"] == 0


def test_a_stream_has_probabilities_in_each_chunk_and_ends_with_the_whole_reply(http):
    plain = complete(http, n_probs=3)
    response = http.post("/completions", json=GREEDY | {"n_probs": 3, "stream": True})
    *chunks, last = events(response)

    assert "".join(chunk["content"] for chunk in chunks) == plain["content"]
    entries = [entry for chunk in chunks for entry in chunk["completion_probabilities"]]
    assert entries == plain["completion_probabilities"] and len(entries) == 4
    assert entries[0]["probs"][0] == {"tok_str": " May", "prob": math.exp(entries[0]["logprob"])}
    assert (last["stop"], last["content"], last["stop_type"]) == (True, "", "limit")
    assert "[DONE]" not in response.text and "completion_probabilities" not in last


def test_the_forms_of_a_prompt(http, model):
    ids = model.tokenize(MONTHS)
    forms = [ids, [ids[0], model.detokenize(ids[1:])]]

    assert [complete(http, prompt=form)["content"] for form in forms] == [" May, June,"] * 2
    several = complete(http, prompt=[MONTHS, *forms], n_cmpl=2)
    assert [(each["index"], each["content"]) for each in several] == [
        (n, " May, June,") for n in range(6)
    ]


def test_the_forms_of_a_bias(http, model):
    [may] = model.tokenize(" May")
    for bias in ([[may, False]], [[" May", -50]], {" May": False}, {str(may): -50}):
        assert complete(http, logit_bias=bias, n_predict=1)["content"] != " May"


def test_openais_shape_on_request(http):
    reply = ok(http.post("/completions", json=GREEDY | {"oai_compat": True, "logprobs": 1}))

    assert (text(reply), warning_codes(reply)) == (" May, June,", [])
    assert len(reply["choices"][0]["logprobs"]["token_logprobs"]) == 4


def test_sillytaverns_body(http):
    samplers = ["top_k", "tfs_z", "typical_p", "top_p", "min_p", "temperature"]
    own = {"json_schema": {}, "cache_prompt": True, "logit_bias": [], "samplers": samplers}
    reply = ok(http.post("/completion", json=SILLY_TAVERN | own))

    assert (reply["content"], warning_codes(reply)) == (" May, June,", [])
    assert reply["generation_settings"]["samplers"][0] == "penalties"
    assert complete(http, json_schema={})["content"].startswith("{")


def test_a_text_may_be_mixed_with_tokens_or_be_an_object(http, model):
    start, parts = model.tokenize("A"), [{"type": "text", "text": t} for t in ("A f", "ox")]
    forms = ["A fox", [*start, " fox"], {"prompt_string": "A fox"}, {"content": parts}]
    with_image = {"prompt_string": "A fox", "multimodal_data": ["AAAA"]}

    replies = complete(http, prompt=forms, n_predict=1)
    rows = ok(http.post("/v1/embeddings", json={"input": forms}))["data"]
    refusal = http.post("/completion", json={"prompt": with_image})

    assert [reply["prompt"] for reply in replies] == ["A fox"] * 4
    assert [row["embedding"] for row in rows] == [rows[0]["embedding"]] * 4
    assert refusal.json()["error"]["message"] == "prompt: Only text is supported."


def test_the_rate_leaves_out_the_token_that_comes_with_the_prompt(http):
    asked = GREEDY | {"max_tokens": 4, "stream": True, "timings_per_token": True}
    timings = events(http.post("/v1/completions", json=asked))[-1]["timings"]

    assert timings["predicted_n"] == 4
    assert timings["predicted_per_second"] == pytest.approx(3000 / timings["predicted_ms"])
    assert complete(http, n_predict=1)["timings"]["predicted_per_second"] == 0


def test_timings_count_drafts_only_if_there_were_some(http):
    reply = complete(http, grammar='root ::= " one two three four five six"', n_predict=16)
    counts = reply["sayso"]["speculation"]

    assert reply["timings"]["draft_n"] == counts["drafted"] > 0
    assert reply["timings"]["draft_n_accepted"] == counts["accepted"]
    assert "draft_n" not in complete(http, n_predict=1)["timings"]


def test_response_fields(http):
    reply = complete(
        http, n_predict=1, response_fields=["content", "timings/predicted_n", "no/such"]
    )

    assert reply.keys() == {"content", "timings/predicted_n", "sayso"}


def test_template_properties_and_embedding(http, model):
    prompt = ok(http.post("/apply-template", json={"messages": QUESTION}))["prompt"]
    properties = ok(http.get("/props"))
    [embedded] = ok(http.post("/embedding", json={"content": "A fox"}))

    assert len(model.tokenize(prompt)) == model.chat(QUESTION, max_tokens=0).report.prompt
    assert properties["default_generation_settings"]["n_ctx"] == 2048
    assert "<|im_start|>" in properties["chat_template"]
    assert embedded["embedding"] == model.embed("A fox").tolist()


def test_a_chats_tokens_can_be_counted_beforehand(http):
    body = {"messages": QUESTION, "max_tokens": 1}
    counted = ok(http.post("/v1/chat/completions/input_tokens", json=body))["input_tokens"]

    assert counted == ok(http.post("/v1/chat/completions", json=body))["usage"]["prompt_tokens"]


def test_slots_show_counts_and_no_text(quick_http, quick):
    with gated(quick) as gate, httpx2.Client(base_url=quick_http.base_url) as other:
        request = other.build_request(
            "POST", "/completion", json={"prompt": "A secret", "stream": True, "ignore_eos": True}
        )
        gate.allow(3)
        stream = other.send(request, stream=True)
        gate.wait_for_step(3)
        response = quick_http.get("/slots")
        stream.close()

    busy, idle, *_ = ok(response)
    assert (busy["is_processing"], busy["n_prompt_tokens"], idle["is_processing"]) == (
        True,
        2,
        False,
    )
    assert busy["next_token"][0]["n_decoded"] >= 3 and "secret" not in response.text


def test_infill(http, tmp_path, smollm_folder):
    body = {"input_prefix": "a = ", "input_suffix": "\nb", "prompt": "1", "n_predict": 1}
    body["input_extra"] = [{"filename": "x.py", "text": "import os\n"}]
    assert "fill-in-the-middle" in http.post("/infill", json=body).json()["error"]["message"]

    folder = tiny.write_folder(tmp_path, smollm_folder)
    tokenizer = (folder / "tokenizer.json").read_text()
    roles = {
        "<gh_stars>": "<fim_prefix>",
        "<issue_start>": "<fim_suffix>",
        "<issue_comment>": "<fim_middle>",
    }
    for spare, role in roles.items():
        tokenizer = tokenizer.replace(json.dumps(spare), json.dumps(role))
    (folder / "tokenizer.json").write_text(tokenizer)
    (folder / "tokenizer_config.json").write_text("{}")
    with sayso.load(folder) as coder, serving(coder._loaded) as url:
        assert ok(httpx2.post(f"{url}/infill", json=body))["prompt"] == (
            "<repo_name>project\n<file_sep>x.py\nimport os\n<file_sep>file\n"
            "<fim_prefix>a = 1<fim_suffix>\nb<fim_middle>"
        )


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"n_predict": -5}, "n_predict"),
        ({"prompt": [[1], 2]}, "prompt"),
        ({"prompt": []}, "prompt"),
        ({"logit_bias": [[10**6, 1]]}, "logit_bias"),
        ({"lora": [{"id": 0}]}, "lora"),
    ],
)
def test_errors_have_llama_cpps_shape(http, fields, named):
    error = http.post("/completion", json=GREEDY | fields).json()["error"]

    assert (error["code"], error["type"]) == (400, "invalid_request_error")
    assert named in error["message"]
