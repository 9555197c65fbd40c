"""Working out a template's chat format from what it makes of probe conversations."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from sayso.prompts.conversation import Tool
from sayso.prompts.formats import known
from sayso.prompts.formats.derive_calls import derive_calls
from sayso.prompts.formats.description import (
    ID,
    INDEX,
    MARKER,
    NAME,
    Calls,
    ChatFormat,
    Thought,
    trigger,
)
from sayso.prompts.formats.offer import offer
from sayso.prompts.formats.probes import (
    CONTENT,
    KEYS,
    NAMES,
    ONE_ARGUMENT,
    REASONING,
    TEXT,
    Prober,
    assistant,
    between,
    common_end,
    common_start,
    units,
)
from sayso.prompts.formats.reply_reader import ReplyReader
from sayso.text.vocabulary import Vocabulary

_LONGEST_ENDING = 128  # after that, a template is adding instructions of its own
_OPENING_TAG = re.compile(r"<([^</>]+)>")
_CHECKED = {KEYS[0]: 'a "b" \\n it\'s\n<c> & {d}', KEYS[1]: [1.5, True]}
_CHECKED_TYPES = {KEYS[0]: {"type": "string"}, KEYS[1]: {"type": "array"}}


class Derived(NamedTuple):
    format: ChatFormat
    writes_calls: bool  # or else they must be given to the template as content
    puts_content_before_calls: bool


def derive(prober: Prober, vocabulary: Vocabulary) -> Derived:
    prober.find_shape()
    derivation = _Derivation(prober, vocabulary)
    derived = derivation.run()
    return derived._replace(format=replace(derived.format, thought=derivation.prompted_thought()))


class _Derivation:
    def __init__(self, prober: Prober, vocabulary: Vocabulary) -> None:
        self._prober = prober
        self._ends = [text for text, id in vocabulary.added.items() if id in vocabulary.ends]
        self._vocabulary = vocabulary
        self._source = prober.template.source
        to_content, _, self._ending = prober.turn(assistant(content=CONTENT)).partition(CONTENT)
        self._thinking = prober.turn(assistant(content=CONTENT, reasoning=REASONING))
        self._thinking_call = prober.turn(assistant(ONE_ARGUMENT, reasoning=REASONING))
        call = prober.turn(assistant(ONE_ARGUMENT))

        shown = [text for text in (self._thinking, self._thinking_call) if REASONING in text]
        self._to_reasoning = shown[0].partition(REASONING)[0] if shown else ""
        self._header = self._find_header(to_content, call if NAME in call else "")
        self._to_content = to_content.removeprefix(self._header)
        self._to_call = call.removeprefix(self._header).partition(NAME)[0]
        self._thought = self._find_thought() or known.known_thought(self._source)

    def run(self) -> Derived:
        opening = self._past_thought(self._to_content)
        opens = (opening,) if opening.strip() else ()
        format = ChatFormat(
            thought=self._thought,
            calls=known.GENERIC,
            content_opens=opens,
            content_close=self._until_end(self._ending, self._call_ending()) if opens else "",
        )
        if calls := derive_calls(self._write):
            derived = self._with_bridge(replace(format, calls=calls))
            if self._parses_back(derived.format):
                # One template only closes its list of calls if there are several.
                is_sound = self._write(ONE_ARGUMENT).endswith(calls.end)
                format = known.with_known_variants(derived.format, self._source)
                return derived._replace(format=format, writes_calls=is_sound)
        calls = known.known_calls(self._source)
        format = replace(format, calls=calls or known.GENERIC, is_generic=calls is None)
        return Derived(format, False, False)

    def prompted_thought(self) -> Thought:
        """A prompt can open its reasoning with another tag than the history uses."""
        thought, prompted = self._thought, self._prober.turn().removeprefix(self._header)
        usual, other = (_OPENING_TAG.fullmatch(text.strip()) for text in (thought.open, prompted))
        if not (usual and other and f"</{usual[1]}>" in thought.close) or thought.is_guess:
            return thought
        return replace(thought, open=prompted, close=thought.close.replace(usual[1], other[1]))

    def _find_header(self, to_content: str, call: str) -> str:
        """What every reply begins with, before any reasoning."""
        header = common_start(*filter(None, [to_content, call, self._to_reasoning]))
        if (prompt := self._prober.turn()) and header.startswith(prompt):
            header = prompt
        if not self._to_reasoning or self._to_reasoning.removeprefix(header).strip():
            return header
        # Every reply begins with reasoning, so the last marker that closes nothing opens that.
        opening = [m for m in MARKER.finditer(header) if m[0] not in self._ending]
        is_opened_by_prompt = prompt.removeprefix(header).strip() and not prompt.count(
            trigger(self._thinking.partition(REASONING)[2])
        )
        return header[: opening[-1].start()] if opening and not is_opened_by_prompt else header

    def _find_thought(self) -> Thought | None:
        open = self._to_reasoning.removeprefix(self._header)
        if not open.strip():
            return None
        to_call = between(self._thinking_call, REASONING, NAME)
        if REASONING in self._thinking:
            close, plain = between(self._thinking, REASONING, CONTENT), self._to_content
        else:
            close, plain = to_call, self._to_call
        if not (sign := trigger(close)):
            return None
        if sign not in plain:
            close = close.removesuffix(plain)
        elif REASONING not in self._thinking:  # from here on, a plain reply has an empty thought
            close = close[: close.index(sign) + len(sign)]
        elif sign in to_call:
            close = common_start(close, to_call)
        return Thought(
            open=open,
            close=close,
            may_skip=plain.lstrip().startswith(close.strip()),
            close_starts_turn=units(close.strip())[-1:] == units(self._header.strip())[-1:],
        )

    def _past_thought(self, text: str) -> str:
        open, close = (re.escape(t.strip()) for t in (self._thought.open, self._thought.close))
        return re.sub(rf"^(\s*{open})?(\s*{close})?", "", text)

    def _write(self, *arguments: Mapping[str, Any]) -> str:
        text = self._prober.turn(assistant(*arguments)).removeprefix(self._header)
        last = [*re.finditer(rf"{NAME}|\d{{6}}|{TEXT}", text)][-1:]
        at = last[0].end() if last else 0
        return self._past_thought(text[:at]) + self._until_end(text[at:], self._ending)

    def _call_ending(self) -> str:
        return self._prober.turn(assistant(ONE_ARGUMENT)).rpartition(NAME)[2]

    def _before_end_token(self, text: str) -> str | None:
        found = [at for end in self._ends if 0 <= (at := text.find(end)) <= _LONGEST_ENDING]
        return text[: min(found)] if found else None

    def _until_end(self, text: str, other: str) -> str:
        """Without what ends the turn. `other` is the end of another kind of reply."""
        if (before := self._before_end_token(text)) is not None:
            return before.rstrip()
        # The vocabulary does not have the template's end token.
        text, other = text.rstrip(), other.rstrip()
        if MARKER.search(shared := common_end(text, other)):
            return text.removesuffix(shared).rstrip()
        last = "".join(units(text)[-1:])
        return text.removesuffix(last).rstrip() if other and MARKER.fullmatch(last) else text

    def _with_bridge(self, format: ChatFormat) -> Derived:
        text = self._prober.turn(assistant(ONE_ARGUMENT, content=CONTENT))
        before, _, after = text.removeprefix(self._header).partition(CONTENT)
        head = format.calls.heads[0].partition(NAME)[0].lstrip("\n")
        to_name = after.partition(NAME)[0]
        bridge, opens = to_name.removesuffix(head), format.content_opens
        is_before = (
            NAME in after
            and to_name.endswith(head)
            and not before.rstrip().endswith(self._thought.open.strip())  # shown as reasoning
            and bool(opens or not bridge.strip())  # or else it is a turn of its own
        )
        if not is_before:
            is_channel = opens and self._thought.close_starts_turn
            bridge = self._thought.close if is_channel else format.content_close or "\n"
        elif opens and (preamble := self._past_thought(before)) not in opens:
            opens += (preamble,)
        calls = replace(format.calls, bridge=bridge)
        format = replace(format, calls=calls, content_opens=opens)
        # A grammar must allow a plain reply's end if that begins as calls do, or is not text.
        sign, close = trigger(self._ending), self._before_end_token(self._ending)
        is_control = self._vocabulary.added.get(sign) in self._vocabulary.controls
        if sign and (is_control or sign == trigger(bridge + calls.heads[0])):
            format = replace(format, content_close=self._ending if close is None else close)
        return Derived(format, True, is_before)

    def _parses_back(self, format: ChatFormat) -> bool:
        self._note_missing_escapes(format.calls)
        expected = [_CHECKED, {}][: 1 if format.calls.between is None else 2]
        text = self._prober.turn(assistant(*expected)).removeprefix(self._header)
        for slot, value in {NAME: NAMES[0], ID: "a", INDEX: "0"}.items():
            text = text.replace(slot, value)
        tool = Tool(name=NAMES[0], parameters={"properties": _CHECKED_TYPES})
        parser = ReplyReader(format, "answer", {tool.name: offer(tool)}).new_parser()
        parts = parser.feed(self._past_thought(text), final=True).calls
        written = [
            "".join(part.arguments for part in parts if part.number == number)
            for number in range(parser.calls)
        ]
        try:
            return list(map(json.loads, written)) == expected
        except ValueError:
            return False

    def _note_missing_escapes(self, calls: Calls) -> None:
        if (
            calls.tags
            and calls.tags.quote
            and f"\\\\{TEXT}" not in self._write({KEYS[0]: f"\\{TEXT}"})
        ):
            self._prober.shape = replace(self._prober.shape, unescaped_quote=calls.tags.quote)
