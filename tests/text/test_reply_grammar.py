"""What an assistant's turn may be in each call format, whether or not its markers are tokens."""

import pytest
from tokenizers import AddedToken, Tokenizer

from sayso.prompts.infill import infill_tokens
from sayso.prompts.reply_grammar import ReplyGrammar, closed
from sayso.prompts.tools import HERMES, LLAMA3, MISTRAL
from sayso.sampling.grammar import choice
from sayso.text.tokenizer_lexicon import TokenizerLexicon
from sayso.text.vocabulary import Conventions, Vocabulary
from tests.support.data import TOOLS
from tests.support.grammars import Judge

FUNCTIONS = [tool["function"] for tool in TOOLS]
MARKERS = ["<tool_call>", "</tool_call>", "[TOOL_CALLS]", "<think>", "</think>"]
formats = pytest.mark.parametrize("format", [HERMES, LLAMA3, MISTRAL], ids=lambda f: f.opener)


def vocabulary_with(folder, spellings, special):
    added = [AddedToken(spelling, special=special, normalized=False) for spelling in spellings]
    tokenizer = Tokenizer.from_file(folder / "tokenizer.json")
    return Vocabulary(TokenizerLexicon(tokenizer, added), Conventions(ends=[2]))


@pytest.fixture(scope="module", params=["text", "added tokens", "control tokens"])
def allows(request, smollm_folder):
    spellings = [] if request.param == "text" else MARKERS
    judge = Judge(vocabulary_with(smollm_folder, spellings, request.param == "control tokens"))

    def allows(
        text,
        format=None,
        thinking="no",
        content=None,
        functions=FUNCTIONS,
        must=False,
        parallel=True,
    ):
        turn = ReplyGrammar(judge.vocabulary, thinking, format)
        return judge.accepts(turn.build(content, functions, must, parallel), text)

    return allows


def written(format, *all_arguments, name="weather"):
    calls = [f'{{"name": "{name}", "{format.arguments_key}": {item}}}' for item in all_arguments]
    return format.before + (format.between or "; ").join(calls) + format.after


OSLO = '{"city": "Oslo"}'


@formats
def test_once_a_call_begins_it_is_held_to_a_tool(allows, format):
    assert allows("It is cold.", format)
    assert allows(written(format, OSLO), format)
    assert allows(written(format, "{}", name="clock"), format)
    assert not allows(written(format, OSLO, name="other"), format)
    for arguments in ('{"city": "Rome"}', "{}", '{"city": "Oslo", "day": 1}'):
        assert not allows(written(format, arguments), format)
        assert allows("Sure. " + written(format, arguments), format) == format.only_at_start


@formats
def test_each_tool_choice(allows, format):
    once, twice = written(format, OSLO), written(format, OSLO, OSLO)

    assert allows(once, format, must=True) and not allows("No.", format, must=True)
    assert allows("No.", format, functions=[]) and not allows(once, format, functions=[])
    assert allows(twice, format) == (format.between is not None)
    assert not allows(twice, format, parallel=False)


@formats
def test_a_reply_can_be_a_call_or_match_its_constraint(allows, format):
    content = choice(["yes"])

    assert allows("yes", format, content=content) and not allows("no", format, content=content)
    assert allows(written(format, OSLO), format, content=content)


def test_a_constraint_applies_after_the_reasoning(allows):
    content = choice(["yes"])

    assert allows("<think>\nno?\n</think>\n\nyes", thinking="possible", content=content)
    assert allows("yes", thinking="possible", content=content)
    assert allows("no?</think>yes", thinking="open", content=content)
    assert not allows("<think>yes</think>no", thinking="possible", content=content)
    assert not allows("yes", thinking="open", content=content)


@formats
def test_calls_follow_the_reasoning(allows, format):
    for must in (False, True):
        assert allows(
            "<think>\nHm.\n</think>\n\n" + written(format, OSLO), format, "possible", must=must
        )
    assert allows("<think>\nHm.\n</think>\n\nIt is cold.", format, "possible")
    assert not allows("<think></think>\n\n" + written(format, "{}"), format, "possible")


def test_a_schema_is_closed_unless_it_says_otherwise():
    inner = {"properties": {"properties": {"type": "object"}}, "required": ["b"]}
    schema = {"properties": {"a": {"items": inner}}, "additionalProperties": True}

    shut = {
        "properties": {"properties": {"type": "object"}, "b": {}},
        "additionalProperties": False,
    }
    assert closed(schema) == schema | {"properties": {"a": {"items": inner | shut}}}


def test_fill_in_the_middle_uses_the_models_own_tokens(smollm_folder):
    family = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]
    vocabulary = vocabulary_with(smollm_folder, family, special=True)
    tokens = infill_tokens(vocabulary, "def f(<|im_end|>", "):", "suffix")

    assert (
        vocabulary.decode(tokens) == "<|fim_prefix|>def f(<|im_end|><|fim_suffix|>):<|fim_middle|>"
    )
    assert sum(token in vocabulary.controls for token in tokens) == 3
