from tests.support.data import QUESTION
from tests.support.serving import joined, text, warning_codes

ASTRONAUT = "A profession that involves going to space is an"
HEAL = {"token_healing": True}


def test_a_trailing_space_is_not_repeated_and_the_text_goes_on_as_without_it(complete):
    clean, healed = complete(ASTRONAUT), complete(ASTRONAUT + " ", **HEAL)

    assert " " + text(healed) == text(clean)
    assert text(healed) != text(complete(ASTRONAUT + " "))
    assert joined(complete(ASTRONAUT + " ", **HEAL, stream=True)) == text(healed)
    assert warning_codes(healed) == []


def test_text_offsets_and_usage_read_as_if_the_prompt_were_untouched(complete):
    prompt = "The capital of France is Par"
    plain, healed = complete(prompt, logprobs=0), complete(prompt, logprobs=0, **HEAL)
    context = healed["sayso"]["context"]

    assert text(healed).startswith("is")
    assert text(complete(prompt, echo=True, **HEAL)) == prompt + text(healed)
    assert healed["choices"][0]["logprobs"]["text_offset"][:2] == [len(prompt), len(prompt) + 2]
    assert healed["usage"]["total_tokens"] == plain["usage"]["total_tokens"]
    assert context["reused"] + context["processed"] == plain["usage"]["prompt_tokens"]


def test_a_token_that_only_repeats_the_healed_bytes_is_not_counted(complete):
    reply = complete("1, 2, 3, 4, ", max_tokens=2, logprobs=0, **HEAL)

    assert text(reply) == "5,"
    assert reply["choices"][0]["logprobs"]["tokens"] == ["5", ","]


def test_stops_and_constraints_begin_after_the_healed_bytes(complete):
    prompt = "The capital of France is "

    assert text(complete(prompt, stop=[" ", "."], **HEAL)) == "Paris"
    chosen = complete(prompt, guided_choice=["Rome", "Paris"], return_token_ids=True, **HEAL)
    assert (text(chosen), len(chosen["choices"][0]["token_ids"])) == ("Paris", 1)


def test_token_ids_and_scoring_are_never_healed(complete, model):
    prompt = ASTRONAUT + " "
    score = {"echo": True, "logprobs": 1}

    assert text(complete(model.tokenize(prompt), **HEAL)) == text(complete(prompt))
    assert complete(prompt, **score, **HEAL)["choices"] == complete(prompt, **score)["choices"]


def test_the_servers_default_can_be_overridden(complete, loaded, monkeypatch):
    prompt = ASTRONAUT + " "
    healed, plain = text(complete(prompt, **HEAL)), text(complete(prompt))
    monkeypatch.setattr(loaded, "heals_by_default", True)

    assert (text(complete(prompt)), text(complete(prompt, token_healing=False))) == (healed, plain)


def test_a_continued_message_is_healed(chat):
    begun = [*QUESTION, {"role": "assistant", "content": "The capital of France is "}]
    reply = chat(begun, extra_body=HEAL | {"continue_final_message": True})

    assert reply.choices[0].message.content == "Paris."
