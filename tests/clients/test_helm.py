import pytest
from helm.clients.openai_client import OpenAILegacyCompletionsClient
from helm.clients.vllm_client import VLLMChatClient
from helm.common.cache import BlackHoleCacheConfig
from helm.common.request import Request

MONTHS = "January, February, March, April,"


def completions(client, **fields):
    result = client.make_request(Request(model="sayso/model", **fields))
    assert result.success, result.error
    return result.completions


@pytest.fixture
def legacy(url, model):
    return OpenAILegacyCompletionsClient(
        BlackHoleCacheConfig(), api_key="none", base_url=f"{url}/v1", openai_model_name=model
    )


@pytest.mark.parametrize("text", ["The ferry left at dawn.", "The ferry (渡轮) left at dawn ⛴"])
def test_scoring_gives_one_logprob_for_each_token(legacy, post, text):
    (scored,) = completions(legacy, prompt=text, echo_prompt=True, max_tokens=0, temperature=0)

    ids = post("/tokenize", prompt=text)["tokens"]
    (choice,) = post("/v1/completions", prompt=ids, max_tokens=0, prompt_logprobs=0)["choices"]
    rows = zip(ids[1:], choice["prompt_logprobs"][1:], strict=True)
    expected = [row[str(id)]["logprob"] for id, row in rows]
    assert scored.text == text
    assert [token.logprob for token in scored.tokens] == [0, *expected]
    assert scored.logprob == pytest.approx(sum(expected))


def test_greedy_text_ends_at_the_stop_though_helm_asks_for_the_best_of_five(legacy):
    (reply,) = completions(
        legacy, prompt=MONTHS, max_tokens=4, temperature=0, top_k_per_token=5, stop_sequences=[","]
    )

    assert reply.text == "".join(token.text for token in reply.tokens) == " May"


def test_samples_come_best_first(legacy):
    replies = completions(
        legacy, prompt="My dog is", max_tokens=2, num_completions=2, top_k_per_token=5
    )

    first, second = (reply.logprob / len(reply.tokens) for reply in replies)
    assert 0 > first >= second


def test_chat(url, model):
    chat = VLLMChatClient(BlackHoleCacheConfig(), base_url=f"{url}/v1", vllm_model_name=model)
    (reply,) = completions(chat, prompt="Name the capital of France.", max_tokens=16, temperature=0)

    assert "Paris" in reply.text
