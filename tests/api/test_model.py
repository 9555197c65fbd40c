from concurrent.futures import ThreadPoolExecutor

import pytest

import sayso
from sayso.sampling.penalties import RepetitionPenalty
from tests.support import tiny
from tests.support.gate import gated
from tests.support.serving import wait_until

CHAT = [{"role": "user", "content": "Name a fruit."}]
OPTIONS = {"max_tokens": 6, "seed": 3}


@pytest.fixture
def small(tmp_path, smollm_folder):
    with sayso.load(tiny.write_folder(tmp_path, smollm_folder)) as model:
        yield model


def test_the_public_names_are_deliberate():
    calls = {"generate", "chat", "chat_many", "stream", "score", "embed", "rerank"}
    others = {"close", "context_size", "detokenize", "name", "tokenize"}

    public = {name for name in dir(sayso.Model) if name[0] != "_"}
    assert public == calls | {f"a{call}" for call in calls} | others


def test_python_and_http_give_the_same_answer(model, client):
    over_http = client.chat.completions.create(model="m", messages=CHAT, **OPTIONS)

    assert model.chat(CHAT, **OPTIONS).text == over_http.choices[0].message.content


@pytest.mark.parametrize(("prompt", "method"), [("Once upon", "generate"), (CHAT, "chat")])
def test_a_stream_joins_to_the_plain_reply_and_ends_with_the_report(model, prompt, method):
    outputs = list(model.stream(prompt, **OPTIONS))

    assert (
        "".join(output.text for output in outputs) == getattr(model, method)(prompt, **OPTIONS).text
    )
    assert [output.report is not None for output in outputs][-2:] == [False, True]


def test_a_misspelt_option_is_an_error(model):
    with pytest.raises(sayso.RequestError, match="Did you mean temperature"):
        model.generate("a", temprature=0)


def test_threads_can_share_a_model(small):
    def story(seed):
        return small.generate("Once", max_tokens=30, seed=seed).text

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(story, range(24))) == [story(seed) for seed in range(24)]


@pytest.mark.parametrize("read_first", [False, True])
def test_dropping_a_stream_cancels_it(small, read_first):
    with gated(small._loaded) as gate:
        stream = small.stream("Once", ignore_eos=True)
        gate.wait_for_step()
        gate.advance(3)
        if read_first:
            next(stream)
        del stream
        gate.open()
        wait_until(lambda: small._loaded.engine.runtime.cache.usage() == 0)

    assert len(gate.steps) == 4


def test_a_fault_in_one_sampler_ends_that_request_alone(small, monkeypatch):
    expected = small.generate("Once", **OPTIONS).text
    monkeypatch.setattr(RepetitionPenalty, "adjust", lambda *_: 1 / 0)
    with gated(small._loaded) as gate:
        sound = small.stream("Once", **OPTIONS)
        faulty = small.stream("Once", repetition_penalty=1.1, n=2)
        gate.open()

        with pytest.raises(sayso.EngineError, match="ZeroDivisionError"):
            list(faulty)
        assert "".join(output.text for output in sound) == expected
    wait_until(lambda: small._loaded.engine.runtime.cache.usage() == 0)


def test_if_the_engine_dies_every_caller_gets_an_error(small):
    small._loaded.engine.runtime.step = lambda feeds: 1 / 0

    for _ in range(2):
        with pytest.raises(sayso.EngineError, match="engine has stopped"):
            small.generate("Once")


def test_a_closed_model_says_so(small):
    small.close()

    with pytest.raises(sayso.EngineError, match="closed"):
        small.generate("Once")
