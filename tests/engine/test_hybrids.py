"""A hybrid with a real vocabulary and template, driven as agents and evaluation tools drive it."""

import json
import re

import pytest

import sayso
from tests.models import families
from tests.support.data import STORY

# Like Qwen3.5's: the reply opens with a thought, which the history leaves out.
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n{% endif %}"
)


@pytest.fixture(scope="module")
def hybrid(tmp_path_factory):
    config = families.CONFIGS["qwen3.5-text"] | {"max_position_embeddings": 2048}
    folder = families.write_folder(tmp_path_factory.mktemp("hybrid"), "qwen3.5-text", config)
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    for marker in ("<|im_start|>", "<|im_end|>"):
        id = vocabulary.pop(tokenizer["model"]["merges"].pop().replace(" ", ""))
        flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
        vocabulary[marker] = id
        tokenizer["added_tokens"].append({"id": id, "content": marker, "special": True} | flags)
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    settings = {"eos_token": "<|im_end|>", "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    with sayso.load(folder, threads=1) as model:
        yield model


def turn(role, number):
    return {"role": role, "content": f"{number}: {STORY[:80]}"}


def history(turns):
    messages = [turn("system", 0)]
    for number in range(turns):
        messages += [turn("user", number), turn("assistant", number)]
    return messages[:-1]


def length(hybrid, messages):
    """Up to the token that closes the last message."""
    prompt = hybrid.chat(messages, max_tokens=1, cache_prompt=False).report.prompt
    return prompt - len(hybrid.tokenize("\n<|im_start|>assistant\n<think>\n"))


def test_a_turn_resumes_from_the_last_question_with_other_requests_between(hybrid):
    for turns in (1, 2, 3):
        report = hybrid.chat(history(turns), max_tokens=20, cache_salt="turns").report
        hybrid.generate(f"{turns} unrelated words", max_tokens=5, cache_salt="turns")

        assert report.reused == (length(hybrid, history(turns - 1)) if turns > 1 else 0)


def test_an_edit_resumes_from_the_start_of_its_message(hybrid):
    messages = history(4)
    hybrid.chat(messages, max_tokens=2, cache_salt="edit")
    messages[3] = {"role": "user", "content": "No."}
    options = {"max_tokens": 8, "seed": 1, "logprobs": True}
    edited = hybrid.chat(messages, **options, cache_salt="edit")
    cold = hybrid.chat(messages, **options, cache_prompt=False)

    assert edited.report.reused == length(hybrid, messages[:3])
    assert edited.choices[0].tokens == cold.choices[0].tokens


def test_nothing_is_kept_of_a_request_that_says_so(hybrid):
    hybrid.generate(STORY, max_tokens=2, cache_prompt=False, cache_salt="private")

    assert hybrid.generate(STORY, max_tokens=2, cache_salt="private").report.reused == 0


@pytest.mark.parametrize("together", [True, False])
def test_scored_choices_share_their_context(hybrid, together):
    context = hybrid.tokenize(STORY)[:200]
    prompts = [[*context, ending, 70, 71] for ending in (65, 66, 67, 68)]
    options = {"max_tokens": 0, "prompt_logprobs": 1}
    salt = f"scored {together}"
    if together:
        replies = [hybrid.generate(prompts, **options, cache_salt=salt)]
    else:
        replies = [hybrid.generate(prompt, **options, cache_salt=salt) for prompt in prompts]
    cold = hybrid.generate(prompts[-1], **options, cache_prompt=False)

    # One after another, only the second shows where the context ends.
    sharers = 3 if together else 2
    assert sum(reply.report.reused for reply in replies) == sharers * (len(context) - 1)
    assert replies[-1].choices[-1].prompt_scores == cold.choices[0].prompt_scores


def test_a_constraint_holds_over_its_forced_tokens(hybrid):
    pattern = r"The answer is (yes|no), and that is [0-9]{2} per cent sure\."
    [choice] = hybrid.generate("Well?", guided_regex=pattern, max_tokens=80, seed=3).choices

    assert re.fullmatch(pattern, choice.text)


def test_a_banned_phrase_rewinds_the_state(hybrid):
    options = {"guided_regex": "[a-f]{40}", "max_tokens": 60, "seed": 5, "logprobs": 0}
    phrase = hybrid.generate(STORY, **options).choices[0].text[10:14]
    [choice] = hybrid.generate(STORY, **options, banned_strings=[phrase]).choices
    prompt = hybrid.tokenize(STORY) + [token.id for token in choice.tokens]
    [scored] = hybrid.generate(prompt, max_tokens=0, prompt_logprobs=0, cache_prompt=False).choices

    assert phrase not in choice.text
    assert scored.prompt_scores[-len(choice.tokens) :] == [token.score for token in choice.tokens]
