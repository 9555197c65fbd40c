"""The same request and seed give the same tokens and the same bits, whatever else is going on."""

import itertools

import pytest

import sayso
from sayso._kernels import instruction_sets
from sayso.engine.run import collect
from tests.support.data import STORY, long_text
from tests.support.gate import gated

PROMPT = long_text(3) + "The next morning"
OPTIONS = {"max_tokens": 12, "seed": 7, "logprobs": 5, "ignore_eos": True, "top_p": 0.95}
salts = map(str, itertools.count())


def tokens(reply):
    return [choice.tokens for choice in reply.choices]


@pytest.fixture(scope="module")
def alone(model):
    reply = model.generate(PROMPT, **OPTIONS, cache_salt="alone")
    assert reply.report.reused == 0 and len(reply.choices[0].tokens) == 12
    return tokens(reply)


def test_a_warm_cache(model, alone):
    reply = model.generate(PROMPT, **OPTIONS, cache_salt="alone")

    assert reply.report.processed == 1
    assert tokens(reply) == alone


@pytest.mark.parametrize("shared", [1, 63, 64, 65, 150])
def test_a_partly_shared_prompt(model, alone, shared):
    salt = next(salts)
    model.generate([*model.tokenize(PROMPT)[:shared], 999], max_tokens=1, cache_salt=salt)
    reply = model.generate(PROMPT, **OPTIONS, cache_salt=salt)

    assert reply.report.reused == shared
    assert tokens(reply) == alone


def test_a_crowd_that_splits_the_prompt_into_other_chunks(model, loaded, alone):
    with gated(loaded) as gate:
        crowd = [
            model.stream(STORY[: 9 * n + 1], max_tokens=4 + n, ignore_eos=True) for n in range(9)
        ]
        gate.advance(2)
        crowd.append(model.stream(long_text(2)[5:], max_tokens=3, cache_salt=next(salts)))
        ours = model.stream(PROMPT, **OPTIONS, cache_salt=next(salts))
        gate.open()
        reply = collect(ours)

    assert max(map(len, gate.steps)) >= 9
    assert len(model.tokenize(PROMPT)) not in itertools.chain(*gate.steps)
    assert tokens(reply) == alone


def test_being_the_first_of_several_choices_or_prompts(model, alone):
    reply = model.generate([STORY, PROMPT], **OPTIONS, n=3, cache_salt=next(salts))

    assert tokens(reply)[3:4] == alone
    assert len({choice.text for choice in reply.choices}) == 6


@pytest.mark.parametrize("threads", [1, 3])
def test_any_number_of_threads(smollm_folder, alone, threads):
    with sayso.load(smollm_folder, threads=threads) as model:
        assert tokens(model.generate(PROMPT, **OPTIONS)) == alone


def test_being_put_back_for_lack_of_memory(model, smollm_folder):
    prompts = [model.tokenize(PROMPT)[start : start + 60] for start in (0, 7, 14, 21)]
    roomy = model.generate(prompts, **OPTIONS)
    cramped = sayso.load(smollm_folder, context_size=256, kv_memory=6_500_000)
    with cramped, gated(cramped._loaded) as gate:
        gate.open()
        reply = cramped.generate(prompts, **OPTIONS)

    assert sum(map(sum, gate.steps)) > 4 * (60 + 11), "nothing had to be computed again"
    assert tokens(reply) == tokens(roomy)


def test_generated_and_scored_tokens_have_the_same_logprobs(model, alone):
    prompt = model.tokenize(PROMPT) + [token.id for token in alone[0]]
    reply = model.generate(prompt, max_tokens=0, prompt_logprobs=5, cache_salt=next(salts))

    assert reply.choices[0].prompt_scores[-12:] == [token.score for token in alone[0]]


@pytest.mark.parametrize("isa", instruction_sets()[1:])
def test_the_other_instruction_sets_keep_the_promise_too(smollm_folder, monkeypatch, isa):
    monkeypatch.setenv("SAYSO_ISA", isa)
    with sayso.load(smollm_folder) as model:
        [made] = model.generate("The sea is", max_tokens=4, logprobs=2, temperature=0).choices
        prompt = model.tokenize("The sea is" + made.text)
        [scored] = model.generate(prompt, max_tokens=0, prompt_logprobs=2).choices

    assert isa in model._loaded.fingerprint
    assert scored.prompt_scores[-4:] == [token.score for token in made.tokens]
