"""A message under way: the events of its stream, and the whole that they add up to."""

from collections.abc import Iterator

from pydantic_core import from_json

from sayso.dialects.anthropic.body import MessagesBody
from sayso.dialects.anthropic.signatures import sign
from sayso.dialects.route import Json
from sayso.engine.report import Report
from sayso.engine.run import Output, ToolCall
from sayso.loading.loaded import LoadedModel

# For each type of block, that of its deltas and the key of their text.
_DELTAS = {
    "text": ("text_delta", "text"),
    "thinking": ("thinking_delta", "thinking"),
    "tool_use": ("input_json_delta", "partial_json"),
}


class MessageEvents:
    def __init__(self, id: str, body: MessagesBody, model: LoadedModel, prompt_tokens: int) -> None:
        self._body = body
        self._content: list[Json] = []  # the blocks that have ended
        self._block: Json | None = None
        self._pieces: list[str] = []  # of that block
        self.message: Json = {
            "id": id,
            "type": "message",
            "role": "assistant",
            "model": model.name,
            "content": self._content,
            "stop_reason": None,
            "stop_sequence": None,
            "usage": _usage(prompt_tokens, 0, 0),  # what is reused is only known later
        }

    def start(self) -> Json:
        return {"type": "message_start", "message": self.message}

    def add(self, output: Output) -> Iterator[Json]:
        for call in output.tool_calls:
            if call.id is None:
                yield from self._write(call.arguments)
        if output.reasoning:
            thinking = {"type": "thinking", "thinking": "", "signature": ""}
            yield from self._write_in(thinking, output.reasoning)
        if output.text:
            yield from self._write_in({"type": "text", "text": ""}, output.text)
        for call in output.tool_calls:
            if call.id is not None:
                yield from self._open(_tool_use(call))
                yield from self._write(call.arguments)
        if output.report:
            yield from self._close()
            yield from self._end(output, output.report)

    def _write_in(self, block: Json, text: str) -> Iterator[Json]:
        if not self._block or self._block["type"] != block["type"]:
            yield from self._open(block)
        yield from self._write(text)

    def _open(self, block: Json) -> Iterator[Json]:
        yield from self._close()
        self._block = block
        yield self._event("start", content_block=block)

    def _write(self, text: str) -> Iterator[Json]:
        assert self._block
        self._pieces.append(text)
        type, key = _DELTAS[self._block["type"]]
        if text and not (key == "thinking" and self._body.hides_thinking):
            yield self._event("delta", delta={"type": type, key: text})

    def _close(self) -> Iterator[Json]:
        if not (block := self._block):
            return
        text = "".join(self._pieces)
        if block["type"] == "tool_use":
            # Of a call that was cut off, the SDKs make the same from its stream.
            whole = {"input": from_json(text or "{}", allow_partial=True)}
        elif block["type"] == "thinking":
            shown, hidden = ("", text) if self._body.hides_thinking else (text, "")
            whole = {"thinking": shown, "signature": sign(hidden)}
            delta = {"type": "signature_delta", "signature": whole["signature"]}
            yield self._event("delta", delta=delta)
        else:
            whole = {"text": text}
        yield self._event("stop")
        self._content.append(block | whole)
        self._block, self._pieces = None, []

    def _event(self, what: str, **fields: Json) -> Json:
        return {"type": f"content_block_{what}", "index": len(self._content), **fields}

    def _end(self, output: Output, report: Report) -> Iterator[Json]:
        reason = self._stop_reason(output)
        match = output.stop.match if output.stop and reason == "stop_sequence" else None
        ending = {"stop_reason": reason, "stop_sequence": match}
        usage = _usage(report.prompt, report.reused, report.generated)
        figures = {"usage": usage, "sayso": report.as_json()}
        self.message = self.message | ending | figures
        yield {"type": "message_delta", "delta": ending, **figures}
        yield {"type": "message_stop"}

    def _stop_reason(self, output: Output) -> str:
        assert output.stop
        if output.finish_reason == "tool_calls":
            return "tool_use"
        if output.stop.match in self._body.options.ending.stop:
            return "stop_sequence"
        if output.stop.cause == "context_full":
            return "model_context_window_exceeded"
        return "max_tokens" if output.finish_reason == "length" else "end_turn"


def _tool_use(call: ToolCall) -> Json:
    id = f"toolu_{str(call.id).removeprefix('call_')}"
    return {"type": "tool_use", "id": id, "name": call.name, "input": {}}


def _usage(prompt: int, reused: int, generated: int) -> Json:
    """The three counts of input add up to the prompt."""
    return {
        "input_tokens": prompt - reused,
        "cache_read_input_tokens": reused,
        "cache_creation_input_tokens": 0,
        "output_tokens": generated,
    }
