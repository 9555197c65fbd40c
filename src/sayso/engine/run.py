"""A request under way, read as a stream of outputs or collected into a reply."""

import secrets
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from sayso.engine.events import Event
from sayso.engine.job import Job
from sayso.engine.report import Report, Stop
from sayso.text.reply_parser import ReplyParser
from sayso.text.transcript import Score, Token


class ToolCall(NamedTuple):
    """In a stream, a call comes in parts, and only the first has its id and name."""

    number: int
    id: str | None
    name: str | None
    arguments: str  # JSON, or a custom tool's text


@dataclass(slots=True, kw_only=True)
class Output:
    """One choice, or in a stream the next part of one."""

    index: int
    text: str
    reasoning: str
    tool_calls: Sequence[ToolCall]
    tokens: Sequence[Token]
    prompt_scores: Sequence[Score] | None  # for each prompt token after the first
    stop: Stop | None
    finish_reason: Literal["stop", "length", "tool_calls"] | None
    report: Report | None  # on the last output of a stream


@dataclass(frozen=True, slots=True)
class Reply:
    choices: Sequence[Output]
    report: Report

    @property
    def text(self) -> str:
        """The first choice's."""
        return self.choices[0].text


class Run:
    def __init__(self, job: Job, new_parser: Callable[[], ReplyParser] = ReplyParser) -> None:
        self.job = job
        self.request = job.request
        self._parsers: dict[int, ReplyParser] = defaultdict(new_parser)
        self.observer: Callable[[Output], None] | None = None  # sees each output as it is read

    def __iter__(self) -> Iterator[Output]:
        for event in self.job:
            yield self._read(event)

    async def batches(self) -> AsyncIterator[list[Output]]:
        async for events in self.job.batches():
            yield [self._read(event) for event in events]

    async def reply(self) -> Reply:
        await self.job.finished()
        return collect(self)

    def _read(self, event: Event) -> Output:
        parser = self._parsers[event.index]
        parsed = parser.feed(event.text, final=event.stop is not None)
        reason: Literal["stop", "length", "tool_calls"] | None = None
        if event.stop:
            reason = (
                "length" if not event.stop.is_natural else "tool_calls" if parser.calls else "stop"
            )
        output = Output(
            index=event.index,
            text=parsed.content,
            reasoning=parsed.reasoning,
            tool_calls=_join(
                ToolCall(number, name and f"call_{secrets.token_hex(12)}", name, arguments)
                for number, name, arguments in parsed.calls
            ),
            tokens=event.tokens,
            prompt_scores=event.prompt_scores,
            stop=event.stop,
            finish_reason=reason,
            report=event.report,
        )
        if self.observer:
            self.observer(output)
        return output


def collect(outputs: Iterable[Output]) -> Reply:
    by_choice: dict[int, list[Output]] = defaultdict(list)
    report = None
    for output in outputs:
        by_choice[output.index].append(output)
        report = output.report
    assert report is not None
    choices = [
        Output(
            index=index,
            text="".join(part.text for part in parts),
            reasoning="".join(part.reasoning for part in parts),
            tool_calls=_join(call for part in parts for call in part.tool_calls),
            tokens=[token for part in parts for token in part.tokens],
            prompt_scores=parts[0].prompt_scores,
            stop=parts[-1].stop,
            finish_reason=parts[-1].finish_reason,
            report=None,
        )
        for index, parts in sorted(by_choice.items())
    ]
    return Reply(choices, report)


def _join(parts: Iterable[ToolCall]) -> list[ToolCall]:
    calls: list[ToolCall] = []
    for part in parts:
        if calls and calls[-1].number == part.number:
            calls[-1] = calls[-1]._replace(arguments=calls[-1].arguments + part.arguments)
        else:
            calls.append(part)
    return calls
