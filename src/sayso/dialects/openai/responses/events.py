"""A response, built up by the events that describe it. A plain reply is what they leave behind."""

import secrets
import time
from collections.abc import Iterator
from typing import Any

from sayso.dialects.openai.logprobs import Logprobs
from sayso.dialects.openai.responses.body import ResponsesBody
from sayso.dialects.route import Json
from sayso.engine.report import Report
from sayso.engine.run import Output, ToolCall
from sayso.errors import SaysoError
from sayso.loading.loaded import LoadedModel

_ID_PREFIXES = {
    "message": "msg",
    "reasoning": "rs",
    "function_call": "fc",
    "custom_tool_call": "ctc",
}
# The key that holds what a call was given, and the name of the events about it.
_CALL_PARTS = {
    "function_call": ("arguments", "function_call_arguments"),
    "custom_tool_call": ("input", "custom_tool_call_input"),
}
_TEXT_PARTS = {"message": "output_text", "reasoning": "reasoning_text"}


class ResponseEvents:
    """An event refers to objects that go on changing, so it must be serialized at once."""

    def __init__(self, body: ResponsesBody, model: LoadedModel, replica: str) -> None:
        self._replica = replica
        self._offered = {each.tool.name: each for each in body.toolbox.offered}
        self._items: list[Json] = []
        self.response: Json = {
            # Not the request's id, which is logged: this one gives access to the conversation.
            "id": self._new_id("resp"),
            "object": "response",
            "created_at": int(time.time()),
            "status": "in_progress",
            "model": model.name,
            "error": None,
            "incomplete_details": None,
            "output": self._items,
            "usage": None,
            **body.echo(),
        }
        self._logprobs = Logprobs(model.vocabulary)
        self._sequence_number = -1
        self._open: Json | None = None
        self._reasoning_tokens = 0

    def status(self, kind: str = "in_progress") -> Json:
        return self._event(kind, response=self.response)

    def add(self, output: Output) -> Iterator[Json]:
        if output.reasoning:
            self._reasoning_tokens += len(output.tokens)
            yield from self._add_text("reasoning", output.reasoning, [])
        if output.text or (output.stop and not self._items and not output.tool_calls):
            yield from self._add_text("message", output.text, self._logprobs.chat(output.tokens))
        for call in output.tool_calls:
            yield from self._add_call(call)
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
            yield self.status(status)

    def fail(self, error: SaysoError) -> Json:
        self.response |= {
            "status": "failed",
            "error": {"code": "server_error", "message": str(error)},
        }
        return self.status("failed")

    def _add_call(self, call: ToolCall) -> Iterator[Json]:
        if call.name:
            offered = self._offered.get(call.name)
            kind = "custom_tool_call" if offered and offered.tool.custom else "function_call"
            names = {"name": offered.name if offered else call.name, _CALL_PARTS[kind][0]: ""}
            if offered and offered.namespace:
                names["namespace"] = offered.namespace
            yield from self._begin(kind, call_id=call.id, **names)
        if call.arguments:
            key, events = _CALL_PARTS[self._items[-1]["type"]]
            self._items[-1][key] += call.arguments
            yield self._item_event(f"{events}.delta", delta=call.arguments)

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
        id = self._new_id(_ID_PREFIXES[kind])
        self._open = {"type": kind, "id": id, "status": "in_progress", **fields}
        self._items.append(self._open)
        yield self._event("output_item.added", output_index=len(self._items) - 1, item=self._open)

    def _end(self, status: str) -> Iterator[Json]:
        if (item := self._open) is None:
            return
        if item["type"] in _CALL_PARTS:
            key, events = _CALL_PARTS[item["type"]]
            yield self._item_event(f"{events}.done", name=item["name"], **{key: item[key]})
        else:
            part = item["content"][0]
            whole = {"text": part["text"], "logprobs": part.get("logprobs", [])}
            yield self._item_event(f"{part['type']}.done", content_index=0, **whole)
            yield self._item_event("content_part.done", content_index=0, part=part)
        item["status"], self._open = status, None
        yield self._event("output_item.done", output_index=len(self._items) - 1, item=item)

    def _new_id(self, prefix: str) -> str:
        """It tells a cluster's ingress which replica stores the response."""
        return "_".join(filter(None, (prefix, self._replica, secrets.token_hex(16))))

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
