import json

import numpy as np
import pytest

import sayso
from sayso.loading.load import DEFAULT_MODEL
from tests.support.data import shared


def references(name):
    return json.loads(shared("data/reference-logprobs.json").read_bytes())[name]


def mean_error(model, cases):
    assert [model.tokenize(case["text"]) for case in cases] == [case["token_ids"] for case in cases]
    reply = model.generate([case["token_ids"] for case in cases], max_tokens=0, prompt_logprobs=0)
    ours = [score.logprob for choice in reply.choices for score in choice.prompt_scores]
    theirs = [logprob for case in cases for logprob in case["token_logprobs"][1:]]
    return np.abs(np.subtract(ours, theirs)).mean()


def test_q8_0_stays_close_to_float32(model):
    assert mean_error(model, references(DEFAULT_MODEL)) <= 0.07


@pytest.mark.parametrize("name", [DEFAULT_MODEL, "openai-community/gpt2"])
def test_unquantized_weights_match_float32(name):
    cases = references(name)
    with sayso.load(name, quantize="none") as model:
        assert mean_error(model, cases) <= 0.001
        # The reference continuations were made with token 0, GPT-2's "!", masked as padding.
        cases = [case for case in cases if case["greedy_ids"] and 0 not in case["token_ids"]]
        prompts = [case["token_ids"] for case in cases]
        reply = model.generate(prompts, max_tokens=16, temperature=0, ignore_eos=True)

    greedy = [[token.id for token in choice.tokens] for choice in reply.choices]
    assert greedy == [case["greedy_ids"] for case in cases]


@pytest.mark.parametrize(
    ("question", "answer"),
    [("What is the capital of France?", "Paris"), ("Who wrote Hamlet?", "Shakespeare")],
)
def test_the_model_makes_sense(model, question, answer):
    reply = model.chat([{"role": "user", "content": question}], max_tokens=16, temperature=0)

    assert answer in reply.text
