import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

from koboldapi import KoboldAPI, KoboldAPICore
from langchain_community.llms import KoboldApiLLM

MONTHS = "January, February, March, April,"


def test_koboldapi_generates_counts_and_streams(url):
    api = KoboldAPI(url)

    async def stream():
        return [piece async for piece in api.stream_generate(MONTHS, max_length=4, top_k=1)]

    assert api.generate(MONTHS, max_length=4, top_k=1) == " May, June,"
    assert "".join(asyncio.run(stream())) == " May, June,"
    assert api.count_tokens(MONTHS)["count"] == 8
    assert api.get_max_context_length() == 2048


def test_koboldapi_finds_a_template_for_the_model(url):
    core = KoboldAPICore(url, max_length=16, top_k=1)

    assert "Paris" in core.wrap_and_generate("Name the capital of France.")


def test_koboldapi_polls_and_aborts(url):
    api = KoboldAPI(url)
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(api.generate, "1, 2, 3,", max_length=1500, top_k=1, ban_eos_token=True)
        while not (so_far := api.check_generation()):
            assert not reply.done()
            time.sleep(0.02)
        assert api.abort_generation()

    assert reply.result().startswith(so_far) and len(reply.result()) < 1000


def test_langchains_kobold_client(url):
    llm = KoboldApiLLM(endpoint=url, max_length=12, top_k=1, rep_pen=1)

    assert llm.invoke(MONTHS, stop=["July"]) == "May, June,"
