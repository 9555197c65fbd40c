"""A response, built up by the events that describe it. A plain reply is what they leave behind."""

import secrets
import time
from collections.abc import Iterator
from typing import Any

from sayso.dialects.openai.logprobs import Logprobs
from sayso.dialects.openai.responses_body import ResponsesBody
from sayso.dialects.route import Json
from sayso.engine.report import Report
from sayso.engine.run import Output
from sayso.errors import SaysoError
from sayso.loading.loaded import LoadedModel

_ECHOED = {
    *("instructions", "previous_response_id", "truncation", "temperature", "top_p"),
    *("tools", "tool_choice", "parallel_tool_calls", "metadata", "store", "text"),
}
_TEXT_PARTS = {"message": "output_text", "reasoning": "reasoning_text"}


class ResponseEvents:
    """An event refers to objects that go on changing, so it must be serialized at once."""

    def __init__(self, body: ResponsesBody, model: LoadedModel, id: str) -> None:
        self._items: list[Json] = []
        self.response: Json = {
            # Not the request's id, which is logged: this one gives access to the conversation.
            "id": id,
            "object": "response",
            "created_at": int(time.time()),
            "status": "in_progress",
            "model": model.name,
            "error": None,
            "incomplete_details": None,
            "output": self._items,
            "usage": None,
            **body.model_dump(include=_ECHOED, by_alias=True),
            "max_output_tokens": body.max_tokens,
        }
        self._logprobs = Logprobs(model.vocabulary)
        self._sequence_number = -1
        self._open: Json | None = None
        self._reasoning_tokens = 0

    def add(self, output: Output) -> Iterator[Json]:
        if self._sequence_number < 0:
            yield self._event("created", response=self.response)
            yield self._event("in_progress", response=self.response)
        if output.reasoning:
            self._reasoning_tokens += len(output.tokens)
            yield from self._add_text("reasoning", output.reasoning, [])
        if output.text or (output.stop and not self._items and not output.tool_calls):
            yield from self._add_text("message", output.text, self._logprobs.chat(output.tokens))
        for call in output.tool_calls:
            if call.id:
                yield from self._begin(
                    "function_call", call_id=call.id, name=call.name, arguments=""
                )
            if call.arguments:
                self._items[-1]["arguments"] += call.arguments
                yield self._item_event("function_call_arguments.delta", delta=call.arguments)
        if output.report:
            status = "incomplete" if output.finish_reason == "length" else "completed"
            yield from self._end(status)
            self.response |= {
                "status": status,
                "incomplete_details": {"reason": "max_output_tokens"}
                if status == "incomplete"
                else None,
                "usage": self._usage(output.report),
                "sayso": output.report.as_json(),
            }
            yield self._event(status, response=self.response)

    def fail(self, error: SaysoError) -> Json:
        self.response |= {
            "status": "failed",
            "error": {"code": "server_error", "message": str(error)},
        }
        return self._event("failed", response=self.response)

    def _add_text(self, kind: str, text: str, logprobs: list[Json]) -> Iterator[Json]:
        if self._open is None or self._open["type"] != kind:
            part: Json = {"type": _TEXT_PARTS[kind], "text": ""}
            if kind == "message":
                part |= {"annotations": [], "logprobs": []}
            own: Json = {"role": "assistant"} if kind == "message" else {"summary": []}
            yield from self._begin(kind, content=[], **own)
            self._items[-1]["content"].append(part)
            yield self._item_event("content_part.added", content_index=0, part=part)
        part = self._items[-1]["content"][0]
        part["text"] += text
        part.get("logprobs", []).extend(logprobs)
        yield self._item_event(
            f"{part['type']}.delta", content_index=0, delta=text, logprobs=logprobs
        )

    def _begin(self, kind: str, **fields: Any) -> Iterator[Json]:
        yield from self._end("completed")
        prefix = {"message": "msg", "reasoning": "rs", "function_call": "fc"}[kind]
        id = f"{prefix}_{secrets.token_hex(12)}"
        self._open = {"type": kind, "id": id, "status": "in_progress", **fields}
        self._items.append(self._open)
        yield self._event("output_item.added", output_index=len(self._items) - 1, item=self._open)

    def _end(self, status: str) -> Iterator[Json]:
        if (item := self._open) is None:
            return
        if item["type"] == "function_call":
            call = {"name": item["name"], "arguments": item["arguments"]}
            yield self._item_event("function_call_arguments.done", **call)
        else:
            part = item["content"][0]
            whole = {"text": part["text"], "logprobs": part.get("logprobs", [])}
            yield self._item_event(f"{part['type']}.done", content_index=0, **whole)
            yield self._item_event("content_part.done", content_index=0, part=part)
        item["status"], self._open = status, None
        yield self._event("output_item.done", output_index=len(self._items) - 1, item=item)

    def _item_event(self, kind: str, **fields: Any) -> Json:
        place = {"item_id": self._items[-1]["id"], "output_index": len(self._items) - 1}
        return self._event(kind, **place, **fields)

    def _event(self, kind: str, **fields: Any) -> Json:
        self._sequence_number += 1
        return {"type": f"response.{kind}", "sequence_number": self._sequence_number, **fields}

    def _usage(self, report: Report) -> Json:
        return {
            "input_tokens": report.prompt,
            "input_tokens_details": {"cached_tokens": report.reused, "cache_write_tokens": 0},
            "output_tokens": report.generated,
            "output_tokens_details": {"reasoning_tokens": self._reasoning_tokens},
            "total_tokens": report.prompt + report.generated,
        }
