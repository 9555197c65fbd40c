"""Images in every dialect, and the five promises about them, on a tiny SmolVLM."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import httpx2
import pytest

import sayso
from sayso.images.inline import MARK
from sayso.loading.load import LoadSettings, load_model
from tests.models.vision import files
from tests.support.data import shared
from tests.support.pictures import asking, blotches, data_url, file_of, in_base64
from tests.support.serving import events, ok, serving, wait_until

CHAT = "/v1/chat/completions"
PICTURE = blotches()
ENCODED, URL = in_base64(PICTURE), data_url(PICTURE)
# Four tiles and the whole, each of 16 rows with two tokens before them; three line breaks; the end.
TOKENS = 5 * (16 + 2) + 3 + 1
GREEDY = {"temperature": 0, "max_tokens": 3}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return files.write_folder(tmp_path_factory.mktemp("seeing"), "smolvlm")


@pytest.fixture(scope="module")
def seeing(folder):
    loaded = load_model(folder, LoadSettings(context_size=256, threads=1))
    yield loaded
    loaded.engine.close()


@pytest.fixture(scope="module")
def http(seeing):
    with serving(seeing) as url, httpx2.Client(base_url=url, timeout=60) as http:
        yield http


class Encoding:
    """Counts the tiles that are encoded, and can hold them up."""

    def __init__(self, loaded, monkeypatch):
        self.tiles, self.may_go_on = 0, threading.Event()
        self.may_go_on.set()
        worker = loaded.engine._image_worker
        self._encode = worker.encoder.encode
        monkeypatch.setattr(worker, "encoder", replace(worker.encoder, encode=self))

    def __call__(self, tile):
        self.tiles += 1
        assert self.may_go_on.wait(60)
        return self._encode(tile)


@pytest.fixture
def encoding(seeing, monkeypatch):
    return Encoding(seeing, monkeypatch)


@pytest.fixture
def prompts(seeing, monkeypatch):
    seen, submit = [], seeing.engine.submit
    monkeypatch.setattr(seeing.engine, "submit", lambda r: seen.extend(r.prompts) or submit(r))
    return seen


def chat(http, *messages, **fields):
    body = {"messages": messages, "logprobs": True} | GREEDY | fields
    return ok(http.post(CHAT, json=body))


def bits(reply):
    return reply["choices"][0]["logprobs"]


def user(*content):
    return [{"role": "user", "content": content}]


TEXT = {"type": "text", "text": "What?"}
BLOCK = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ENCODED}}
ITEM = {"type": "input_image", "image_url": URL, "detail": "auto"}
OLLAMA = {"stream": False, "options": {"num_predict": 3}}


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (CHAT, {"messages": user({"type": "image_url", "image_url": ENCODED}, TEXT)} | GREEDY),
        ("/v1/responses", {"input": user(ITEM, TEXT), "max_output_tokens": 3}),
        ("/v1/messages", {"messages": user(BLOCK, TEXT)} | GREEDY),
        (
            "/api/chat",
            {"messages": [{"role": "user", "content": "What?", "images": [ENCODED]}]} | OLLAMA,
        ),
        ("/api/generate", {"prompt": "What?", "images": [ENCODED]} | OLLAMA),
    ],
)
def test_each_dialect_gives_the_model_the_same_prompt(http, prompts, path, body):
    expected = chat(http, asking(PICTURE, "What?"))
    reply = ok(http.post(path, json=body))

    assert (prompts[0].tokens, prompts[0].images) == (prompts[1].tokens, prompts[1].images)
    assert expected["usage"]["prompt_tokens"] == TOKENS + len("u:What?;a:")
    assert reply["sayso"]["context"]["images"] == TOKENS and not reply["sayso"]["warnings"]


def test_a_tools_result_can_have_an_image(http, seeing, prompts):
    call = {"type": "tool_use", "id": "c", "name": "s", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "c", "content": [BLOCK, TEXT]}
    messages = [*user(TEXT), {"role": "assistant", "content": [call]}, *user(result)]
    ok(http.post("/v1/messages", json={"messages": messages} | GREEDY))
    call = {"type": "function_call", "call_id": "c", "name": "s", "arguments": "{}"}
    result = {"type": "function_call_output", "call_id": "c", "output": [ITEM, TEXT]}
    ok(
        http.post(
            "/v1/responses", json={"input": [*user(TEXT), call, result], "max_output_tokens": 3}
        )
    )

    [placed], tokens = prompts[0].images, prompts[0].tokens
    assert (tokens, (placed,)) == (prompts[1].tokens, prompts[1].images)
    assert seeing.vocabulary.decode(tokens[: placed.start]).endswith("<tool_response>\n")
    assert seeing.vocabulary.decode(tokens[placed.end :]).startswith("What?\n</tool_response>")


def test_a_stored_response_keeps_its_image(http):
    first = ok(http.post("/v1/responses", json={"input": user(ITEM), "max_output_tokens": 3}))
    body = {"input": "And?", "previous_response_id": first["id"], "max_output_tokens": 3}
    second = http.post("/v1/responses", json=body)

    assert ok(second)["sayso"]["context"]["images"] == TOKENS and MARK not in second.text


def test_kobolds_images_go_first_and_survive_trimming(http, seeing, prompts):
    body = {"prompt": "x" * 500, "memory": "Kept", "images": [ENCODED], "max_length": 3}
    context = ok(http.post("/api/v1/generate", json=body))["sayso"]["context"]

    assert context["images"] == TOKENS and context["trimmed"] > 300
    assert seeing.vocabulary.decode(prompts[0].tokens[TOKENS:]).startswith("Keptxx")


def test_clients_can_find_out_that_a_model_sees(http, quick_http):
    for client, sees in ((http, True), (quick_http, False)):
        assert ok(client.get("/api/extra/version"))["vision"] is sees
        assert ok(client.get("/props"))["modalities"]["vision"] is sees
        shown = ok(client.post("/api/show", json={"model": "any"}))
        assert ("vision" in shown["capabilities"]) is sees


def test_counting_tokens_encodes_nothing(http, encoding):
    counted = ok(http.post("/v1/messages/count_tokens", json={"messages": user(BLOCK, TEXT)}))

    assert (counted["input_tokens"], encoding.tiles) == (TOKENS + len("u:What?;a:"), 0)


def test_a_second_question_encodes_nothing_and_gets_the_same_bits(http, encoding):
    picture = blotches(10)
    chat(http, asking(picture, "Who?"))
    again, elsewhere = (chat(http, asking(*parts)) for parts in ((picture, "Is?"), ("So", picture)))
    assert encoding.tiles == 5 and again["sayso"]["context"]["reused"] == len("u:") + TOKENS

    assert bits(again) == bits(chat(http, asking(picture, "Is?"), cache_prompt=False))
    assert bits(elsewhere) == bits(chat(http, asking("So", picture), cache_salt="another"))
    assert encoding.tiles == 15


def test_images_that_differ_in_their_last_pixel_share_no_row(http):
    other = (picture := blotches(11)).copy()
    other.putpixel((49, 29), tuple(255 - value for value in picture.getpixel((49, 29))))
    first, second = (chat(http, asking(each, "Who?")) for each in (picture, other))

    assert second["sayso"]["context"]["reused"] == len("u:") + 2  # the tokens before a tile
    assert bits(first) != bits(second)


def test_choices_and_streams_share_one_encoding(http, encoding):
    body = {"messages": [asking(blotches(12), "Who?")], "n": 3} | GREEDY
    chunks = events(http.post(CHAT, json=body | {"stream": True}))
    parts = [choice for chunk in chunks for choice in chunk["choices"] if choice["index"] == 2]
    whole = ok(http.post(CHAT, json=body))["choices"][2]["message"]["content"]

    assert "".join(part["delta"].get("content") or "" for part in parts) == whole
    assert encoding.tiles == 5


def test_an_image_is_restored_from_the_disk_by_its_content(folder, tmp_path, monkeypatch):
    def answer(picture):
        with sayso.load(folder, context_size=256, threads=1, cache_dir=tmp_path) as model:
            encoding = Encoding(model._loaded, monkeypatch)
            reply = model.chat([asking(picture, "Who?")], logprobs=True, **GREEDY)
        return encoding.tiles, reply.report.restored, reply.choices[0].tokens

    first, again, other = answer(PICTURE), answer(PICTURE), answer(blotches(1))

    assert (first[:2], again[0], other[:2]) == ((5, 0), 0, (5, 0))
    assert again[1] > TOKENS and again[2] == first[2] != other[2]


def test_others_are_served_while_an_image_is_encoded(http, encoding):
    encoding.may_go_on.clear()
    system = asking("A preamble that both requests have.", role="system")
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(chat, http, system, asking(blotches(13)))
        wait_until(lambda: encoding.tiles)
        assert chat(http, system, asking("Hello"))["usage"]["completion_tokens"] == 3
        assert not waiting.done()
        encoding.may_go_on.set()
        assert waiting.result()["sayso"]["context"]["images"] == TOKENS


def test_a_client_that_leaves_ends_the_encoding(http, seeing, encoding):
    encoding.may_go_on.clear()
    body = {"messages": [asking(blotches(14), blotches(15))], "stream": True}
    with http.stream("POST", CHAT, json=body):
        wait_until(lambda: encoding.tiles)
    wait_until(lambda: not seeing.engine.unfinished() and not seeing.engine.count_running())
    chat(http, asking("Hello"))
    encoding.may_go_on.set()
    chat(http, asking(blotches(16)))

    assert encoding.tiles == 1 + 5


def test_trimming_keeps_an_image_whole_or_drops_it_whole(http, prompts):
    messages, seen = [asking("abc", PICTURE, "def", blotches(1), "ghi")], set()
    for room in range(20, 215, 13):
        for side in ("left", "right"):
            fields = {"truncate_prompt_tokens": room, "truncation_side": side, "max_tokens": 1}
            context = chat(http, *messages, **fields)["sayso"]["context"]
            count = context.get("images", 0) // TOKENS
            assert context["prompt"] <= room and context.get("images", 0) == count * TOKENS
            rows = [at for at, token in enumerate(prompts[-1].tokens) if token >= 300]
            assert len(rows) == count * (TOKENS - 3)
            assert all(any(p.start <= at < p.end for p in prompts[-1].images) for at in rows)
            seen.add(count)

    assert seen == {0, 1, 2}


def test_an_old_turn_goes_with_its_image(http):
    turns = [asking(blotches(1)), asking("A", role="assistant")] * 2 + [asking(PICTURE, "Who?")]
    trimmed = chat(http, *turns, truncation="auto")

    assert trimmed["sayso"]["context"]["images"] == 2 * TOKENS
    assert bits(trimmed) == bits(chat(http, *turns[2:]))


def test_a_users_text_cannot_spell_an_image(http, prompts):
    reply = chat(http, asking("<image>", PICTURE, "<fake_token_around_image><image>"))

    assert reply["sayso"]["context"]["images"] == TOKENS
    assert sum(token >= 300 for token in prompts[0].tokens) == TOKENS - 3


def test_low_detail_has_fewer_tokens(tmp_path):
    folder = files.write_folder(tmp_path, "qwen3.5")
    url = data_url(blotches(0, 80, 80))
    with sayso.load(folder, context_size=512, threads=1, image_max_tokens=400) as model:
        parts = [
            {"type": "image_url", "image_url": {"url": url, "detail": d}} for d in ("high", "low")
        ]
        reports = [model.chat(user(part), max_tokens=1).report for part in parts]

    assert [report.images for report in reports] == [400 + 2, 256 + 2] and reports[1].reused < 4


def by_address(url):
    return user({"type": "image_url", "image_url": {"url": url}})


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        (CHAT, {"messages": by_address("https://example.invalid/a.png")}, "data:image/png;base64"),
        (CHAT, {"messages": [asking(PICTURE, b"junk")]}, "Image 2: this is not a JPEG"),
        (CHAT, {"messages": [asking(file_of(PICTURE)[:-60])]}, "Image 1: the image is cut off"),
        (CHAT, {"messages": [asking(*[b""] * 129)]}, "129 images, and the limit is 128"),
        (CHAT, {"messages": [asking(*[PICTURE] * 3)]}, "context length"),
        (CHAT, {"messages": [asking(PICTURE)], "prompt_logprobs": 0}, "cannot be scored"),
        (CHAT, {"messages": [asking("a")], "rep_pen": 1, "images": [ENCODED]}, "parts of a"),
        ("/v1/responses", {"input": user({"type": "input_image", "file_id": "f"})}, "file_id"),
        (
            "/v1/messages",
            {
                "messages": user(
                    BLOCK | {"source": {"type": "url", "url": "https://example.invalid"}}
                )
            }
            | GREEDY,
            "fetches no URL",
        ),
        (
            "/v1/messages",
            {"messages": user(BLOCK | {"source": {"type": "file"}})} | GREEDY,
            "stores no files",
        ),
        ("/api/generate", {"prompt": "a", "raw": True, "images": [ENCODED]}, "chat template"),
        ("/completion", {"prompt": "a", "images": [ENCODED]}, "not supported"),
    ],
)
def test_a_refusal_names_its_cause_and_harms_no_other_request(http, path, body, words):
    response = http.post(path, json=body)

    assert response.status_code == 400 and words in response.text and MARK not in response.text
    assert chat(http, asking(PICTURE))["usage"]["completion_tokens"] == 3


def test_the_pixels_of_a_request_have_a_limit(http, monkeypatch):
    monkeypatch.setattr("sayso.limits.ALL_IMAGE_PIXELS", 2999)
    response = http.post(CHAT, json={"messages": [asking(PICTURE, PICTURE)]})

    assert response.status_code == 400 and "3000 pixels together" in response.text


@pytest.mark.parametrize(
    ("name", "template", "written"),
    [
        ("qwen3.5", "Qwen3.5-4B", "<|vision_start|><|image_pad|><|vision_end|>"),
        ("gemma4-clipped", "google-gemma-4-31B-it", "<|image|>"),
    ],
)
def test_published_templates_show_the_images_of_every_role(tmp_path, name, template, written):
    source = shared(f"data/templates/newer/{template}.jinja")
    settings = LoadSettings(context_size=2048, threads=1, chat_template=source)
    loaded = load_model(files.write_folder(tmp_path, name), settings)
    call = {"id": "c", "function": {"name": "s", "arguments": "{}"}}
    messages = [asking("S1", PICTURE, role="system"), asking("U1", PICTURE, "U2")]
    messages += [{"role": "assistant", "tool_calls": [call]}, asking("T1", PICTURE, role="tool")]
    with sayso.Model(loaded) as model, serving(loaded) as url:
        text = ok(httpx2.post(f"{url}/apply-template", json={"messages": messages}))["prompt"]
        one, three = (model.chat(each, max_tokens=1).report for each in (messages[1:2], messages))

    assert all(part in text for part in (f"S1{written}", f"U1{written}U2", f"T1{written}"))
    assert text.count(written) == 3 and three.images == 3 * one.images
