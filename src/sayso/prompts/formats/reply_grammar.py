"""The grammar of a whole assistant turn: any reasoning, then content or tool calls."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import product

from sayso.prompts.formats.arguments_grammar import ArgumentsGrammar
from sayso.prompts.formats.description import NAME, ChatFormat, Start, lead, trigger
from sayso.prompts.formats.lark import Controls, Lark, either, without
from sayso.prompts.formats.offer import ANY_ARGUMENTS, Offer
from sayso.sampling.grammar import ANY_TEXT, Grammar, literal
from sayso.sampling.variants import TooManyVariants

_ANY_SPACE = r"/\s*/"
# Where something must follow, a small model would write white space for ever.
_SOME_SPACE = r"/[ \n]{0,4}/"
_JSON_LEXEMES = re.compile(r'"[^"]*"|[:,] ?|[^"]|"')


class ReplyGrammar:
    def __init__(
        self,
        format: ChatFormat,
        controls: Controls,
        start: Start,
        offers: Sequence[Offer],
        parallel: bool,
    ) -> None:
        self._format, self._calls = format, format.calls
        self._lark = lark = Lark(controls)
        self._start = start
        self._opens = () if start == "content" else format.content_opens
        self.relaxed = {offer.tool.name: list(offer.relaxed) for offer in offers}

        tags, between = self._calls.tags, self._calls.between if parallel else None
        after, after_none = lark.reserve(), lark.reserve()
        self._arguments = {o.tool.name: self._of_tool(o, after, after_none) for o in offers}
        for rule, last in (
            {after: tags.last, after_none: tags.empty} if tags else {after: ""}
        ).items():
            if offers:
                options = [lark.spell(last + self._calls.end)]
                if between is not None:
                    # A model that ends with a line break must not be held to another call by it.
                    options.append(lark.spell(last + self._calls.end + "\n"))
                    before = lark.spell(last + between.partition(NAME)[0])
                    options.append(f"{before} {self._named(between)}")
                lark.define(rule, either(options))

    def build(self, content: Grammar | None, must_call: bool, has_tools: bool) -> Grammar:
        """With `has_tools`, the model knows of calls, and is kept from any that it may not make."""
        is_free = not content and not must_call
        answers = list(self._calls_first(content is not None, is_free))
        if is_free:
            answers += self._free_content(has_tools)
        elif content and not must_call:
            closing = self._lark.spell(self._format.content_close.lstrip())
            answers.append(f"{self._opening()} {self._lark.embed(content)} ({closing})?")
        answer = self._lark.rule(either(answers))

        thought = self._thought(is_free and not self._opens)
        if thought and content and not self._opens:
            thought += r" /\n\n?/?"
        start = f"({thought}){'?' * (self._start == 'free')} {answer}" if thought else answer
        return self._lark.grammar(start, content.param if content else "tools")

    def _of_tool(self, offer: Offer, after: str, after_none: str) -> str:
        relaxed = self.relaxed[offer.tool.name]
        try:
            arguments = ArgumentsGrammar(self._lark, self._calls, offer.schema, offer.tool.grammar)
            body = arguments.build(after, after_none)
        except (TooManyVariants, RecursionError):
            relaxed.append("the schema at # (it has too many alternatives)")
            return self._of_tool(Offer(offer.tool, ANY_ARGUMENTS), after, after_none)
        relaxed += [f"{keyword} (in this model's format)" for keyword in arguments.unenforced]
        return self._lark.rule(body)

    def _named(self, *heads: str) -> str:
        """A call from its tool's name on, in any of these heads."""
        lark, rests = self._lark, [head.partition(NAME)[2] for head in heads]
        calls = [
            f"{lark.spell(name)} {either(lark.spell(r.replace(NAME, name)) for r in rests)} {rule}"
            for name, rule in self._arguments.items()
        ]
        return lark.rule(either(calls))

    def _by_start(self, heads: Iterable[str]) -> dict[str, list[str]]:
        """By what comes before the name."""
        grouped: dict[str, list[str]] = {}
        for head in map(str.lstrip, heads if self._arguments else ()):
            grouped.setdefault(head.partition(NAME)[0], []).append(head)
        return grouped

    def _calls_first(self, beside_constraint: bool, is_free: bool) -> Iterator[str]:
        """Calls with no content before them."""
        lark, calls = self._lark, self._calls
        bridge, space = calls.bridge * (self._start == "content"), self._space(calls.heads[0])
        for before, heads in self._by_start(bridge + head for head in calls.heads).items():
            spelled_out = product(heads, self._arguments.items())
            if is_free and not self._opens:
                yield f"{lark.after_free(_ANY_SPACE, before, _sign(before))} {self._named(*heads)}"
            elif beside_constraint and before.startswith("{"):
                # In the lexemes of JSON, which the constraint may begin with too.
                for head, (name, arguments) in spelled_out:
                    lexemes = _JSON_LEXEMES.findall(head.replace(NAME, name))
                    yield f"{' '.join(map(lark.spell, lexemes))} {arguments}"
            elif any(t.lstrip().startswith(before) for t in self._format.texts_around_content()):
                # Only the name tells a call from reasoning or content.
                for head, (name, arguments) in spelled_out:
                    yield f"{lark.spell(head.replace(NAME, name), space)} {arguments}"
            else:
                yield f"{lark.spell(before, space)} {self._named(*heads)}"

    def _space(self, text: str) -> str:
        may_have_thought = self._start == "thinking" or not self._format.thought.is_guess
        return _SOME_SPACE if may_have_thought or text[:1].isspace() else ""

    def _opening(self) -> str:
        spelled = [self._lark.spell(text.lstrip(), self._space(text)) for text in self._opens]
        return either(spelled) if spelled else ""

    def _free_content(self, has_tools: bool) -> Iterator[str]:
        lark, calls, close = self._lark, self._calls, self._format.content_close.lstrip()
        heads = [head.lstrip() for head in calls.heads_after_content] if has_tools else []
        text = without(filter(None, map(trigger, [*heads, close])))
        if not self._opens:
            signs = [_sign(head.lstrip()) for head in calls.heads if has_tools]
            signs += self._thought_starts()
            if signs := [literal(sign) for sign in signs if sign]:
                text = f"({text} & ~({_ANY_SPACE} {either(signs)} {ANY_TEXT}))"
        endings = [lark.lexeme(text)]
        if trigger(close):
            endings.append(lark.after_free(text, close, trigger(close)))
        for before, alike in self._by_start(heads).items():
            endings.append(
                f"{lark.after_free(text, before, trigger(before))} {self._named(*alike)}"
            )
        yield f"{self._opening()} {either(endings)}"

    def _thought_starts(self) -> list[str]:
        thought = self._format.thought
        texts = [thought.open, *[thought.close] * thought.may_skip] * (self._start == "free")
        return [text.strip() for text in texts]

    def _thought(self, beside_free_text: bool) -> str:
        if self._start not in ("free", "thinking"):
            return ""
        lark, thought = self._lark, self._format.thought
        close = thought.close.strip()
        rest = lark.after_free(without([trigger(close)]), close, trigger(close))
        if self._start == "thinking":
            return rest
        opening, *skipping = (
            lark.after_free(_ANY_SPACE, text, text)
            if beside_free_text
            else lark.spell(text, "/ ?/" if thought.is_guess else _SOME_SPACE)
            for text in self._thought_starts()
        )
        return either([f"{opening} {rest}", *skipping])


def _sign(head: str) -> str:
    """What shows, at the start of an answer, that it is a call."""
    return trigger(head) or lead(head)
