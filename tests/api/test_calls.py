"""The Python API's options, its async forms, lists of chats, and scores."""

import asyncio
import inspect
from contextlib import suppress

import httpx2
import numpy as np
import pytest

import sayso
from sayso.dialects.openai.chat import ChatBody
from sayso.dialects.openai.completions import CompletionBody
from sayso.dialects.openai.embeddings import EmbeddingBody
from sayso.loading.settings import LoadSettings
from tests.models import families, retrievers
from tests.support import adapters
from tests.support.gate import gated
from tests.support.serving import ok, serving, wait_until

TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}"
OPTIONS = {"max_tokens": 5, "seed": 3}


def said(text):
    return [{"role": "user", "content": text}]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return families.write_folder(tmp_path_factory.mktemp("calls") / "tiny", "llama")


@pytest.fixture(scope="module")
def tiny(folder):
    with sayso.load(folder, threads=1, chat_template=TEMPLATE) as model:
        yield model


@pytest.mark.parametrize(
    ("body", "method", "first"),
    [
        (CompletionBody, "generate", "a"),
        (ChatBody, "chat", said("a")),
        (EmbeddingBody, "embed", "a"),
    ],
)
def test_no_field_of_a_route_is_unknown(tiny, body, method, first):
    names = {*body.places, *body.aliases, *body.inert, *body.unsupported}
    for name in names - {"prompt", "messages", "input"}:
        with pytest.raises(sayso.RequestError) as refusal:
            getattr(tiny, method)(first, **{name: object(), "typo": 1})
        assert f"{name} is not known" not in str(refusal.value)


def test_echo_and_best_of_are_as_over_http(tiny):
    options = OPTIONS | {"echo": True, "logprobs": 1, "n": 2, "best_of": 4, "user": "me"}
    prompts = ["Once upon", "A time"]
    with serving(tiny._loaded) as url:
        served = ok(httpx2.post(f"{url}/v1/completions", json=options | {"prompt": prompts}))
    reply = tiny.generate(prompts, **options, stream=False, model="any")

    assert reply.text.startswith("Once upon") and len(reply.choices) == 4
    for ours, theirs in zip(reply.choices, served["choices"], strict=True):
        scores = [*ours.prompt_scores, *(token.score for token in ours.tokens)]
        assert ours.text == theirs["text"]
        assert [None, *(score.logprob for score in scores)] == theirs["logprobs"]["token_logprobs"]
    streamed = "".join(part.text for part in tiny.stream("Once", echo=True, **OPTIONS))
    assert streamed == "Once" + tiny.generate("Once", **OPTIONS).text


def test_the_default_length_is_the_context_and_the_wire_is_refused(tiny):
    assert tiny.generate([1] * 200, ignore_eos=True).report.stops[0].cause == "context_full"
    with pytest.raises(sayso.RequestError, match="call stream or astream"):
        tiny.generate("a", stream=True)
    with pytest.raises(sayso.RequestError, match="in a stream"):
        tiny.stream("a", best_of=2, stream=True)


def test_each_async_call_gives_what_its_twin_does(tiny):
    async def pieces():
        return "".join([part.text async for part in tiny.astream(said("Hi"), **OPTIONS)])

    async def everything():
        return await asyncio.gather(
            tiny.agenerate("Hi", **OPTIONS),
            tiny.achat(said("Hi"), **OPTIONS),
            tiny.achat_many([said("Hi")], **OPTIONS),
            pieces(),
            tiny.ascore("Hi", " you"),
            tiny.aembed("Hi"),
        )

    generated, answered, [listed], streamed, [scored], vectors = asyncio.run(everything())

    assert {generated.text, answered.text, listed.text, streamed} == {
        tiny.generate("Hi", **OPTIONS).text
    }
    assert scored.tokens == tiny.score("Hi", " you")[0].tokens
    assert np.array_equal(vectors, tiny.embed("Hi"))
    with pytest.raises(sayso.RequestError, match="temperature"):
        asyncio.run(tiny.agenerate("Hi", temperature=-1))


def test_reranking_has_an_async_form(tmp_path):
    asked = retrievers.QUERY, retrievers.DOCUMENTS
    with sayso.load(retrievers.write_xlm_reranker(tmp_path), threads=1) as model:
        assert asyncio.run(model.arerank(*asked)).results == model.rerank(*asked).results


def test_more_tasks_than_there_are_threads_share_a_step(tiny):
    async def crowd(gate):
        tasks = [asyncio.create_task(tiny.agenerate([n], max_tokens=3)) for n in range(50)]
        await asyncio.to_thread(wait_until, lambda: tiny._loaded.engine.unfinished() == 50)
        gate.open()
        await asyncio.gather(*tasks)

    with gated(tiny._loaded) as gate:
        asyncio.run(crowd(gate))

    assert max(map(len, gate.steps)) == 50


@pytest.mark.parametrize("when", ["beginning", "running", "streaming"])
def test_cancelling_a_task_ends_its_work(tiny, when):
    engine = tiny._loaded.engine

    async def read():
        async for _ in tiny.astream("a", ignore_eos=True):
            pass

    async def cancel(gate):
        call = read() if when == "streaming" else tiny.agenerate("a", ignore_eos=True)
        task = asyncio.create_task(call)
        await (asyncio.sleep(0) if when == "beginning" else asyncio.to_thread(gate.wait_for_step))
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
        await asyncio.to_thread(wait_until, lambda: all(j.is_cancelled for j in list(engine._jobs)))

    with gated(tiny._loaded) as gate:
        asyncio.run(cancel(gate))
        gate.open()
        wait_until(lambda: not engine.unfinished())

    assert len(gate.steps) <= 1


def test_each_of_many_chats_has_its_own_options(tiny):
    own = {"max_completion_tokens": 2, "seed": 4, "n": 2}
    first, second = tiny.chat_many([said("a"), {"messages": said("b"), **own}], **OPTIONS)

    assert first.choices == tiny.chat(said("a"), **OPTIONS).choices
    assert second.choices == tiny.chat(said("b"), **own).choices
    assert tiny.chat_many([]) == []


def test_a_bad_chat_is_named_and_the_others_are_cancelled(tiny):
    with gated(tiny._loaded):
        with pytest.raises(sayso.ContextOverflow, match=r"chats\[2\]: "):
            tiny.chat_many([said("a"), said("b"), said("c" * 300)])
        assert all(job.is_cancelled for job in list(tiny._loaded.engine._jobs))
    wait_until(lambda: not tiny._loaded.engine.unfinished())


def test_a_score_is_the_sum_of_the_logprobs_that_generating_gives(model):
    prompt = "January, February,"
    greedy = model.generate(prompt, max_tokens=2, temperature=0, logprobs=0)
    right, wrong = model.score(prompt, [greedy.text, " purple walrus"])
    [after_a_space] = model.score(f"{prompt} ", greedy.text.lstrip())
    [whole] = model.score("", prompt)

    assert right.tokens == after_a_space.tokens == greedy.choices[0].tokens
    assert right.logprob == sum(token.score.logprob for token in right.tokens) > wrong.logprob
    assert (right.is_greedy, wrong.is_greedy) == (True, False)
    assert b"".join(token.shown for token in whole.tokens) == prompt.encode()
    assert all(token.score for token in whole.tokens)
    with pytest.raises(sayso.RequestError, match=r"continuations"):
        model.score(prompt, ["a", ""])


def test_load_has_every_setting_of_the_command_line():
    renamed = {"adapters": "lora", "applies_adapters": "lora_init_without_apply"}
    wanted = {renamed.get(name, name) for name in LoadSettings.__dataclass_fields__}

    assert wanted <= inspect.signature(sayso.load).parameters.keys()


def test_the_settings_take_effect(tiny, folder, tmp_path):
    adapter = adapters.write_peft(tmp_path / "mine", adapters.draw({"lm_head.weight": (300, 256)}))
    settings = {"alias": "ours", "parallel": 3, "kv_memory": "2MB", "pooling": "cls", "threads": 1}
    settings |= {"lora": adapter, "lora_init_without_apply": True, "chat_template": "chatml"}
    with sayso.load(folder, **settings, request_defaults={"max_tokens": 2}) as model:
        assert (model.name, model._loaded.engine.slots) == ("ours", 3)
        assert [model.chat(said("a"), max_tokens=n).report.generated for n in (None, 3)] == [2, 3]
        assert np.array_equal(model.embed([5, 6]), tiny.embed([5]))
        plain, named = (model.score("x", "y", model=name)[0] for name in ("ours", "mine"))
        assert plain.logprob == tiny.score("x", "y")[0].logprob != named.logprob
        with pytest.raises(sayso.RequestError, match="there are: ours, mine"):
            model.generate("a", model="min")


@pytest.mark.parametrize(
    "setting",
    [
        {"memory": "lots"},
        {"pooling": "all"},
        {"sampling_defaults": "x"},
        {"request_defaults": {"top_p": 7}},
    ],
)
def test_a_bad_setting_is_named(folder, setting):
    with pytest.raises(sayso.SaysoError, match=next(iter(setting))):
        sayso.load(folder, **setting)
