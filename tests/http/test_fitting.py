import pytest

from sayso.engine.request import Prompt
from sayso.prompts.fitting import Fit
from tests.support.data import STORY, TOOLS, long_text
from tests.support.serving import ok, warning_codes

LONG = long_text(22)
SCORED = {"temperature": 0, "logprobs": 0, "max_tokens": 5}
SYSTEM = {"role": "system", "content": "Be brief."}


def turn(number):
    return [
        {
            "role": "user",
            "content": f"Question {number}: what did the keeper of the lighthouse do?",
        },
        {
            "role": "assistant",
            "content": f"On day {number} he counted the ships, as he always did.",
        },
    ]


def history(turns):
    return [SYSTEM, *(message for number in range(turns) for message in turn(number))][:-1]


def message(reply):
    [warning] = [w for w in reply["sayso"]["warnings"] if w["code"] == "prompt_trimmed"]
    return warning["message"]


def test_the_warning_gives_the_arithmetic_and_bos_survives():
    cut = Fit.beside_reply(2048, 500, step=1).cut(Prompt(tokens=tuple(range(1760))), prefix=[0])

    assert (cut.tokens, cut.trimmed) == ((0, *range(213, 1760)), 212)
    assert cut.warnings[0].message == (
        "2048 context - 500 reserved for the reply = 1548; dropped the oldest 212 tokens."
    )


@pytest.mark.parametrize(
    ("fields", "kept"),
    [
        ({"truncate_prompt_tokens": 50}, slice(-50, None)),
        ({"truncate_prompt_tokens": 50, "truncation_side": "right"}, slice(50)),
        ({"truncate_prompt_tokens": -1}, slice(-1019, None)),
        ({"truncation": "auto"}, slice(-1019, None)),
    ],
)
def test_a_trimmed_request_gives_the_answer_of_the_trimmed_prompt(quick_http, quick, fields, kept):
    tokens = quick.vocabulary.encode(LONG)
    body = SCORED | {"echo": True}
    trimmed = ok(quick_http.post("/v1/completions", json=body | {"prompt": LONG} | fields))
    short = ok(quick_http.post("/v1/completions", json=body | {"prompt": tokens[kept]}))

    assert trimmed["choices"] == short["choices"]
    assert trimmed["sayso"]["context"]["trimmed"] == len(tokens) - len(tokens[kept]) > 0
    assert "prompt_trimmed" in warning_codes(trimmed)


def test_a_prompt_that_fits_is_left_alone(quick_http):
    body = {
        "prompt": STORY.strip(),
        "truncation": "auto",
        "truncate_prompt_tokens": 500,
        "max_tokens": 1,
    }

    assert warning_codes(ok(quick_http.post("/v1/completions", json=body))) == []


def chat(http, messages, **fields):
    body = {"messages": messages, "max_tokens": 4, "return_token_ids": True, "temperature": 0}
    return ok(http.post("/v1/chat/completions", json=body | fields))


def test_a_chat_loses_its_oldest_whole_turns_and_no_more(quick_http):
    messages = history(60)
    trimmed = chat(quick_http, messages, truncation="auto")
    gone = int(message(trimmed).rpartition("(")[2].split()[0])
    short = chat(quick_http, [SYSTEM, *messages[1 + gone :]])

    assert messages[1 + gone]["role"] == "user"
    assert (trimmed["prompt_token_ids"], trimmed["choices"]) == (
        short["prompt_token_ids"],
        short["choices"],
    )
    one_more = ok(quick_http.post("/tokenize", json={"messages": [SYSTEM, *messages[gone - 1 :]]}))
    assert trimmed["usage"]["prompt_tokens"] <= 1020 < one_more["count"]


def test_a_long_run_of_calls_keeps_its_question_and_whole_pairs(quick_http, quick):
    messages = [SYSTEM, {"role": "user", "content": "Watch the harbour."}]
    for number in range(20):
        call = {
            "id": f"c{number}",
            "function": {"name": "clock", "arguments": f'{{"n": {number}}}'},
        }
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append(
            {"role": "tool", "tool_call_id": call["id"], "content": f"#{number}# {STORY}"}
        )
    reply = chat(quick_http, messages, truncation="auto", tools=TOOLS)
    seen = quick.vocabulary.decode(reply["prompt_token_ids"])

    assert "Be brief." in seen and "Watch the harbour." in seen
    calls = [f'"n": {number}}}' in seen for number in range(20)]
    assert calls == [f"#{number}#" in seen for number in range(20)] == sorted(calls)
    assert (calls[0], calls[-1]) == (False, True)


def test_a_last_message_that_cannot_fit_is_still_refused(quick_http):
    body = {"messages": [*turn(0), {"role": "user", "content": LONG}], "truncation": "auto"}

    assert (
        quick_http.post("/v1/chat/completions", json=body).json()["error"]["code"]
        == "context_length_exceeded"
    )


def test_responses_and_embeddings_can_be_trimmed(quick_http, quick):
    body = {"input": history(60), "truncation": "auto", "max_output_tokens": 2}
    assert "oldest" in message(ok(quick_http.post("/v1/responses", json=body)))

    cut = ok(quick_http.post("/v1/embeddings", json={"input": LONG, "truncate_prompt_tokens": -1}))
    first = ok(
        quick_http.post("/v1/embeddings", json={"input": quick.vocabulary.encode(LONG)[:1024]})
    )
    assert cut["data"] == first["data"]


def test_n_keep_spares_the_start(quick_http, quick):
    tokens = quick.vocabulary.encode(LONG)
    body = {"prompt": LONG, "n_predict": 24}
    reply = ok(quick_http.post("/completion", json=body | {"n_keep": 10}))

    assert reply["prompt"] == quick.vocabulary.decode(tokens[:10] + tokens[-990:])
    assert reply["truncated"] and "after the first 10" in message(reply)
    for fields in ({}, {"n_keep": -1}, {"n_keep": 1024}):
        error = quick_http.post("/completion", json=body | fields).json()["error"]
        assert (error["type"], error["n_ctx"]) == ("exceed_context_size_error", 1024)


@pytest.mark.parametrize("dialect", ["kobold", "chat"])
def test_smartcontext_keeps_a_chat_that_has_outgrown_its_context_in_the_cache(
    quick_http, quick, monkeypatch, dialect
):
    def contexts(salt):
        for turns in range(30, 60):
            if dialect == "chat":
                reply = chat(quick_http, history(turns), truncation="auto", cache_salt=salt)
            else:
                prompt = "".join(f"{m['role']}: {m['content']}\n" for m in history(turns))
                body = {"memory": STORY, "prompt": prompt, "max_length": 4, "cache_salt": salt}
                reply = ok(quick_http.post("/api/v1/generate", json=body))
            assert reply["sayso"]["context"]["trimmed"] > 0
            yield reply["sayso"]["context"]

    def share_reused(salt):
        reused, whole = map(
            sum, zip(*((c["reused"], c["prompt"]) for c in contexts(salt)), strict=True)
        )
        return reused / whole

    assert share_reused(f"exact {dialect}") < 0.2
    monkeypatch.setattr(quick, "cutting_step", None)
    assert share_reused(f"stepped {dialect}") >= 0.8
