"""Each kind of layer gives the same bits for the same request, whatever else is going on."""

from itertools import chain

import pytest

import sayso
from sayso.engine.run import collect
from tests.models import families
from tests.models.catalog import EACH_MEMORY
from tests.models.families import TOKENS
from tests.support.gate import gated

PROMPT = TOKENS + TOKENS[::-1]  # seven windows, and more than two pages
OPTIONS = {"max_tokens": 12, "seed": 7, "logprobs": 3}
# The default quantization, since its rounding of activations could differ from batch to batch.
LOADING = {"context_size": 256, "threads": 1, "speculation": False, "runtime": "native"}


@pytest.fixture(scope="module", params=EACH_MEMORY)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def load(tmp_path_factory, name):
    folder = families.write_folder(tmp_path_factory.mktemp("family"), name)
    return lambda **settings: sayso.load(folder, **LOADING | settings)


@pytest.fixture(scope="module")
def model(load):
    with load() as model:
        yield model


def tokens(reply):
    return [choice.tokens for choice in reply.choices]


@pytest.fixture(scope="module")
def alone(model):
    reply = model.generate(PROMPT, **OPTIONS, cache_salt="alone")
    assert reply.report.reused == 0 and len(reply.choices[0].tokens) == 12
    return tokens(reply)


def test_a_warm_cache(model, alone):
    reply = model.generate(PROMPT, **OPTIONS, cache_salt="alone")

    assert reply.report.reused > 0
    assert tokens(reply) == alone


def test_a_prompt_that_goes_on_from_a_reply(model):
    [first] = model.generate(PROMPT[:101], **OPTIONS, cache_salt="turns").choices
    prompt = PROMPT[:101] + [token.id for token in first.tokens] + PROMPT[:30]
    reply = model.generate(prompt, **OPTIONS, cache_salt="turns")

    assert reply.report.reused >= 101 + 11
    assert tokens(reply) == tokens(model.generate(prompt, **OPTIONS, cache_salt="at once"))


@pytest.mark.parametrize("shared", [3, 64, 130])
def test_a_prompt_that_parts_from_two_earlier_ones(model, alone, shared):
    for other in (298, 299):
        model.generate([*PROMPT[:shared], other, other], max_tokens=2, cache_salt=str(shared))

    assert tokens(model.generate(PROMPT, **OPTIONS, cache_salt=str(shared))) == alone


def test_a_crowd_that_splits_the_prompt_into_other_chunks(model, alone):
    with gated(model._loaded) as gate:
        crowd = [model.stream(TOKENS[n : 5 * n + 1], max_tokens=6 + n) for n in range(9)]
        gate.advance(2)
        crowd.append(model.stream(PROMPT[9:], max_tokens=3, cache_salt="neighbour"))
        ours = model.stream(PROMPT, **OPTIONS, cache_salt="crowd")
        gate.open()
        reply = collect(ours)
        list(map(collect, crowd))

    assert max(map(len, gate.steps)) >= 9
    assert len(PROMPT) not in chain(*gate.steps)
    assert tokens(reply) == alone


def test_being_the_first_of_several_choices(model, alone):
    reply = model.generate([TOKENS[5:], PROMPT], **OPTIONS, n=3, cache_salt="choices")

    assert tokens(reply)[3:4] == alone
    assert tokens(reply)[4:5] != alone


def test_scoring_the_tokens_that_were_generated(model, alone):
    prompt = PROMPT + [token.id for token in alone[0]]
    reply = model.generate(prompt, max_tokens=0, prompt_logprobs=3, cache_salt="scored")

    assert reply.choices[0].prompt_scores[-12:] == [token.score for token in alone[0]]


@pytest.mark.parametrize("threads", [3, 64])
def test_more_threads(load, alone, threads):
    with load(threads=threads) as model:
        assert tokens(model.generate(PROMPT, **OPTIONS)) == alone


def test_drafts_that_are_partly_accepted(load, model):
    # The prompt ends in a run of one token, which the bias makes likely to go on, but not certain.
    prompt = TOKENS + 60 * [7]
    options = OPTIONS | {"n": 6, "temperature": 2, "logit_bias": {7: 30, 8: 27, 9: 26, 10: 25}}
    with load(speculation=True) as drafting:
        drafted = drafting.generate(prompt, **options)

    assert drafted.report.drafted > drafted.report.accepted > 0
    assert tokens(drafted) == tokens(model.generate(prompt, **options))


def test_being_preempted_for_lack_of_memory(load, model):
    """Each prompt fits its first page, and each reply needs a second."""
    prompts = [PROMPT[start : start + 60] for start in range(0, 28, 7)]
    expected = tokens(model.generate(prompts, **OPTIONS))
    layout = model._loaded.engine.runtime.cache._layout
    two_first_pages = 2 * layout.sequence_blocks(64, 64) * layout.block_bytes

    with (
        load(context_size=128, kv_memory=two_first_pages) as cramped,
        gated(cramped._loaded) as gate,
    ):
        gate.open()
        assert tokens(cramped.generate(prompts, **OPTIONS)) == expected
    assert sum(chain(*gate.steps)) > len(prompts) * (60 + 11)  # something was computed again


class CutShort:
    """A program whose next step does all of its damage, and then says that it was interrupted."""

    def __init__(self, program):
        self._program = program
        self.is_due = True

    def run(self, *arguments):
        is_due, self.is_due = self.is_due, False
        return self._program.run(*arguments) and not is_due

    def __getattr__(self, name):
        return getattr(self._program, name)


def test_a_step_that_was_cut_short(model, alone, monkeypatch):
    runtime = model._loaded.engine.runtime
    model.generate(PROMPT[:60], max_tokens=1, cache_salt="cut")
    monkeypatch.setattr(runtime, "_program", CutShort(runtime._program))

    assert tokens(model.generate(PROMPT, **OPTIONS, cache_salt="cut")) == alone
    assert runtime.cache.usage() == 0
