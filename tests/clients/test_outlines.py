"""outlines does not check a server's reply, so a constraint that was ignored would go unseen."""

import json
import re
from typing import Literal

import outlines
import pytest
from outlines.types import Regex
from pydantic import BaseModel, Field


class Person(BaseModel):
    name: str = Field(max_length=12)
    age: int = Field(ge=0, le=120)
    pet: Literal["cat", "dog"]


@pytest.fixture
def vllm(client, model):
    return outlines.from_vllm(client, model)


def test_a_literal_gives_exactly_one_option(vllm):
    # One has a space, which outlines escapes, and one is a prefix of another.
    options = ("New York", "New York City", "St. Louis")
    replies = vllm("Name a city.", Literal[options], n=16, temperature=5, seed=0, max_tokens=16)

    assert set(replies) <= set(options)
    assert len(set(replies)) > 1


def test_a_regex_holds_streamed_or_not(vllm):
    pattern = r"[0-9]{3}-[A-Z]{2}"
    settings = {"seed": 0, "max_tokens": 16}
    reply = vllm("Say hello.", Regex(pattern), **settings)

    assert re.fullmatch(pattern, reply)
    assert "".join(vllm.stream("Say hello.", Regex(pattern), **settings)) == reply


@pytest.mark.parametrize("connect", [outlines.from_vllm, outlines.from_openai])
def test_a_pydantic_model_gives_its_fields_and_no_others(client, model, connect):
    reply = connect(client, model)("Ada is 36 and has a cat.", Person, temperature=0, max_tokens=96)

    assert json.loads(reply) == Person.model_validate_json(reply).model_dump()
