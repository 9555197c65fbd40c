"""A chat format: the fixed texts that a model writes around its reasoning, content and calls."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

# Slots, which stand in a fixed text for the parts that vary.
NAME, ID, INDEX, KEY = "\ue000", "\ue001", "\ue002", "\ue003"
SLOT = re.compile("[\ue000-\ue003]")

MARKER = re.compile(r"<[^<>\n\ue000-\ue003]+>|\[/?[A-Z_ ]+\]")
CDATA_OPEN, CDATA_CLOSE = "<![CDATA[", "]]>"
ITEM = "item"  # the tag of an array's elements, where values nest as tags

# Where a prompt leaves the model: free to think, thinking, past thinking, or inside its content.
Start = Literal["free", "thinking", "answer", "content"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Thought:
    open: str
    close: str
    may_skip: bool = False  # a reply that does not think begins with `close` alone
    close_starts_turn: bool = False  # reasoning is a message of its own
    is_guess: bool = False  # the template shows no sign of it

    def __str__(self) -> str:
        return "none" if self.is_guess else f"{self.open.strip()} ... {self.close.strip()}"


@dataclass(frozen=True, slots=True, kw_only=True)
class Notation:
    """How values are written. The defaults are JSON."""

    python_words: bool = False  # True, False and None are read too
    python_strings: bool = False  # in either kind of quotes
    raw_quote: str = ""  # around strings that have no escapes; keys then have no quotes at all
    indented: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Tags:
    """Arguments written one by one: first KEY assign VALUE close (next KEY ... close)* last."""

    first: str
    assign: Mapping[str, str]  # for each JSON type
    close: str
    next: str
    last: str
    empty: str  # instead of all that, if there are no arguments
    quote: str = ""  # around a string. Without it, a string runs to `close` and has no escapes
    cdata: bool = False  # a string may be wrapped as in XML
    nested: bool = False  # arrays and objects are tags too


@dataclass(frozen=True, slots=True, kw_only=True)
class Calls:
    """head ARGUMENTS (between ARGUMENTS)* end"""

    heads: tuple[str, ...]  # the template's own comes first
    between: str | None  # None: there is only ever one call
    end: str
    bridge: str = ""  # from content to the head
    notation: Notation = Notation()
    tags: Tags | None = None  # None: the arguments are one object

    @property
    def heads_after_content(self) -> list[str]:
        """Those that can be told from ordinary text."""
        return [head for head in (self.bridge + head for head in self.heads) if trigger(head)]

    def texts(self) -> list[str]:
        texts = [*self.heads, self.between or "", self.end, self.bridge, self.notation.raw_quote]
        if tags := self.tags:
            texts += [
                tags.first,
                *tags.assign.values(),
                tags.close,
                tags.next,
                tags.last,
                tags.empty,
            ]
        return texts

    def __str__(self) -> str:
        if self.tags:
            style = "Python calls" if self.tags.quote else "tagged arguments"
        else:
            style = "unquoted keys" if self.notation.raw_quote else "JSON arguments"
        head = SLOT.sub(lambda slot: "NAME" if slot[0] == NAME else "ID", self.heads[0])
        return f"{style} after {' '.join(head.split())}" + "; one a reply" * (self.between is None)


@dataclass(frozen=True, slots=True, kw_only=True)
class ChatFormat:
    thought: Thought
    calls: Calls
    content_opens: tuple[str, ...] = ()
    content_close: str = ""
    is_generic: bool = False  # the calls are sayso's, since the template has none that it can use

    def texts_around_content(self) -> list[str]:
        return [self.thought.open, self.thought.close, *self.content_opens, self.content_close]

    def start_after(self, prompt: str) -> Start:
        thought, ending = self.thought, _squeezed(prompt[-256:])
        if ending.endswith(_squeezed(thought.open)):
            return "thinking"
        if ending.endswith(tuple(map(_squeezed, self.content_opens))):
            return "content"
        closed = thought.open * thought.close_starts_turn + thought.close
        return "answer" if ending.endswith(_squeezed(closed)) else "free"


def lead(text: str) -> str:
    """What comes before the first slot."""
    return SLOT.split(text)[0]


def trigger(text: str) -> str:
    """The start of a fixed text that shows what is coming. From there on, a grammar holds."""
    start = lead(text).lstrip().partition("{")[0]
    marker = MARKER.search(start)
    return start[: marker.end()] if marker else start.rstrip()


def _squeezed(text: str) -> str:
    return "".join(text.split())
