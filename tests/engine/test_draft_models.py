"""A draft model saves steps, within its budgets of time and memory, and changes no bit."""

import json
from itertools import chain

import numpy as np
import pytest

import sayso
from sayso.engine.drafts import drafter
from sayso.engine.drafts.guessing import Guesser
from sayso.engine.drafts.lookup import PromptLookup
from sayso.engine.run import collect
from sayso.loading.inspection import inspect_model
from sayso.loading.load import LoadSettings
from tests.models import families
from tests.models.families import TOKENS
from tests.support import drafting
from tests.support.gate import gated

LOADING = {"threads": 1, "context_size": 256}
OPTIONS = {"max_tokens": 40, "seed": 5, "logprobs": 2}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    names = ("llama", "mistral-window", "qwen3.5-text")  # pages, a window and a state
    return {name: families.write_folder(tmp_path_factory.mktemp("m"), name) for name in names}


@pytest.fixture
def at_no_cost(monkeypatch):
    drafting.at_no_cost(monkeypatch)


@pytest.fixture
def no_lookup(monkeypatch):
    monkeypatch.setattr(PromptLookup, "propose", lambda *_: [])


def replies(model, requests):
    with gated(model._loaded) as gate:
        streams = [model.stream(prompt, **OPTIONS | options) for prompt, options in requests]
        gate.open()
        return list(map(collect, streams))


@pytest.mark.parametrize("name", ["llama", "mistral-window", "qwen3.5-text"])
def test_a_model_that_drafts_for_itself_is_never_wrong(folders, at_no_cost, no_lookup, name):
    """So the draft's cache is right, through grammars, a crowd and a second turn."""
    greedy = {"temperature": 0}
    crowd = [(TOKENS, greedy), (TOKENS[:9], greedy | {"guided_regex": "([a-m][0-9]+ )+"})]
    with sayso.load(folders[name], model_draft=folders[name], **LOADING) as model:
        first, constrained = replies(model, crowd)
        longer = TOKENS + [token.id for token in first.choices[0].tokens] + TOKENS[:5]
        steps = drafting.record_feeds(drafting.draft_runtime(model))
        [second] = replies(model, [(longer, greedy)])

    for reply in (first, constrained, second):
        assert reply.report.drafted == reply.report.accepted >= 30
    assert len(steps[0][0].tokens) < 20


@pytest.mark.parametrize(
    ("name", "draft"),
    [("llama", "qwen3.5-text"), ("qwen3.5-text", "mistral-window"), ("qwen3.5-text", "llama")],
)
def test_no_bit_changes_in_a_crowd(folders, at_no_cost, name, draft):
    likely = {"logit_bias": {7: 30, 8: 29}}
    letters = {"guided_regex": "[ab]+", "logit_bias": {64: 9}}
    requests = [
        (TOKENS, likely | {"n": 3}),
        (TOKENS[:1], likely | {"cache_prompt": False}),
        (TOKENS[:30], letters | {"banned_strings": ["aaaa"]}),
        (TOKENS[:20], {"guided_regex": "(yes sir|no madam|[01])+"}),
    ]
    with sayso.load(folders[name], speculation=False, **LOADING) as model:
        expected = replies(model, requests)
    with sayso.load(folders[name], model_draft=folders[draft], **LOADING) as model:
        drafted = replies(model, requests)
        model.generate([1], max_tokens=1)  # by when the others have been let go
        assert drafting.draft_runtime(model).cache.usage() == 0

    assert [reply.choices for reply in drafted] == [reply.choices for reply in expected]
    for reply in drafted:
        assert reply.report.drafted > reply.report.accepted > 0


def test_a_draft_with_a_shorter_context_goes_on_from_the_end(tmp_path, folders, at_no_cost):
    config = families.CONFIGS["llama"] | {"max_position_embeddings": 100}
    draft = families.write_folder(tmp_path, "llama", config)
    options = {"max_tokens": 100, "logit_bias": {7: 99}}
    with sayso.load(folders["llama"], model_draft=draft, **LOADING) as model:
        steps = drafting.record_feeds(drafting.draft_runtime(model))
        assert model.generate(2 * TOKENS, **options).report.accepted > 80

    read = steps[0][0].tokens
    assert len(read) < 100 and read[:16] == TOKENS[:16] and read[-11:] == [*TOKENS[-10:], 7]


def test_only_common_tokens_and_those_of_the_text_are_computed(folders, at_no_cost, monkeypatch):
    seen, guess = [], Guesser.guess
    monkeypatch.setattr(drafter, "_COMMON_TOKENS", 64)
    monkeypatch.setattr(Guesser, "guess", lambda *a: seen.append(a[-1].copy()) or guess(*a))
    with sayso.load(folders["llama"], model_draft=folders["llama"], **LOADING) as model:
        model.generate([3, 200, 299], max_tokens=3, logit_bias={5: 99})

    assert np.flatnonzero(np.isfinite(seen[0])).tolist() == [
        *chain(range(64), range(192, 224), range(288, 300))
    ]


class Clock:
    """Time passes only in steps, as it would for a model and a draft a tenth of its size."""

    def __init__(self, monkeypatch, model):
        self.now = 0.0
        monkeypatch.setattr("time.perf_counter", lambda: self.now)
        self._slow_down(model._loaded.engine.runtime, 1)
        if model._loaded.engine.speculator.drafter:
            self._slow_down(drafting.draft_runtime(model), 0.1)

    def _slow_down(self, runtime, size):
        step = runtime.step

        def timed(feeds):
            self.now += size * (0.9 + 0.1 * sum(len(feed.tokens) for feed in feeds))
            return step(feeds)

        runtime.step = timed


@pytest.mark.parametrize(
    ("draft", "prompt", "options", "least"),
    [
        ("llama", 20, {"max_tokens": 100}, 2.5),
        ("qwen3.5-text", 20, {"max_tokens": 200}, 0.97),  # it is always wrong
        ("llama", 900, {"max_tokens": 2}, 0.97),
        ("llama", 900, {"max_tokens": 100, "guided_regex": "[a-z][0-9]"}, 0.97),  # it ends early
        ("llama", 900, {"max_tokens": 100, "logit_bias": {7: 99}}, 1.3),
        ("qwen3.5-text", 20, {"max_tokens": 50, "n": 8}, 0.97),
    ],
    ids=["right", "wrong", "short reply", "short by surprise", "long prompt", "crowd"],
)
def test_a_draft_gains_where_it_can_and_loses_little_elsewhere(
    tmp_path, monkeypatch, no_lookup, draft, prompt, options, least
):
    def write(name):
        config = families.CONFIGS[name] | {"max_position_embeddings": 1024}
        return families.write_folder(tmp_path / name, name, config)

    def seconds(**settings):
        with sayso.load(write("llama"), threads=1, **settings) as model:
            clock = Clock(monkeypatch, model)
            for first in range(3):
                model.generate([first, *(13 * TOKENS)[:prompt]], temperature=0, **options)
            return clock.now

    assert seconds(speculation=False) / seconds(model_draft=write(draft)) >= least


def test_another_vocabulary_is_refused(tmp_path, folders):
    draft = families.write_folder(tmp_path / "stranger", "llama")
    tokenizer = json.loads((draft / "tokenizer.json").read_text())
    ids = tokenizer["model"]["vocab"]
    ids["x"], ids["y"] = ids["y"], ids["x"]
    (draft / "tokenizer.json").write_text(json.dumps(tokenizer))

    with pytest.raises(sayso.ModelError, match=r"stranger .* token 87 is 'y' in it, but 'x' in"):
        sayso.load(folders["llama"], model_draft=draft)


def test_an_encoder_neither_drafts_nor_takes_a_draft(tmp_path, folders):
    pair = families.write_folder(tmp_path, "bert"), folders["llama"]
    for model, draft in (pair, pair[::-1]):
        with pytest.raises(sayso.ModelError, match="only makes embeddings"):
            sayso.load(model, model_draft=draft)


@pytest.mark.parametrize("larger", ["model", "draft"])
def test_either_may_have_more_spare_rows(tmp_path, folders, at_no_cost, larger):
    weights = families.tensors("llama")
    for name in weights.keys() & {"model.embed_tokens.weight", "lm_head.weight"}:
        weights[name] = np.concatenate([weights[name], 3 * weights[name][:84]])
    config = families.CONFIGS["llama"] | {"vocab_size": 384}
    pair = families.write_folder(tmp_path, "llama", config, weights), folders["llama"]
    path, draft = pair if larger == "model" else pair[::-1]
    with sayso.load(path, model_draft=draft, **LOADING) as model:
        reply = model.generate(TOKENS, **OPTIONS, guided_regex="[a-z]+")
        assert model.generate(TOKENS, **OPTIONS).report.generated == 40

    assert reply.report.accepted


def test_the_draft_counts_against_the_memory(folders):
    def inspect(**settings):
        return inspect_model(folders["qwen3.5-text"], LoadSettings(**LOADING, **settings))

    alone, draft = inspect(), inspect_model(folders["llama"], LoadSettings(**LOADING))
    both = inspect(model_draft=folders["llama"])

    assert both.weight_bytes == alone.weight_bytes + draft.weight_bytes
    assert both.needs.kv_bytes == alone.needs.kv_bytes + draft.needs.kv_bytes
    assert inspect(model_draft=folders["llama"], kv_memory=alone.needs.kv_bytes).needs.shortage
