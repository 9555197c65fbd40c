"""Completions and chat: ai00's shapes, with what OpenAI's clients need besides."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from sayso.dialects.ai00.options import ChatBody, CompletionBody
from sayso.dialects.openai.envelope import Delivery, Envelope
from sayso.dialects.openai.envelope import usage as openai_usage
from sayso.dialects.route import Call, Json, Stream, begin
from sayso.engine.report import Report
from sayso.engine.run import Output, Run
from sayso.loading.loaded import LoadedModel


def usage(report: Report) -> Json:
    secs, nanos = divmod(round(1e6 * (report.prompt_ms + report.generation_ms)), 10**9)
    return {
        "prompt": report.prompt,
        "completion": report.generated,
        "total": report.prompt + report.generated,
        "duration": {"secs": secs, "nanos": nanos},
        **openai_usage(report),
    }


async def complete(call: Call, body: CompletionBody) -> Json | Stream:
    """Continue a text."""
    model = await call.hold(body.delivery.model, body.delivery.framing())
    run = await begin(call, body, model)

    def chunks(output: Output) -> Iterator[Json]:
        if output.text:
            yield _choice(output, False, delta={"content": output.text}, text=output.text)
        if output.stop:
            yield _choice(output, True, delta={}, text="")

    def whole(output: Output) -> Json:
        return _choice(output, True, text=output.text)

    return await _deliver(
        f"cmpl-{call.id}", "text_completion", body.delivery, model, run, whole, chunks
    )


async def answer(call: Call, body: ChatBody) -> Json | Stream:
    """Answer a conversation, which is written out with ai00's template and not the model's."""
    model = await call.hold(body.delivery.model, body.delivery.framing())
    run = await begin(call, body, model)
    trimmers: dict[int, _Trimmer] = defaultdict(_Trimmer)

    def chunks(output: Output) -> Iterator[Json]:
        if output.index not in trimmers:
            yield _choice(output, False, delta={"role": "Assistant"})
        if text := trimmers[output.index].feed(output.text):
            yield _choice(output, False, delta={"content": text})
        if output.stop:
            yield _choice(output, True, delta={})

    def whole(output: Output) -> Json:
        content = _Trimmer().feed(output.text)
        return _choice(output, True, message={"role": "Assistant", "content": content})

    return await _deliver(
        f"chatcmpl-{call.id}", "chat.completion", body.delivery, model, run, whole, chunks
    )


async def _deliver(
    id: str,
    kind: str,
    delivery: Delivery,
    model: LoadedModel,
    run: Run,
    whole: Callable[[Output], Json],
    chunks: Callable[[Output], Iterator[Json]],
) -> Json | Stream:
    if delivery.stream:
        return Envelope(id, f"{kind}.chunk", model, usage).stream(run, delivery, chunks)
    reply = await run.reply()
    return Envelope(id, kind, model, usage).whole(list(map(whole, reply.choices)), reply.report)


def _choice(output: Output, ends: bool, **parts: object) -> Json:
    reason = output.finish_reason if ends else None
    return {**parts, "index": output.index, "logprobs": None, "finish_reason": reason}


class _Trimmer:
    """Strips a text that comes in pieces: whitespace waits until something follows it."""

    def __init__(self) -> None:
        self._waiting: str | None = None  # None before the first word

    def feed(self, piece: str) -> str:
        text = piece.lstrip() if self._waiting is None else self._waiting + piece
        sent = text.rstrip()
        if text:
            self._waiting = text[len(sent) :]
        return sent
