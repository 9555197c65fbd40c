"""Splitting an assistant's text into reasoning, content and tool calls, as it arrives."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

THINK, END_THINK = "<think>", "</think>"

# "open": the prompt has already begun a block. "possible": the reply may begin with one.
Thinking = Literal["open", "possible", "no"]

_CALL_HEAD = re.compile(r'\{"name": ("(?:[^"\\]|\\.)*"), "(?:arguments|parameters)": ')
_JSON_SIGNS = re.compile(r'\\.?|["{}]', re.DOTALL)


@dataclass(frozen=True, slots=True, kw_only=True)
class CallFormat:
    """How a family writes calls. A grammar holds the model to it once the opener has appeared."""

    opener: str
    before: str  # the first call's JSON; it begins with the opener, or the opener begins the JSON
    between: str | None  # None: there is only ever one call
    after: str
    arguments_key: str = "arguments"

    @property
    def only_at_start(self) -> bool:
        return not self.before


class CallPart(NamedTuple):
    number: int
    name: str | None  # on a call's first part only
    arguments: str


@dataclass(slots=True)
class Parsed:
    reasoning: str = ""
    content: str = ""
    calls: list[CallPart] = field(default_factory=list)


class ReplyParser:
    """What it returns joins to the same result however the text is split."""

    def __init__(self, thinking: Thinking = "no", calls: CallFormat | None = None) -> None:
        self._format = calls
        self._text = ""  # received, and not yet accounted for
        self._is_final = False
        self._has_reasoned = False
        self._depth = 0
        self._in_string = False
        self._parsed = Parsed()
        self.calls = 0
        starts = {"open": self._reasoning, "possible": self._start, "no": self._start_of_content}
        # Each state consumes what it can, and says whether there may be more to do.
        self._state: Callable[[], bool] = starts[thinking]

    def feed(self, text: str, final: bool = False) -> Parsed:
        self._text += text
        self._is_final = final
        self._parsed = Parsed()
        while self._state():
            pass
        return self._parsed

    def _go(self, state: Callable[[], bool], skip: int = 0) -> bool:
        self._state, self._text = state, self._text[skip:]
        return True

    def _begins_with(self, marker: str) -> bool | None:
        """After any white space. None while it is too early to tell."""
        text = self._text.lstrip()
        undecided = not self._is_final and len(text) < len(marker) and marker.startswith(text)
        return None if undecided else text.startswith(marker)

    def _up_to(self, marker: str) -> tuple[str, bool]:
        """Take the text that is surely before the marker, less the white space next to it."""
        if found := (end := self._text.find(marker)) >= 0:
            taken, self._text = self._text[:end].rstrip(), self._text[end + len(marker) :]
            return taken, found
        end = len(self._text)
        if not self._is_final:
            tails = range(max(0, end - len(marker) + 1), end + 1)
            end = next(start for start in tails if marker.startswith(self._text[start:]))
            end = len(self._text[:end].rstrip())
        taken, self._text = self._text[:end], self._text[end:]
        return taken, False

    def _start(self) -> bool:
        if (thinks := self._begins_with(THINK)) is None:
            return False
        if thinks:
            return self._go(self._reasoning, self._text.index(THINK) + len(THINK))
        return self._go(self._start_of_content)

    def _reasoning(self) -> bool:
        taken, ended = self._up_to(END_THINK)
        self._parsed.reasoning += taken if self._has_reasoned else taken.lstrip()
        self._has_reasoned |= bool(taken.strip())
        return ended and self._go(self._after_reasoning)

    def _after_reasoning(self) -> bool:
        if self._text in ("", "\n") and not self._is_final:
            return False
        start = self._text[:2]
        return self._go(self._start_of_content, len(start) - len(start.lstrip("\n")))

    def _start_of_content(self) -> bool:
        if self._format and self._format.only_at_start:
            if (calls := self._begins_with(self._format.opener)) is None:
                return False
            if calls:
                return self._go(self._call_head)
        return self._go(self._content)

    def _content(self) -> bool:
        if self._format is None or self._format.only_at_start:
            self._parsed.content, self._text = self._text, ""
            return False
        self._parsed.content, calls = self._up_to(self._format.opener)
        return calls and self._go(self._call_head)

    def _call_head(self) -> bool:
        if not (head := _CALL_HEAD.search(self._text)):
            return False
        self._parsed.calls.append(CallPart(self.calls, json.loads(head[1]), ""))
        self.calls += 1
        return self._go(self._arguments, head.end())

    def _arguments(self) -> bool:
        end, closed = len(self._text), False
        for sign in _JSON_SIGNS.finditer(self._text):
            if sign[0] == "\\" and not self._is_final:
                end = sign.start()  # what it escapes has not arrived
            elif sign[0] == '"':
                self._in_string = not self._in_string
            elif sign[0] in "{}" and not self._in_string:
                self._depth += 1 if sign[0] == "{" else -1
                if closed := self._depth == 0:
                    end = sign.end()
                    break
        if end:
            self._parsed.calls.append(CallPart(self.calls - 1, None, self._text[:end]))
        self._text = self._text[end:]
        return closed and self._go(self._call_head)
