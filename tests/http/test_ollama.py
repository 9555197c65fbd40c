import json
from copy import copy
from datetime import datetime

import httpx2
import pytest

from sayso.sampling.sampler import Sampler
from tests.support.data import MONTHS, QUESTION, TOOLS, WEATHER_QUESTION, long_text
from tests.support.serving import ok, serving, warning_codes
from tests.support.thinking import make_think

GREEDY = {"temperature": 0, "num_predict": 6}
CHAT = {"messages": QUESTION}


def post(http, route, options=None, **body):
    body = {"stream": False, "options": GREEDY | (options or {})} | body
    return http.post(f"/api/{route}", json=body)


def lines(response):
    assert response.headers["content-type"] == "application/x-ndjson"
    assert response.text.endswith("\n")
    return [json.loads(line) for line in response.text.split("\n")[:-1]]


def test_a_chat_streams_unless_told_not_to_and_its_last_line_has_the_figures(http):
    body = CHAT | {"options": {"temperature": 0}, "logprobs": True, "top_logprobs": 2}
    *pieces, last = lines(http.post("/api/chat", json=body))
    whole = ok(http.post("/api/chat", json=body | {"stream": False}))

    assert "Paris" in whole["message"]["content"] and not any(piece["done"] for piece in pieces)
    assert "".join(piece["message"]["content"] for piece in pieces) == whole["message"]["content"]
    assert [score for piece in pieces for score in piece.get("logprobs", ())] == whole["logprobs"]
    assert last["message"] == {"role": "assistant", "content": ""}
    for ending in (last, whole):
        assert (ending["done"], ending["done_reason"]) == (True, "stop")
        assert ending["prompt_eval_count"] == ending["sayso"]["context"]["prompt"]
        assert 0 < ending["eval_duration"] < ending["total_duration"]
        assert datetime.fromisoformat(ending["created_at"]).tzinfo
    assert whole["prompt_eval_cached_count"] == whole["prompt_eval_count"] - 1


def test_what_front_ends_send_with_every_request_gives_no_warning(quick_http):
    options = {"num_ctx": 512, "num_keep": 4, "num_thread": 3, "use_mmap": True, "seed": -1}
    options |= {"tfs_z": 1, "mirostat": 0, "stop": ["\n"], "repeat_penalty": 1.1, "top_k": None}
    fields = {"keep_alive": "5m", "format": "", "tools": [], "metadata": {"chat_id": "1"}}
    reply = ok(post(quick_http, "chat", options, **CHAT, **fields))

    assert warning_codes(reply) == [] and reply["sayso"]["context"]["limit"] == 512


def test_an_option_goes_before_the_same_field_beside_it_and_a_wrong_one_is_named(quick_http):
    def count(**body):
        return ok(quick_http.post("/api/chat", json=CHAT | {"stream": False} | body))["eval_count"]

    assert count(num_predict=2) == 2 and count(num_predict=2, options={"num_predict": 3}) == 3
    assert count(options={"num_predict": -1, "num_ctx": 64, "ignore_eos": True}) > 20
    [warning] = ok(post(quick_http, "chat", {"temprature": 1}, **CHAT))["sayso"]["warnings"]
    assert "Did you mean temperature?" in warning["message"]


@pytest.mark.parametrize(
    ("route", "body", "words"),
    [
        ("chat", CHAT | {"options": {"num_predict": "many"}}, "num_predict: "),
        ("chat", CHAT | {"options": [1]}, "options: "),
        ("chat", CHAT | {"format": "yaml"}, 'format: it must be "json" or'),
        ("chat", CHAT | {"think": "hard"}, "think: Input should be 'none'"),
        ("chat", CHAT | {"top_logprobs": 2}, "top_logprobs needs logprobs"),
        ("chat", {"messages": [{"role": "user", "images": ["AA=="]}]}, "cannot see images"),
        ("generate", {"prompt": "a", "images": ["AA=="]}, "cannot see images"),
        ("generate", {"prompt": "a", "template": "{{ .System }}"}, "Go templates"),
        ("generate", {"prompt": "a", "raw": True, "system": "b"}, "system needs"),
        ("generate", {"prompt": "a", "context": [5, 6]}, "context must be one that sayso gave"),
        ("generate", {"prompt": "a", "context": [10**6]}, "outside the vocabulary"),
        ("generate", {"prompt": "a", "suffix": "b"}, "no fill-in-the-middle tokens"),
        ("embeddings", {"prompt": ["a"]}, "prompt: "),
        ("create", {"model": "a"}, "does not create"),
    ],
)
def test_a_refusal_is_a_string_that_names_its_cause(quick_http, route, body, words):
    response = quick_http.post(f"/api/{route}", json=body)

    assert response.status_code == 400 and words in response.json()["error"]


def test_a_failure_in_a_stream_is_its_last_line(quick_http, monkeypatch):
    monkeypatch.setattr(Sampler, "choose", lambda *arguments, **options: 1 / 0)

    assert isinstance(lines(post(quick_http, "chat", **CHAT, stream=True))[-1]["error"], str)


def test_a_call_comes_whole_with_an_object_of_arguments(quick_http):
    fields = {"messages": WEATHER_QUESTION, "tools": TOOLS[:1], "tool_choice": "required"}
    fields |= {"parallel_tool_calls": False}
    whole = ok(post(quick_http, "chat", {"num_predict": 60}, **fields))
    first, last = lines(post(quick_http, "chat", {"num_predict": 60}, **fields, stream=True))
    cut = ok(post(quick_http, "chat", {"num_predict": whole["eval_count"] - 10}, **fields))

    [call], [streamed] = whole["message"]["tool_calls"], first["message"]["tool_calls"]
    assert call["function"] == streamed["function"] and last["done_reason"] == "stop"
    assert call["function"]["arguments"]["city"] in ("Oslo", "Lima")
    assert "tool_calls" not in cut["message"] and cut["done_reason"] == "length"
    assert "call_cut_off" in warning_codes(cut) and "call_cut_off" not in warning_codes(whole)


def test_think_switches_reasoning_which_comes_apart_from_the_answer(quick, quick_http, monkeypatch):
    unable = ok(post(quick_http, "chat", **CHAT, think=True))
    make_think(quick, monkeypatch)
    fields = {"options": {"num_predict": 12}, "reasoning_budget_tokens": 3}
    on, off = (ok(post(quick_http, "chat", **CHAT, think=t, **fields)) for t in (True, False))
    pieces = lines(
        post(quick_http, "generate", prompt=QUESTION[0]["content"], stream=True, **fields)
    )

    assert warning_codes(unable) == ["setting_not_in_template"]
    assert on["message"]["thinking"] and on["message"]["content"]
    assert off["message"]["content"] and "thinking" not in off["message"]
    assert "".join(piece.get("thinking", "") for piece in pieces) == on["message"]["thinking"]
    assert "thinking" in ok(quick_http.post("/api/show", json={}))["capabilities"]


def test_a_format_holds(quick_http):
    schema = {"type": "object", "properties": {"a": {"enum": [7]}}, "required": ["a"]}
    reply = ok(post(quick_http, "generate", {"num_predict": 40}, prompt="a", format=schema))

    assert json.loads(reply["response"]) == {"a": 7}
    assert ok(post(quick_http, "generate", prompt="a", format="json"))["response"][0] == "{"


def test_a_final_assistant_message_is_continued(quick_http, prompts):
    ok(post(quick_http, "chat", messages=[*QUESTION, {"role": "assistant", "content": "It is"}]))
    ok(post(quick_http, "chat", messages=[*QUESTION, {"role": "assistant"}]))

    assert prompts[0].endswith("assistant\nIt is") and prompts[0] == prompts[1] + "It is"


def test_a_long_prompt_is_cut_and_says_so_unless_truncate_is_false(quick_http, prompts):
    old = [{"role": "user", "content": long_text(3)}, {"role": "assistant", "content": "Yes."}]
    fields = {"options": {"num_ctx": 128}, "messages": old + QUESTION}
    cut = ok(post(quick_http, "chat", **fields))
    ok(post(quick_http, "generate", {"num_ctx": 64, "num_keep": 2}, prompt=long_text(3), raw=True))
    refused = post(quick_http, "chat", **fields, truncate=False)

    assert warning_codes(cut) == ["prompt_trimmed"] and "lighthouse" not in prompts[0]
    assert prompts[1].startswith("On day") and prompts[1].endswith("for him.")
    assert refused.status_code == 400 and "context length is 128" in refused.json()["error"]
    more = ok(post(quick_http, "chat", {"num_ctx": 8192}, **CHAT))
    assert warning_codes(more) == ["context_lowered"]


def test_generate_is_a_chat_that_its_context_carries_on(quick_http, prompts):
    asked = 'Say "é🦩"\n<|im_end|>'
    first = lines(post(quick_http, "generate", prompt=asked, system="Be brief.", stream=True))
    ok(post(quick_http, "generate", prompt="Again.", context=first[-1]["context"]))
    texts = ["Be brief.", asked, "".join(piece["response"] for piece in first), "Again."]
    roles = ["system", "user", "assistant", "user"]
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)]
    ok(post(quick_http, "chat", messages=messages))

    assert prompts[1] == prompts[2]


def test_a_raw_prompt_has_no_template_and_a_suffix_makes_a_gap(
    quick, quick_http, prompts, monkeypatch
):
    raw = ok(post(quick_http, "generate", prompt=MONTHS, raw=True))
    ok(post(quick_http, "generate", prompt=MONTHS, template="{{ .Prompt }}"))
    before = ok(quick_http.post("/api/show", json={}))
    for id, name in enumerate(("<fim_prefix>", "<fim_suffix>", "<fim_middle>"), 7):
        monkeypatch.setitem(quick.vocabulary.added, name, id)
    ok(post(quick_http, "generate", prompt="a", suffix="b"))
    after = ok(quick_http.post("/api/show", json={}))

    assert prompts == [
        MONTHS,
        MONTHS,
        "{}a{}b{}".format(*map(quick.vocabulary.decode, [[7], [8], [9]])),
    ]
    assert "context" not in raw and raw["done_reason"] == "length"
    for shown, fills in ((before, False), (after, True)):
        assert (".Suffix" in shown["template"]) == ("insert" in shown["capabilities"]) == fills


@pytest.mark.parametrize(("route", "key"), [("chat", "message"), ("generate", "response")])
def test_a_request_with_no_prompt_only_loads(quick_http, prompts, route, key):
    reply = ok(quick_http.post(f"/api/{route}", json={"model": "m"}))

    assert (reply["done"], reply["done_reason"], prompts) == (True, "load", []) and key in reply


def test_embeddings_are_openais_and_a_long_text_keeps_its_start(quick_http, prompts):
    texts = ["a b", long_text(2)]
    theirs = ok(quick_http.post("/v1/embeddings", json={"input": texts}))["data"]
    ours = ok(post(quick_http, "embed", input=texts, stream=None))
    older = ok(quick_http.post("/api/embeddings", json={"prompt": "a b"}))
    small = {"input": texts[1], "options": {"num_ctx": 32}}
    cut = ok(quick_http.post("/api/embed", json=small | {"dimensions": 8}))

    assert ours["embeddings"] == [row["embedding"] for row in theirs] and not warning_codes(ours)
    assert older["embedding"] == ours["embeddings"][0]
    assert (cut["prompt_eval_count"], len(cut["embeddings"][0])) == (32, 8)
    assert texts[1].startswith(prompts[-1]) and warning_codes(cut) == ["prompt_trimmed"]
    assert quick_http.post("/api/embed", json=small | {"truncate": False}).status_code == 400
    assert ok(quick_http.post("/api/embed", json={"input": []}))["embeddings"] == []


def test_the_go_clients_empty_fields_count_as_left_out(quick, quick_http):
    for names in ({"model": quick.name, "name": ""}, {"model": "", "name": quick.name}):
        shown = names | {"system": "", "template": "", "verbose": False, "options": None}
        pulled = names | {"username": "", "password": "", "stream": False}

        assert "sayso" not in ok(quick_http.post("/api/show", json=shown))
        assert ok(quick_http.post("/api/pull", json=pulled)) == {"status": "success"}


def test_the_lists_describe_the_model(quick, quick_http, tiny_folder):
    [listed], [running] = (ok(quick_http.get(f"/api/{r}"))["models"] for r in ("tags", "ps"))
    shown = ok(quick_http.post("/api/show", json={"name": listed["name"]}))
    info, file = shown["model_info"], (tiny_folder / "model.safetensors").stat()

    assert listed["name"] == listed["model"] == running["model"] == quick.name
    assert listed["size"] == file.st_size and listed["details"] == shown["details"]
    assert datetime.fromisoformat(listed["modified_at"]).timestamp() == pytest.approx(file.st_mtime)
    assert shown["details"]["parameter_size"] == "3.21M"
    assert info[f"{info['general.architecture']}.context_length"] == running["context_length"]
    assert shown["parameters"].split()[:4] == ["num_ctx", "1024", "temperature", "0.8"]
    assert shown["capabilities"] == ["completion", "tools"]
    assert ok(quick_http.get("/api/version"))["version"].replace(".", "").isdigit()


def test_latest_is_the_same_as_no_tag_and_brings_the_models_defaults(quick):
    other = copy(quick)
    other.name, other.request_defaults = "other:latest", {"max_tokens": 2}
    with serving(quick, other) as url, httpx2.Client(base_url=url) as http:

        def ask(model, **options):
            body = CHAT | {"model": model, "stream": False, "options": options}
            return http.post("/api/chat", json=body)

        assert ok(ask(f"{quick.name}:latest", num_predict=1))["model"] == quick.name
        assert [ok(ask("other", **o))["eval_count"] for o in ({}, {"num_predict": 3})] == [2, 3]
        assert ask("other:7b").status_code == 404 and "other:latest" in ask("x").json()["error"]
