import json
from copy import copy

import httpx2
import pytest

from sayso.prompts.conversation import ChatDefaults, Reasoning
from sayso.sampling.sampler import Sampler
from tests.support.data import ANTHROPIC_TOOLS, QUESTION, WEATHER_QUESTION, long_text
from tests.support.serving import events, ok, serving, warning_codes
from tests.support.thinking import make_think

BODY = {"model": "m", "messages": QUESTION, "max_tokens": 6, "temperature": 0}
THINKING = {"type": "enabled", "budget_tokens": 3}
CALLING = {"messages": WEATHER_QUESTION, "tools": ANTHROPIC_TOOLS, "max_tokens": 60}


@pytest.fixture
def post(quick_http):
    return lambda route="", **fields: quick_http.post(f"/v1/messages{route}", json=BODY | fields)


def text(words):
    return {"type": "text", "text": words}


def user(*blocks):
    return [{"role": "user", "content": list(blocks)}]


def accumulated(response):
    """The message that a client makes of a stream, whose order is checked on the way."""
    first, *middle, ending, _ = items = events(response)
    names = [line[7:] for line in response.text.split("\n") if line.startswith("event: ")]
    assert names == [item["type"] for item in items]
    assert (names[0], *names[-2:]) == ("message_start", "message_delta", "message_stop")
    message, block = first["message"], None
    for item in middle:
        assert item["index"] == len(message["content"])
        assert (block is None) == (item["type"] == "content_block_start")
        if block is None:
            block = item["content_block"]
        elif delta := item.get("delta"):
            [key] = delta.keys() - {"type"}
            block[key] = block.get(key, "") + delta[key]
        else:
            if "partial_json" in block:
                block["input"] = json.loads(block.pop("partial_json"))
            message["content"].append(block)
            block = None
    return message | ending["delta"] | {key: ending[key] for key in ("usage", "sayso")}


def test_a_message_and_its_usage(http):
    body = BODY | {"max_tokens": 32000, "system": "Be brief."}
    first, again = (ok(http.post("/v1/messages?beta=true", json=body)) for _ in range(2))
    counted = ok(http.post("/v1/messages/count_tokens", json=body))

    assert "Paris" in first["content"][0]["text"] and first["content"] == again["content"]
    assert (first["type"], first["role"], first["stop_reason"]) == (
        "message",
        "assistant",
        "end_turn",
    )
    assert again["usage"]["input_tokens"] == 1 and warning_codes(first) == ["max_tokens_lowered"]
    for usage in (first["usage"], again["usage"]):
        assert sum(usage[key] for key in usage if "input" in key) == counted["input_tokens"]


def test_each_end_has_its_stop_reason(post):
    whole = ok(post())
    stop = whole["content"][0]["text"][4:7]
    stopped, warmed = ok(post(stop_sequences=[stop])), ok(post(max_tokens=0))
    full = ok(post(messages=user(text("a " * 985)), max_tokens=99, ignore_eos=True))

    assert (whole["stop_reason"], whole["stop_sequence"]) == ("max_tokens", None)
    assert (stopped["stop_reason"], stopped["stop_sequence"]) == ("stop_sequence", stop)
    assert (warmed["content"], warmed["stop_reason"]) == ([], "max_tokens")
    assert full["stop_reason"] == "model_context_window_exceeded"


def test_a_stream_adds_up_to_the_plain_message(quick, post, monkeypatch):
    make_think(quick, monkeypatch)
    named = {"tool_choice": {"type": "tool", "name": "weather"}}
    for fields, types in (({}, ["thinking", "text"]), (CALLING | named, ["thinking", "tool_use"])):
        fields = {"thinking": THINKING, "max_tokens": 12} | fields
        plain, streamed = ok(post(**fields)), accumulated(post(**fields, stream=True))

        assert [block["type"] for block in plain["content"]] == types
        assert [b | {"id": 0} for b in streamed["content"]] == [
            b | {"id": 0} for b in plain["content"]
        ]
        assert streamed["usage"]["output_tokens"] == plain["usage"]["output_tokens"]
        assert streamed["stop_reason"] == plain["stop_reason"]
    assert plain["stop_reason"] == "tool_use" and plain["content"][1]["id"].startswith("toolu_")


def test_calls_in_a_row_are_blocks_and_one_that_is_cut_off_says_max_tokens(http, post):
    fields = CALLING | {"tool_choice": {"type": "any"}, "logit_bias": {2: -100}}
    many = ok(http.post("/v1/messages", json=BODY | fields))
    one = {"tool_choice": {"type": "any", "disable_parallel_tool_use": True}}
    single, none = ok(post(**CALLING, **one)), ok(post(**CALLING, tool_choice={"type": "none"}))

    assert len({block["id"] for block in many["content"]}) > 1
    assert many["stop_reason"] == "max_tokens"
    assert all(isinstance(block["input"], dict) for block in many["content"])
    assert [block["type"] for block in single["content"] + none["content"]] == ["tool_use", "text"]


def test_thinking_is_off_unless_the_request_or_the_operator_asks(quick, post, monkeypatch):
    def thinks(**fields):
        return ok(post(**fields))["content"][0]["type"] == "thinking"

    make_think(quick, monkeypatch)
    low = {"output_config": {"effort": "low"}}
    assert not thinks() and thinks(thinking={"type": "adaptive"}) and thinks(**low)
    assert not thinks(thinking={"type": "between_tools"}, **low)
    make_think(quick, monkeypatch, ChatDefaults(reasoning=Reasoning(enabled=True)))
    assert thinks() and not thinks(thinking={"type": "disabled"})


def test_a_thought_that_is_not_displayed_comes_back_in_its_signature(
    quick, post, prompts, monkeypatch
):
    make_think(quick, monkeypatch)
    shown = ok(post(thinking=THINKING, max_tokens=12))["content"]
    omitted = THINKING | {"display": "omitted"}
    hidden = accumulated(post(thinking=omitted, max_tokens=12, stream=True))["content"]
    foreign = [{"type": "thinking", "thinking": "", "signature": "Eé!"}, hidden[1]]
    for content in (shown, hidden, foreign):
        ok(post(messages=[*QUESTION, {"role": "assistant", "content": content}, *QUESTION]))

    assert hidden[0]["thinking"] == "" and hidden[1] == shown[1]
    assert shown[0]["thinking"] in prompts[2] and prompts[2] == prompts[3] != prompts[4]


def test_a_final_assistant_message_is_a_prefill(http):
    begun = {"role": "assistant", "content": [text("The capital of France is")]}
    reply = ok(http.post("/v1/messages", json=BODY | {"messages": [*QUESTION, begun]}))

    assert reply["content"][0]["text"].startswith(" Paris") and not warning_codes(reply)


def test_a_billing_line_is_not_in_the_prompt_so_it_costs_no_cache(post, prompts):
    line, rules = "x-anthropic-billing-header: cc_version=2.1.9; cch={};".format, long_text(2)
    cached = text(rules) | {"cache_control": {"type": "ephemeral"}}
    systems = (rules, [text(line("a1b2c")), cached], f"{line('d3e4f')}\r\n\n{rules}")
    usages = [ok(post(system=system))["usage"] for system in systems]
    ok(post(system=f"Explain {line(1)}"))

    assert len(set(prompts[:3])) == 1 and [usage["input_tokens"] for usage in usages[1:]] == [1, 1]
    assert line(1) in prompts[3]


def test_every_readable_block_reaches_the_model_in_order(post, prompts):
    source = {"type": "text", "media_type": "text/plain", "data": "W2"}
    found = {"type": "search_result", "title": "W5", "source": "W6", "content": [text("W7")]}
    result = {"type": "tool_result", "tool_use_id": "t", "is_error": True, "content": [found]}
    call = {"type": "tool_use", "id": "t", "name": "weather", "input": {"city": "W4"}}
    messages = [
        *user({"type": "document", "title": "W1", "source": source}),
        {"role": "system", "content": "Gone.", "clear_at": "next_user_message"},
        {"role": "assistant", "content": "W3"},
        {"role": "assistant", "content": [call]},
        *user(text("W8"), result),
        {"role": "system", "content": [text("W9")], "clear_at": "next_user_message"},
    ]
    tools = [ANTHROPIC_TOOLS[0] | {"input_examples": [{"city": "W0"}]}]
    assert warning_codes(ok(post(messages=messages, tools=tools))) == ["generic_tool_format"]

    places = [prompts[0].index(f"W{number}") for number in range(10)]
    assert places == sorted(places) and "Error: W5" in prompts[0] and "Gone" not in prompts[0]


def test_a_deferred_tool_is_described_where_it_is_found_so_the_start_stays_cached(post, prompts):
    search, clock = ANTHROPIC_TOOLS[0], ANTHROPIC_TOOLS[1] | {"defer_loading": True}
    call = {"type": "tool_use", "id": "t", "name": "weather", "input": {}}
    found = RESULT | {"content": [{"type": "tool_reference", "tool_name": "clock"}]}
    removal = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "weather"}}
    addition = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": clock}}

    def called(messages, *tools):
        choice = {"type": "any", "disable_parallel_tool_use": True}
        reply = post(messages=messages, tools=[search, *tools], tool_choice=choice, max_tokens=60)
        return ok(reply)["content"][0]["name"]

    def system(*blocks):
        return {"role": "system", "content": blocks}

    searched = [*QUESTION, {"role": "assistant", "content": [call]}, *user(found)]
    assert called(QUESTION, clock) == "weather"
    assert called([*searched, system(removal)], clock) == "clock"
    assert called([*QUESTION, system(removal, addition)]) == "clock"
    called(QUESTION, clock, {"type": "tool_search_tool_regex_20251119", "name": "find"})

    start = prompts[0].removesuffix("assistant\n")
    assert [prompt.count(clock["description"]) for prompt in prompts] == [0, 1, 1, 1]
    assert [prompt.startswith(start) for prompt in prompts] == [True, True, True, False]


def test_what_only_anthropic_can_do_is_reported(post):
    keeping = {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]}
    usual = {"metadata": {"user_id": "u"}, "service_tier": "auto", "context_management": keeping}
    redacted = {"role": "assistant", "content": [{"type": "redacted_thinking", "data": "x"}]}
    hosted = {
        "tools": [{"type": "web_search_20250305", "name": "web_search", "max_uses": 8}],
        "messages": [*QUESTION, redacted, *QUESTION],
        "context_management": {"edits": [{"type": "clear_tool_uses_20250919"}]},
    }

    assert warning_codes(ok(post(**usual))) == []
    assert {"tool_left_out", "item_left_out", "context_not_edited"} == {
        *warning_codes(ok(post(**hosted)))
    }


def test_a_format_holds(post):
    schema = {"type": "object", "properties": {"a": {"enum": [7]}}, "required": ["a"]}
    format = {"type": "json_schema", "schema": schema}
    reply = ok(post(output_config={"format": format}, max_tokens=40))

    assert (json.loads(reply["content"][0]["text"]), reply["stop_reason"]) == ({"a": 7}, "end_turn")


IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}
RESULT = {"type": "tool_result", "tool_use_id": "t"}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"messages": user(text("a"), IMAGE)}, "This model cannot see images"),
        ({"messages": user(RESULT | {"content": [IMAGE]})}, "This model cannot see images"),
        ({"messages": user(IMAGE | {"type": "document"})}, "cannot read a base64 document"),
        ({"messages": user({"type": "compaction"})}, "a block of the type compaction"),
        ({"messages": user({"type": "text"})}, "messages[0].content[0].text is required"),
        ({"messages": [{"role": "user"}]}, "messages[0].content is required"),
        ({"messages": [{"role": "assistant", "content": [RESULT]}]}, "a message of the user"),
        ({"tools": [{"name": "a"}]}, "tools[0].input_schema is required"),
        (CALLING | {"tool_choice": {"type": "tool"}}, "tool_choice.name"),
        (CALLING | {"tool_choice": {"type": "tool", "name": "x"}}, "needs x in tools"),
        ({"stop_sequences": [1]}, "stop_sequences[0]: "),
        ({"mcp_servers": [{"url": "x"}]}, "mcp_servers is not supported"),
    ],
)
def test_a_refusal_names_its_cause(post, fields, words):
    response = post(**fields, stream=True)
    body = response.json()

    assert response.status_code == 400 and body["type"] == "error"
    assert body["error"]["type"] == "invalid_request_error" and words in body["error"]["message"]


@pytest.mark.parametrize("thread", [{"type": "create"}, {"type": "continue"}])
def test_a_thread_is_refused_in_the_way_that_makes_clients_send_the_whole_chat(post, thread):
    response = post(thread=thread, messages=None, container="c")

    assert response.status_code == 400
    assert response.json()["error"]["details"]["error_code"] == "thread_unsupported_request"


def test_a_prompt_that_is_too_long_can_be_counted_and_is_refused_in_anthropics_words(post):
    messages = user(text(long_text(20)))
    count = ok(post("/count_tokens", messages=messages))["input_tokens"]
    error = post(messages=messages).json()["error"]

    assert error["message"].startswith(f"prompt is too long: {count} tokens > 1024 maximum")


def test_a_failure_in_a_stream_is_an_error_event(post, monkeypatch):
    monkeypatch.setattr(Sampler, "choose", lambda *arguments, **options: 1 / 0)
    response = post(stream=True)

    assert (
        "event: error\n" in response.text and events(response)[-1]["error"]["type"] == "api_error"
    )


def test_among_several_models_a_claude_is_the_first(quick):
    other = copy(quick)
    other.name = "claude-x"
    with serving(quick, other) as url, httpx2.Client(base_url=url) as http:
        haiku, own, unknown = (
            http.post("/v1/messages", json=BODY | {"model": name})
            for name in ("claude-haiku-4-5", "claude-x", "gpt")
        )

    assert (ok(haiku)["model"], ok(own)["model"]) == (quick.name, "claude-x")
    assert (unknown.status_code, unknown.json()["error"]["type"]) == (404, "not_found_error")
