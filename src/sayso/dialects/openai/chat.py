"""POST /v1/chat/completions"""

from collections.abc import Iterator

from sayso.api.fields import Flat
from sayso.api.fields.requests import ChatRequest
from sayso.dialects.openai.envelope import Delivery, Envelope, ending
from sayso.dialects.openai.logprobs import Logprobs
from sayso.dialects.route import Call, Json, Stream, begin
from sayso.engine.request import Prompt
from sayso.engine.run import Output, Run, ToolCall
from sayso.loading.loaded import LoadedModel


class ChatBody(ChatRequest):
    delivery: Flat[Delivery]


async def answer(call: Call, body: ChatBody) -> Json | Stream:
    """Answer a conversation."""
    model = await call.hold(body.delivery.model, body.delivery.framing())
    return await deliver(call, body, model, await begin(call, body, model))


async def deliver(call: Call, body: ChatBody, model: LoadedModel, run: Run) -> Json | Stream:
    logprobs = Logprobs(model.vocabulary, body.delivery.return_tokens_as_token_ids)
    choices = _Choices(body, logprobs, run.request.prompts[0])
    kind = "chat.completion.chunk" if body.delivery.stream else "chat.completion"
    envelope = Envelope(f"chatcmpl-{call.id}", kind, model)
    if body.delivery.stream:
        return envelope.stream(run, body.delivery, choices.deltas)
    reply = await run.reply()
    rendered = await call.offload(lambda: [choices.whole(choice) for choice in reply.choices])
    return envelope.whole(rendered, reply.report) | choices.about_prompt(reply.choices[0])


class _Choices:
    def __init__(self, body: ChatBody, logprobs: Logprobs, prompt: Prompt) -> None:
        self._body = body
        self._logprobs = logprobs
        self._prompt = prompt
        self._begun: set[int] = set()

    def whole(self, output: Output) -> Json:
        content = output.text or (None if output.tool_calls else "")
        message = {"role": "assistant", "content": content, "refusal": None} | _parts(output, False)
        return {"index": output.index, "message": message, **self._tokens(output), **ending(output)}

    def deltas(self, output: Output) -> Iterator[Json]:
        empty: Json = {"index": output.index, "delta": {}, "logprobs": None, "finish_reason": None}
        if output.index not in self._begun:
            self._begun.add(output.index)
            # With tools there may be no content at all, which the plain reply gives as null.
            role = {
                "role": "assistant",
                "content": None if self._body.asking.chat.calling.tools else "",
            }
            yield empty | {"delta": role} | self.about_prompt(output)
        delta, tokens = _parts(output, True), self._tokens(output)
        if delta or (output.tokens and any(tokens.values())):
            yield empty | {"delta": delta} | tokens
        if output.stop:
            yield empty | ending(output)

    def about_prompt(self, output: Output) -> Json:
        about: Json = {}
        if output.prompt_scores is not None:
            about["prompt_logprobs"] = self._logprobs.by_id(
                self._prompt.tokens, output.prompt_scores
            )
        if self._body.delivery.return_token_ids:
            about["prompt_token_ids"] = self._prompt.tokens
        return about

    def _tokens(self, output: Output) -> Json:
        tokens: Json = {"logprobs": None}
        if self._body.asking.logprobs:
            tokens["logprobs"] = {"content": self._logprobs.chat(output.tokens), "refusal": None}
        if self._body.delivery.return_token_ids:
            tokens["token_ids"] = [token.id for token in output.tokens]
        return tokens


def _parts(output: Output, is_delta: bool) -> Json:
    parts = {
        "content": output.text,
        "reasoning_content": output.reasoning,
        "tool_calls": [_call(call, is_delta) for call in output.tool_calls],
    }
    return {name: part for name, part in parts.items() if part}


def _call(call: ToolCall, is_delta: bool) -> Json:
    place = {"index": call.number} if is_delta else {}
    if call.id is None:
        return place | {"function": {"arguments": call.arguments}}
    function = {"name": call.name, "arguments": call.arguments}
    return place | {"id": call.id, "type": "function", "function": function}
