"""Any history reaches the model whole, in any template, and its start stays as the chat grows."""

from itertools import product
from random import Random

import pytest

from sayso.prompts.chat import ChatPrompts
from sayso.prompts.conversation import ChatDefaults, Conversation, Tool, past_call
from sayso.prompts.raw import RawPrompts
from sayso.text.vocabulary import Conventions, Vocabulary
from tests.text.templates import IS_THOROUGH, NAMES, Bytes, model_of

ROLES = {"s": "system", "d": "developer", "u": "user", "a": "assistant", "r": "tool"}
TOOLS = [
    Tool(name="look", description="Look.", parameters={"properties": {"at": {"type": "string"}}})
]
_RANDOM = Random(0)
ORDERS = [
    *("suasu", "ssdu", "ucr", "uCrru", "uCrrcra", "ucsru", "ucu", "sucrsu", "ueu", "sa", "uru"),
    *(
        "".join(order)
        for size in range(1, 2 + IS_THOROUGH)
        for order in product("suarc", repeat=size)
    ),
    *("".join(_RANDOM.choices("sduuaarrcC", k=7)) for _ in range(30 if IS_THOROUGH else 2)),
]


def history(order):
    """c is a message with a call, C one with two, and e an empty one. Also gives their texts."""
    messages, words, ids = [], [], []
    for at, role in enumerate(order):
        message = {"role": ROLES.get(role, "assistant"), "content": f"word{at}x" * (role != "e")}
        words += [message["content"]] * (role != "e")
        if role in "cC":
            ids = [f"call_{at}_{n}" for n in range(1 + (role == "C"))]
            message["tool_calls"] = [past_call(id, "look", {"at": f"at_{id}"}) for id in ids]
            words += [f"at_{id}" for id in ids]
        elif role == "r" and ids:
            message["tool_call_id"] = ids.pop(0)
        messages.append(message)
    return messages, words


def codes(turn):
    return [warning.code for warning in turn.warnings]


@pytest.mark.parametrize("name", NAMES)
def test_no_text_is_lost_in_any_order_of_roles(name):
    chat = model_of(name).chat
    for order in ORDERS:
        messages, words = history(order)
        for tools in ([], TOOLS):
            text = chat.text(Conversation(messages=messages, tools=tools))
            assert [word for word in words if word not in text] == [], (order, tools)


# Mistral Nemo's template itself moves the system message to the last question.
@pytest.mark.parametrize("name", [name for name in NAMES if "Mistral-Nemo" not in name])
def test_a_late_system_message_leaves_the_earlier_turns_as_they_were(name):
    def start(order):
        text = model_of(name).chat.text(Conversation(messages=history(order)[0]))
        return text.partition("word4x")[0]

    assert start("ssuau") == start("ssuauasu") == start("ssuaudu")


def test_a_change_is_reported_and_only_a_change():
    def warnings(name, order):
        return model_of(name).chat.build(Conversation(messages=history(order)[0])).warnings

    [warning] = warnings("deepseek-ai-DeepSeek-R1-Distill-Qwen-32B", "suasu")
    assert warning.code == "roles_fitted" and "late system message" in warning.message
    assert not warnings("deepseek-ai-DeepSeek-R1-Distill-Qwen-32B", "suau")
    assert not warnings("Qwen-Qwen2.5-7B-Instruct", "suasuu")
    [warning] = warnings("google-gemma-2-2b-it", "uu")
    assert "user messages in a row" in warning.message


def test_content_that_a_template_would_drop_stands_where_the_model_wrote_it():
    text = model_of("openai-gpt-oss-120b").chat.text(Conversation(messages=history("ucrau")[0]))

    assert "commentary<|message|>word1x<|end|><|start|>assistant to=functions.look<|" in text
    assert "<|start|>functions.look to=assistant" in text


def test_a_call_that_was_cut_off_is_still_history():
    call = {
        "role": "assistant",
        "content": "",
        "tool_calls": [past_call("1", "look", '{"at": "Os')],
    }
    messages = [*history("u")[0], call, *history("u")[0]]

    assert '"Os' in model_of("Qwen3.5-4B").chat.text(Conversation(messages=messages))


def chat_with(source, defaults=None, **conventions):
    vocabulary = Vocabulary(Bytes(), Conventions(named={"bos": 256}, **conventions))
    return ChatPrompts(vocabulary, RawPrompts(vocabulary, 4096), {"default": source}, defaults)


PLAIN = "{% for m in messages %}[{{ m.content }}]{% endfor %}{{ '[' if add_generation_prompt }}"


def test_a_final_assistant_message_is_continued_only_if_that_is_asked_for():
    messages = history("ua")[0]
    prefilling = chat_with(PLAIN, ChatDefaults(prefill_assistant=True))
    declined = Conversation(messages=messages, continue_final_message=False)

    [warning] = chat_with(PLAIN).build(Conversation(messages=messages)).warnings
    assert "continue_final_message" in warning.message
    assert prefilling.text(Conversation(messages=messages)) == "[word0x][word1x"
    assert prefilling.text(declined) == "[word0x][word1x]["
    assert not prefilling.build(Conversation(messages=messages)).warnings


@pytest.mark.parametrize("source", [PLAIN, "{{ bos_token }}" + PLAIN])
@pytest.mark.parametrize("wrap", [False, True])
def test_a_file_that_asks_for_a_bos_gets_exactly_one(source, wrap):
    chat, conversation = chat_with(source, prefix=[256]), Conversation(messages=history("u")[0])

    assert chat.tokens(conversation, wrap) == [256, *b"[word0x]["]
    assert chat.build(conversation, wrap=wrap).prompt.tokens == (256, *b"[word0x][")


@pytest.mark.parametrize("name", NAMES)
def test_a_chat_has_a_token_at_which_to_keep_a_checkpoint_between_its_turns(name):
    model = model_of(name)
    text = model.chat.text(Conversation(messages=history("uau")[0]))
    between = text.partition("word1x")[2].partition("word2x")[0]
    ends = model.vocabulary.message_ends()

    assert between == "\n\nUser: " or ends & {*model.vocabulary.encode(between)}
    assert not ends & {*model.vocabulary.encode("A paragraph.\n\nAnother.")}
