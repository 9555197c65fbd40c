from typing import Literal

import pytest
from langchain_openai import ChatOpenAI, OpenAI, OpenAIEmbeddings
from pydantic import BaseModel

QUESTION = "What is the capital of France?"


class Capital(BaseModel):
    """A country's capital."""

    city: Literal["Lima", "Paris"]
    is_in_europe: bool


@pytest.fixture
def connection(url, model):
    return {"model": model, "base_url": f"{url}/v1", "api_key": "none", "max_retries": 0}


@pytest.fixture(params=[False, True], ids=["chat", "responses"])
def chat(connection, request):
    return ChatOpenAI(**connection, temperature=0, max_tokens=64, use_responses_api=request.param)


@pytest.fixture
def expected(post):
    messages = [{"role": "user", "content": QUESTION}]
    return post("/v1/chat/completions", messages=messages, temperature=0, max_tokens=64)


def test_chat(chat, expected):
    reply = chat.invoke(QUESTION)

    assert "Paris" in reply.text
    assert reply.text == expected["choices"][0]["message"]["content"]


def test_a_stream_adds_up_to_the_reply_and_its_usage(chat, expected):
    settings = {} if chat.use_responses_api else {"stream_usage": True}
    first, *rest = chat.stream(QUESTION, **settings)
    reply = sum(rest, first)

    assert reply.text == expected["choices"][0]["message"]["content"]
    assert reply.usage_metadata["input_tokens"] == expected["usage"]["prompt_tokens"]
    assert reply.usage_metadata["output_tokens"] == expected["usage"]["completion_tokens"]


@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
def test_structured_output(chat, method):
    reply = chat.with_structured_output(Capital, method=method).invoke(QUESTION)

    assert reply.city == "Paris"


def test_a_batch_of_completions_keeps_its_order(connection, post):
    prompts = ["January, February, March, April,", "one, two, three,", "The capital of France is"]
    settings = {"temperature": 0, "max_tokens": 4}
    alone = [post("/v1/completions", prompt=p, **settings)["choices"][0]["text"] for p in prompts]

    assert OpenAI(**connection, **settings).batch(prompts) == alone
    assert alone[0].startswith(" May")


def test_embeddings(connection, post):
    texts = ["A cat sleeps.", "Interest rates rose."]
    # Otherwise LangChain sends the token ids of OpenAI's own tokenizer.
    embeddings = OpenAIEmbeddings(**connection, check_embedding_ctx_length=False)

    expected = [item["embedding"] for item in post("/v1/embeddings", input=texts)["data"]]
    assert embeddings.embed_documents(texts) == expected
