"""Reading a reply in a chat format. A grammar has held any calls in it to their exact form."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from sayso.prompts.formats.arguments_reader import ArgumentsReader, Unfinished, needed
from sayso.prompts.formats.description import NAME, SLOT, ChatFormat, Start, lead, trigger
from sayso.prompts.formats.offer import Offer
from sayso.text.reply_parser import ReplyParser
from sayso.text.scanner import Reading


@dataclass(frozen=True, slots=True)
class ReplyReader:
    format: ChatFormat
    start: Start
    offers: Mapping[str, Offer]  # the tools that may be called
    is_constrained: bool = False  # then content is the constraint's, and no call can follow it

    def new_parser(self) -> ReplyParser:
        return ReplyParser(self._read)

    def _read(self, parser: ReplyParser) -> Reading[None]:
        yield from self._reasoning(parser)
        if heads := (yield from self._answer(parser)):
            parser.enter("calls")
            with suppress(Unfinished):
                yield from self._calls(parser, heads)
        yield from parser.scanner.until(())

    def _reasoning(self, parser: ReplyParser) -> Reading[None]:
        scanner, thought = parser.scanner, self.format.thought
        open, close = thought.open.strip(), thought.close.strip()
        found = open if self.start == "thinking" else None
        if self.start == "free":
            found = yield from scanner.accept([open, *[close] * thought.may_skip], after_space=True)
        if found == open:
            parser.enter("reasoning")
            yield from scanner.until([trigger(close)], parser.add_reasoning, trim=True)
            yield from scanner.accept([trigger(close), close])
            parser.enter("markup")
        if found:
            yield from scanner.accept(["\n", "\n\n"])

    def _answer(self, parser: ReplyParser) -> Reading[Sequence[str]]:
        """Any content. Returns the heads with which the calls may begin, if there are calls."""
        scanner, format, calls = parser.scanner, self.format, self.format.calls
        is_begun = self.start == "content"
        opens = [] if is_begun else [text.lstrip() for text in format.content_opens]
        heads = [(calls.bridge * is_begun + head).lstrip() for head in calls.heads]
        signs = {
            trigger(head) or lead(head.replace(NAME, name))
            for head in heads
            for name in self.offers
        }
        found = yield from scanner.peek([*opens, *signs], after_space=True)
        if found in opens:
            yield from scanner.accept(opens, after_space=True)
        elif found is not None:
            return heads
        elif scanner.has_ended and any(t.startswith(scanner.unread.lstrip()) for t in opens):
            return ()

        parser.enter("content")
        may_call = self.offers and not self.is_constrained
        heads = [head.lstrip() for head in calls.heads_after_content if may_call]
        ends = set(filter(None, map(trigger, [*heads, format.content_close])))
        if self.is_constrained:
            ends = set(filter(None, [format.content_close.lstrip()]))
        trim = bool(ends) and not self.is_constrained
        found = yield from scanner.until(ends, parser.add_content, trim)
        parser.enter("calls")
        return heads if found else ()

    def _calls(self, parser: ReplyParser, heads: Sequence[str]) -> Reading[None]:
        scanner, calls = parser.scanner, self.format.calls
        if not all(map(_before_name, heads)):
            yield from scanner.accept([""], after_space=True)
        while heads:
            before = needed((yield from scanner.skip_past({*map(_before_name, heads)})))
            name = needed((yield from scanner.accept(self.offers)))
            parser.add_call(name)
            rests = [
                SLOT.split(head.partition(NAME)[2].replace(NAME, name))
                for head in heads
                if _before_name(head) == before
            ]
            first = needed((yield from scanner.accept([rest[0] for rest in rests])))
            for piece in next(rest[1:] for rest in rests if rest[0] == first):
                needed((yield from scanner.skip_past([piece])))
            offer = self.offers[name]
            yield from ArgumentsReader(scanner, calls, offer, parser.add_arguments).read()
            heads = [] if calls.between is None else [calls.between]


def _before_name(head: str) -> str:
    return SLOT.split(head.partition(NAME)[0])[-1]
