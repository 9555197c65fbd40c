"""Small conversations, made of words that no template contains, to see what a template does."""

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import product, takewhile
from typing import Any

from sayso.errors import RequestError
from sayso.prompts.conversation import Message, Messages, Tool, past_call
from sayso.prompts.formats.description import ID, INDEX, MARKER, NAME
from sayso.prompts.formats.shape import REASONING_KEYS, Shape
from sayso.prompts.template import ChatTemplate

QUESTION, CONTENT, REASONING, TEXT = "Qzquestion", "Qzcontent", "Qzreasoning", "Qztext"
KEYS, NUMBERS = ("qzalpha", "qzbeta"), (731101, 731202)
NAMES, IDS = ("qzfirst", "qzsecond"), ("qzcallone", "qzcalltwo")
ONE_ARGUMENT = {KEYS[0]: NUMBERS[0]}

_PARAMETERS = {
    "type": "object",
    "properties": {key: {"type": "string", "description": "A value."} for key in KEYS},
    "required": [],
}
_TOOLS = [Tool(name=name, description="A tool.", parameters=_PARAMETERS) for name in NAMES]
_UNIT = re.compile(rf"{MARKER.pattern}|\w+|.", re.DOTALL)
_COUNTER = re.compile(r'(?<=[":])\d(?=["<])')


def user(content: str = QUESTION) -> Message:
    return {"role": "user", "content": content}


def assistant(*arguments: Mapping[str, Any], content: str = "", reasoning: str = "") -> Message:
    """With a call for each set of arguments."""
    calls = [past_call(*call) for call in zip(IDS, NAMES, arguments, strict=False)]
    optional = {"tool_calls": calls, "reasoning_content": reasoning}
    return {"role": "assistant", "content": content} | {k: v for k, v in optional.items() if v}


def result(content: str) -> Message:
    return {"role": "tool", "content": content, "tool_call_id": IDS[0]}


class Prober:
    def __init__(self, template: ChatTemplate, variables: Mapping[str, Any]) -> None:
        self.template = template
        self._variables = variables
        self.shape = Shape()
        # Some templates that are meant for tools go through them without looking.
        self.no_tools: list[Any] | None = None
        if not self.render([user()], has_tools=False):
            self.no_tools = []
        if QUESTION not in self.render([user()], has_tools=False):
            self.shape = Shape(content_in_parts=True)
            self.shape = Shape(content_in_parts=QUESTION in self.render([user()], has_tools=False))
        self.has_tools = True
        self.has_tools = NAMES[0] in self.render([user()])

    def render(
        self, messages: Messages, *, prompts: bool = True, has_tools: bool = True, **more: Any
    ) -> str:
        """Empty if the template refuses."""
        tools = [tool.for_template() for tool in _TOOLS if has_tools and self.has_tools]
        variables = {"tools": tools or self.no_tools, "add_generation_prompt": prompts}
        try:
            shaped = [self.shape.apply(message) for message in messages]
            return self.template.render(shaped, {**self._variables, **more, **variables})
        except RequestError:
            return ""

    def turn(self, *reply: Message) -> str:
        """All that follows the question, with slots for what varies from call to call."""
        text = self.render([user(), *reply], prompts=not reply).partition(QUESTION)[2]
        for words, slot in ((NAMES, NAME), (IDS, ID)):
            text = re.sub("|".join(words), slot, text)
        return _COUNTER.sub(INDEX, text)

    def find_shape(self) -> None:
        plain = replace(self.shape, needs_reasoning=not self.turn(assistant(content=CONTENT)))
        sizes = {}
        for as_string, as_null in product((False, True), repeat=2):
            self.shape = replace(plain, string_arguments=as_string, null_content=as_null)
            text = self.turn(assistant(ONE_ARGUMENT))
            if NAME in text and str(NUMBERS[0]) in text and repr(ONE_ARGUMENT) not in text:
                # Empty content can leave markers behind, and null content the word None.
                sizes[self.shape] = (as_string, len(text))
        if sizes:
            self.shape = min(sizes, key=sizes.__getitem__)
            long = {**assistant(), "tool_calls": [past_call(QUESTION, NAMES[0], {})]}
            plain = replace(self.shape, short_ids=not self.turn(long))
        for key in REASONING_KEYS:
            self.shape = replace(plain, reasoning_key=key)
            with_content = self.turn(assistant(content=CONTENT, reasoning=REASONING))
            shown = with_content + self.turn(assistant(ONE_ARGUMENT, reasoning=REASONING))
            if REASONING in shown and not re.search(f"['\"]{REASONING}", shown):  # not as a list
                return
        self.shape = plain


def units(text: str) -> list[str]:
    """The parts that a comparison never cuts through: markers, words and single signs."""
    return _UNIT.findall(text)


def common_start(*texts: str) -> str:
    return "".join(_common([units(text) for text in texts]))


def common_end(*texts: str) -> str:
    return "".join(_common([units(text)[::-1] for text in texts])[::-1])


def _common(lists: list[list[str]]) -> list[str]:
    same = takewhile(lambda parts: len(set(parts)) == 1, zip(*lists, strict=False))
    return [parts[0] for parts in same]


def between(text: str, start: object, end: object) -> str:
    return text.partition(str(start))[2].partition(str(end))[0]
