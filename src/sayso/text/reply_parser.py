"""Splitting an assistant's text into reasoning, content and tool calls, as it arrives."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from sayso.text.scanner import Reading, Scanner

# "markup" is anything before the content that is not known to be reasoning.
Section = Literal["markup", "reasoning", "content", "calls"]


class CallPart(NamedTuple):
    number: int
    name: str | None  # on a call's first part only
    arguments: str


@dataclass(slots=True)
class Parsed:
    reasoning: str = ""
    content: str = ""
    calls: list[CallPart] = field(default_factory=list)


def _read_plain_text(parser: "ReplyParser") -> Reading[None]:
    parser.enter("content")
    yield from parser.scanner.until((), parser.add_content)


class ReplyParser:
    """What it returns joins to the same result however the text is split.

    `read` knows the chat format. It takes text from the scanner, and says what that text is.
    """

    def __init__(self, read: Callable[["ReplyParser"], Reading[None]] = _read_plain_text) -> None:
        self.scanner = Scanner()
        self.section: Section = "markup"
        self.section_start = 0  # in characters
        self.calls = 0
        self._parsed = Parsed()
        self._has_reasoned = False
        self._reading = read(self)
        next(self._reading, None)

    def feed(self, text: str, final: bool = False) -> Parsed:
        self._parsed = Parsed()
        self.scanner.add(text, final)
        next(self._reading, None)
        return self._parsed

    def enter(self, section: Section) -> None:
        self.section, self.section_start = section, self.scanner.position

    def add_reasoning(self, text: str) -> None:
        self._parsed.reasoning += text if self._has_reasoned else text.lstrip()
        self._has_reasoned |= not text.isspace()

    def add_content(self, text: str) -> None:
        self._parsed.content += text

    def add_call(self, name: str) -> None:
        self._parsed.calls.append(CallPart(self.calls, name, ""))
        self.calls += 1

    def add_arguments(self, text: str) -> None:
        if text:
            self._parsed.calls.append(CallPart(self.calls - 1, None, text))
