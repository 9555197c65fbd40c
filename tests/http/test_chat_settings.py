"""The fields and the server's settings that reach a chat template."""

import httpx2
import pytest

import sayso
from sayso.loading.load import LoadSettings
from tests.support.serving import ok, serving_files, warning_codes

USER = {"role": "user", "content": "Hi"}
BEGUN = [USER, {"role": "assistant", "content": "Well"}]
TEMPLATE = """[{{ mood }}|{{ reasoning_effort }}|{{ verbosity }}]
{% for message in messages %}
{{ message.role }}: {% if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>
{%- endif %}{{ message.content }}<|im_end|>
{% endfor %}
{% if add_generation_prompt %}
assistant: <think>{{ '</think>' if enable_thinking is false }}
{%- endif %}"""
SETTINGS = {
    "chat_template_kwargs": {"mood": "calm"},
    "reasoning": "off",
    "reasoning_budget": 3,
    "prefill_assistant": True,
}


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    (path := tmp_path_factory.mktemp("template") / "chat.jinja").write_text(TEMPLATE)
    return path


@pytest.fixture(scope="module")
def post(tiny_folder, template):
    settings = LoadSettings(threads=1, chat_template=template, **SETTINGS)
    with (
        serving_files([tiny_folder], settings) as url,
        httpx2.Client(base_url=url) as http,
    ):
        yield lambda path, **body: ok(http.post(path, json=body))


def test_the_servers_settings_hold_unless_a_request_has_its_own(post):
    usual = post("/apply-template", messages=[USER])["prompt"]
    own = {"chat_template_kwargs": {"mood": "wild"}, "reasoning_effort": "High", "verbosity": "low"}
    asked = post("/apply-template", messages=[USER], **own)["prompt"]

    assert usual.startswith("[calm|") and usual.endswith("<think></think>")
    assert asked.startswith("[wild|high|low]") and asked.endswith("<think>")


def test_responses_have_the_same_settings_under_their_own_names(post):
    limits = {"seed": 1, "max_tokens": 8}
    own = {"reasoning": {"effort": "high"}, "text": {"verbosity": "low"}}
    response = post("/v1/responses", input=[USER], **own, **limits)
    chat = post(
        "/v1/chat/completions", messages=[USER], reasoning_effort="high", verbosity="low", **limits
    )
    message = chat["choices"][0]["message"]

    assert response["usage"]["input_tokens"] == chat["usage"]["prompt_tokens"]
    texts = [item["content"][0]["text"] for item in response["output"]]
    assert texts == [message["reasoning_content"], message["content"]]


@pytest.mark.parametrize(
    "name", ["reasoning_budget_tokens", "thinking_budget_tokens", "thinking_token_budget", None]
)
def test_a_budget_closes_the_reasoning(post, name):
    fields = {"reasoning_effort": "low", "max_tokens": 20, "logit_bias": {"260": 100}}
    reply = post("/v1/chat/completions", messages=[USER], **fields, **({name: 5} if name else {}))
    message = reply["choices"][0]["message"]

    assert message["reasoning_content"].split() == ["the"] * (5 if name else 3)
    assert "the" in message["content"]


def test_a_final_assistant_message_is_continued_or_else_reported(post, quick_http):
    def warnings(**fields):
        body = {"messages": BEGUN, "max_tokens": 1} | fields
        return ok(quick_http.post("/v1/chat/completions", json=body))["sayso"]["warnings"]

    assert post("/apply-template", messages=BEGUN)["prompt"].endswith("assistant: Well")
    for said in ({"continue_final_message": False}, {"add_generation_prompt": True}):
        assert "Well<|im_end|>" in post("/apply-template", messages=BEGUN, **said)["prompt"]
        assert warnings(**said) == []
    assert "continue_final_message" in warnings()[0]["message"]


def test_a_setting_that_the_template_lacks_is_reported(quick_http):
    body = {"input": "Hi", "max_tokens": 1, "reasoning": {"effort": "low", "summary": "detailed"}}
    response = ok(quick_http.post("/v1/responses", json=body | {"text": {"verbosity": "low"}}))
    said = " ".join(warning["message"] for warning in response["sayso"]["warnings"])

    assert "unknown_field" not in warning_codes(response)
    assert all(word in said for word in ("effort", "summary", "verbosity"))


def test_the_python_api_has_the_settings_and_the_fields(post, tiny_folder, template):
    fields = {"reasoning_effort": "low", "seed": 1, "max_tokens": 8}
    expected = post("/v1/chat/completions", messages=[USER], **fields)["choices"][0]["message"]
    with sayso.load(tiny_folder, threads=1, chat_template=template, **SETTINGS) as model:
        [choice] = model.chat([USER], **fields).choices

    assert (choice.reasoning, choice.text) == (expected["reasoning_content"], expected["content"])
