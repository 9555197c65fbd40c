"""Cutting a prompt that is too long. Where the cut falls depends on the request alone."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from sayso.engine.request import Notice, Prompt
from sayso.prompts.conversation import Messages

_USUAL_REPLY = 1024


def reserved_for_reply(context: int, wanted: int | None) -> int:
    """KoboldCpp's rule: the prompt keeps a fifth of the context, whatever the reply asks for."""
    if wanted is None:
        return max(1, min(context // 4, _USUAL_REPLY))
    return min(wanted, context - max(min(context - 4, 16), context // 5, 1))


@dataclass(frozen=True, slots=True, kw_only=True)
class Fit:
    room: int  # for the prompt
    arithmetic: str  # how that came about, for the warning
    kept: int = 0  # first tokens that survive
    subject: str = ""  # what is being cut, if it is not the prompt
    drops_newest: bool = False
    whole_turns: bool = False  # in a chat
    # A cut that is a multiple of a large step stays in place while the text grows, so the prefix
    # cache goes on working. None is half of the room that can be cut into.
    step: int | None = 1

    @classmethod
    def beside_reply(cls, context: int, wanted: int | None, step: int | None) -> "Fit":
        reserved = reserved_for_reply(context, wanted)
        room = context - reserved
        arithmetic = f"{context} context - {reserved} reserved for the reply = {room}"
        return cls(room=room, arithmetic=arithmetic, step=step, whole_turns=True)

    def cut(self, prompt: Prompt, prefix: Sequence[int], suffix: Sequence[int] = ()) -> Prompt:
        """`prefix` and `suffix` are the special tokens around a text, which survive if there."""
        tokens = prompt.tokens
        first = self.kept + (len(prefix) if tokens[: len(prefix)] == tuple(prefix) else 0)
        end = len(tokens) - (len(suffix) if suffix and tokens[-1] == suffix[-1] else 0)
        count = self._excess(prompt.length, first + len(tokens) - end)
        if count == 0 or first + count >= end:
            return prompt
        low, high = (end - count, end) if self.drops_newest else (first, first + count)
        for placed in prompt.images:  # one goes whole, or stays whole
            if placed.start < high and placed.end > low:
                low, high = min(low, placed.start), max(high, placed.end)
        count, rest = high - low, tokens[:low] + tokens[high:]
        images = [placed for placed in prompt.images if placed.end <= low]
        images += [placed.moved(-count) for placed in prompt.images if placed.start >= high]
        lost = len(prompt.images) - len(images)
        if self.drops_newest:
            what = f"the last {count} tokens"
            prompt = replace(prompt, healed="", warnings=())  # both were about the end
        else:
            what = f"the oldest {count} tokens" + f" after the first {first}" * bool(self.kept)
            what += f" of the {self.subject}" * bool(self.subject)
            if uncut := prompt.message_at:
                prompt = replace(prompt, message_at=lambda at: uncut(at + count * (at >= low)))
        what += f", with {lost} image{'s' * (lost > 1)}" * bool(lost)
        return self._reported(replace(prompt, tokens=rest, images=tuple(images)), count, what)

    def drop_turns(self, messages: Messages, prompt_of: Callable[[Messages], Prompt]) -> Prompt:
        whole = prompt_of(messages)
        parts = _droppable(messages)
        if whole.length <= self.room or not parts:
            return whole

        def with_last(count: int) -> Prompt:
            dropped = {index for part in parts[: len(parts) - count] for index in part}
            return prompt_of([m for index, m in enumerate(messages) if index not in dropped])

        # Searching from the short end keeps each try near the size of the context.
        longest, bound = whole.length - self._excess(whole.length, 0), 1
        while bound < len(parts) and with_last(bound).length <= longest:
            bound *= 2
        counts = range(1, min(bound, len(parts)))
        count = bisect_left(counts, True, key=lambda count: with_last(count).length > longest)
        prompt, gone = with_last(count), sum(map(len, parts[: len(parts) - count]))
        trimmed = whole.length - prompt.length
        what = f"the oldest {trimmed} tokens ({gone} message{'s' * (gone > 1)})"
        return self._reported(prompt, trimmed, what)

    def _excess(self, length: int, fixed: int) -> int:
        space = self.room - fixed
        if length <= self.room or space < 1:
            return 0
        step = 1 if self.drops_newest else min(self.step or max(1, space // 2), space)
        return -(-(length - self.room) // step) * step

    def _reported(self, prompt: Prompt, count: int, what: str) -> Prompt:
        notice = Notice("prompt_trimmed", f"{self.arithmetic}; dropped {what}.")
        return replace(prompt, trimmed=prompt.trimmed + count, warnings=(*prompt.warnings, notice))


def _droppable(messages: Messages) -> list[range]:
    """Oldest first: whole turns, and then the last turn's calls, each with its results.

    The system prompt, the last question and the newest call are never among them.
    """
    roles = [message["role"].replace("developer", "system") for message in messages]
    first = next((index for index, role in enumerate(roles) if role != "system"), len(roles))
    turns = sorted({first} | {index for index, role in enumerate(roles) if role == "user"})
    calls = [index for index in range(turns[-1], len(roles)) if roles[index] == "assistant"]
    return [range(*span) for starts in (turns, calls) for span in pairwise(starts)]
