"""Published chat templates, each with a made-up vocabulary and a model that copies a text.

SAYSO_TEMPLATES names a further folder of templates to test, and makes the tests more thorough.
"""

import json
import os
import re
from functools import cache
from pathlib import Path

import pytest

from sayso.prompts.chat import ChatPrompts
from sayso.prompts.conversation import Conversation, Reasoning, Tool, past_call
from sayso.prompts.formats.probes import common_start
from sayso.prompts.raw import RawPrompts
from sayso.sampling.constraint import Compiler
from sayso.text.lexicon import PlainLexicon
from sayso.text.vocabulary import Conventions, Vocabulary
from tests.support.data import SHARED

IS_THOROUGH = "SAYSO_TEMPLATES" in os.environ
_FOLDERS = [SHARED / "data/templates", *filter(None, [os.environ.get("SAYSO_TEMPLATES")])]
PATHS = {path.stem: path for folder in _FOLDERS for path in sorted(Path(folder).rglob("*.jinja"))}
# These are for speech and translation, and take no chats.
NAMES = [name for name in PATHS if not re.search("-tts$|-ASR$|translategemma", name)]
QUESTION = {"role": "user", "content": "Why?"}

_MARKER = re.compile(r'<\|"\|>|｜DSML｜|\]<\]minimax\[>\[|\[e~\[|<[^<>\s="\'{}]+>|\[/?[A-Z_]+\]')
# As the files of these models say.
_ENDS = (
    *("</s>", "<seed:eos>", "[e~[", "<end_of_sentence>", "<|ifm|im_end|>", "<SPECIAL_12>", "<sep>"),
    *("<｜end▁of▁sentence｜>", "<|role_end|>", "</assistant>", "<｜hy_eos:opensource｜>"),
)


class Bytes(PlainLexicon):
    def __init__(self, controls=()):
        controls = dict.fromkeys(["<s>", "</s>", *controls])
        self.pieces = [*(bytes([byte]) for byte in range(256)), *map(str.encode, controls)]
        self.added = {spelling: id for id, spelling in enumerate(controls, 256)}
        self.controls = frozenset(self.added.values())

    def encode_plain(self, text):
        return list(text.encode())


def source_of(name):
    if name not in PATHS:
        pytest.skip(f"The template {name} is not here.")
    return PATHS[name].read_text()


@cache
def _model_of(name, has_controls):
    return Copyist(source_of(name), model_of(name, False) if has_controls else None)


def model_of(name, has_controls=True):
    return _model_of(name, has_controls)


class Copyist:
    def __init__(self, source, plain):
        """`plain` has the same template, with markers that are not tokens. None makes that one."""
        markers, self._has_controls = [], plain is not None
        if plain:  # some templates put their markers together from parts
            call = past_call("", "f", {})
            markers = _MARKER.findall(source + plain.written([Tool(name="f")], tool_calls=[call]))
        lexicon = Bytes(markers)
        ends = [id for spelling, id in lexicon.added.items() if spelling in _ENDS]
        conventions = Conventions(named={"bos": 256, "eos": 257}, ends=ends)
        self.vocabulary = vocabulary = Vocabulary(lexicon, conventions)
        self.chat = ChatPrompts(vocabulary, RawPrompts(vocabulary, 1 << 20), {"default": source})
        template = self.chat._templates["default"]
        self.format = template.variant(template.reasoning.switched_on).format
        self._compiler = Compiler(vocabulary, len(vocabulary.pieces))
        longest_first = sorted(map(str.encode, lexicon.added), key=len, reverse=True)
        self._control = re.compile(b"|".join(map(re.escape, longest_first)))

    def conversation(self, *replies, tools=(), **fields):
        fields = {"callable": tools, "reasoning": Reasoning(enabled=True)} | fields
        return Conversation(messages=[QUESTION, *replies], tools=tools, **fields)

    def written(self, tools=(), **message):
        """The template's own text for a reply, from the end of the prompt on."""
        prompt = self.chat.text(self.conversation(tools=tools))
        reply = {"role": "assistant", "content": ""} | message
        whole = self.chat.text(self.conversation(reply, tools=tools, add_generation_prompt=False))
        prompt, whole = (text.partition(QUESTION["content"])[2] for text in (prompt, whole))
        text = whole.removeprefix(common_start(prompt, whole))
        text = text.removeprefix("<|CHATBOT_TOKEN|>")  # Command R+ ends a prompt with instructions
        close = self.format.thought.close
        if self.format.start_after(prompt) == "thinking" and close.strip() not in text:
            return close + text  # the template leaves reasoning out of the history
        return text

    def copy(self, turn, text):
        """Writes as much of the text as the grammar allows. Also says whether it may end there."""
        constraint = turn.grammar and self._compiler.compile(turn.grammar).copy()
        tokens, rest, whole = [], text.encode(), None
        while rest and not (constraint and constraint.is_complete):
            mask = constraint and constraint.allowed()
            controls = (
                [self.vocabulary.added[m[0].decode()]] if (m := self._control.match(rest)) else []
            )
            if controls and controls[0] in self.vocabulary.ends and (not mask or _has(mask, 257)):
                break
            token = next((t for t in [*controls, rest[0]] if not mask or _has(mask, t)), None)
            if token is None:
                break
            if constraint:
                constraint.advance(token)
            tokens.append(token)
            rest = rest[len(self.vocabulary.piece(token)) :]
            if constraint and not self._has_controls and constraint.matches:
                whole = len(tokens)  # what ends the turn is text too, and may begin like a call
        if whole and len(rest) + len(tokens) - whole < 128:
            tokens, constraint = tokens[:whole], None
        hidden = self.vocabulary.controls - turn.shown_controls
        shown = self.vocabulary.join(token for token in tokens if token not in hidden)
        return shown.decode(errors="ignore"), not constraint or constraint.matches

    def reply(self, turn, text):
        """What a client gets, or None if the grammar does not allow the text."""
        shown, may_end = self.copy(turn, text)
        return parse(turn, [shown]) if may_end else None


def _has(mask, token):
    return bool(mask[token // 8] >> token % 8 & 1)


def parse(turn, pieces):
    parser = turn.new_parser()
    results = [parser.feed(piece) for piece in pieces] + [parser.feed("", final=True)]
    calls = {}
    for number, name, arguments in (part for result in results for part in result.calls):
        assert (name is None) == (number in calls)
        calls.setdefault(number, [name, ""])[1] += arguments
    reasoning = "".join(result.reasoning for result in results)
    return reasoning, "".join(result.content for result in results), [*map(tuple, calls.values())]


def typed(calls):
    """In a form in which 1, 1.0 and true differ."""
    return [
        (name, json.dumps(json.loads(given) if isinstance(given, str) else given, sort_keys=True))
        for name, given in calls
    ]
