"""/completion and /infill, in llama.cpp's own shape."""

import math
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any

from pydantic import Field
from pydantic_core import to_json

import sayso.limits as limits
from sayso.api.fields import Fields, Flat
from sayso.api.fields.options import ModelName
from sayso.api.generation import Generation, Infill
from sayso.dialects.llamacpp.options import LlamaOptions, LlamaTexts
from sayso.dialects.openai import completions
from sayso.dialects.openai.logprobs import Logprobs
from sayso.dialects.pacing import Pacing, timings
from sayso.dialects.route import Call, Json, Stream, begin, event, status_of
from sayso.engine.report import Report
from sayso.engine.request import Prompt
from sayso.engine.run import Output, Run
from sayso.errors import ContextOverflow, RequestError, SaysoError
from sayso.loading.loaded import LoadedModel
from sayso.text.transcript import Token

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "unavailable_error",
    500: "server_error",
    501: "not_supported_error",
    503: "unavailable_error",
}
_STOP_TYPES = {
    "end_token": "eos",
    "stop_token": "eos",
    "constraint_complete": "eos",
    "stop_string": "word",
    "max_tokens": "limit",
    "context_full": "limit",
}


class CompletionBody(Fields):
    text: Flat[LlamaTexts]
    options: Flat[LlamaOptions]
    model: ModelName = None
    stream: bool = False
    """Send the reply in pieces, which join to exactly the unstreamed text."""
    pacing: Flat[Pacing]
    return_tokens: bool = False
    """Add the ids of the generated tokens to the reply."""
    timings_per_token: bool = False
    """In a stream, add `timings` to the chunks."""
    response_fields: Annotated[list[str], Field(max_length=64)] = []
    """The only keys that the reply has. A slash reaches into an object."""

    def generation(self, model: LoadedModel) -> Generation:
        if not self.has("prompt"):
            raise RequestError("prompt is required.", "prompt")
        generation = self.text.generation(model, self.options, self.unknown_fields())
        return replace(generation, logprobs=self.text.logprobs or None)


class OpenAIShapedBody(completions.CompletionShape):
    text: Flat[LlamaTexts]
    options: Flat[LlamaOptions]


class Chunk(Fields):
    filename: str = "tmp"
    """The name under which the model sees it."""
    text: str
    """Its contents."""


class _OneText(LlamaTexts):
    prompt: str = ""
    """A text that is added to `input_prefix`."""


class InfillBody(CompletionBody):
    text: Flat[_OneText]
    input_prefix: str
    """The text before the gap."""
    input_suffix: str
    """The text after the gap."""
    input_extra: list[Chunk] = []
    """Other files for the model to see."""

    def generation(self, model: LoadedModel) -> Generation:
        gap = Infill(
            prefix=self.input_prefix + self.text.prompt,
            suffix=self.input_suffix,
            files=[(chunk.filename, chunk.text) for chunk in self.input_extra],
            ends_with_gap=not self.options.ending.ignore_eos,
            param="input_suffix",
        )
        generation = self.options.generation(model, (gap,), self.unknown_fields())
        return replace(generation, logprobs=self.text.logprobs or None)


def error_body(error: SaysoError) -> Json:
    status = status_of(error)
    type = _ERROR_TYPES.get(status, "invalid_request_error")
    body = {"code": status, "message": str(error), "type": type}
    if isinstance(error, ContextOverflow):
        body |= {"type": "exceed_context_size_error"}
        body |= {"n_prompt_tokens": error.prompt_tokens, "n_ctx": error.limit}
    return {"error": body}


async def complete(call: Call, body: CompletionBody) -> Any:
    """Continue a prompt. Several prompts or choices give a list of results."""
    framing = body.pacing.framing(lambda error: event(error_body(error)))
    model = await call.hold(body.model, framing if body.stream else None)
    run = await begin(call, body, model)
    results = _Results(body, model, run)
    if body.stream:
        return Stream(results.frames(), framing)
    reply = await run.reply()
    whole = await call.offload(lambda: [results.whole(c, reply.report) for c in reply.choices])
    return whole if len(whole) > 1 else whole[0]


class _Results:
    def __init__(self, body: CompletionBody, model: LoadedModel, run: Run) -> None:
        self._body, self._model, self._run = body, model, run
        self._counts: Counter[int] = Counter()
        self._with_newline: set[int] = set()

    def whole(self, output: Output, report: Report) -> Json:
        self._count(output)
        tokens = [token.id for token in output.tokens] if self._body.return_tokens else []
        text = {"content": output.text, "tokens": tokens, **self._probabilities(output.tokens)}
        return self._selected(self._last(output, report) | text)

    async def frames(self) -> AsyncIterator[bytes]:
        async for progress in self._body.pacing.progress(self._run):
            yield event(self._head(0) | progress | self._timings_so_far(0))
        async for outputs in self._run.batches():
            chunks = []
            for output in outputs:
                self._count(output)
                if output.tokens:
                    chunks.append(self._next(output))
                if output.stop:
                    report = output.report or self._run.job.report()
                    chunks.append(self._selected(self._last(output, report)))
            yield b"".join(map(event, chunks))

    def _count(self, output: Output) -> None:
        self._counts[output.index] += len(output.tokens)
        if "\n" in output.text:
            self._with_newline.add(output.index)

    def _next(self, output: Output) -> Json:
        chunk = self._head(output.index) | self._probabilities(output.tokens)
        chunk |= {"content": output.text, "tokens": [token.id for token in output.tokens]}
        return chunk | self._timings_so_far(output.index)

    def _head(self, index: int) -> Json:
        return {
            "index": index,
            "content": "",
            "tokens": [],
            "stop": False,
            "id_slot": -1,
            "tokens_predicted": self._counts[index],
            "tokens_evaluated": self._prompt(index).length,
        }

    def _last(self, output: Output, report: Report) -> Json:
        assert output.stop
        prompt, cause = self._prompt(output.index), output.stop.cause
        return self._head(output.index) | {
            "stop": True,
            "model": self._model.name,
            "generation_settings": {}
            if output.index and self._are_settings_long
            else self._settings,
            "prompt": self._model.vocabulary.decode(prompt.tokens) + prompt.healed,
            "has_new_line": output.index in self._with_newline,
            "truncated": cause == "context_full" or prompt.trimmed > 0,
            "stop_type": _STOP_TYPES.get(cause, "none"),
            "stopping_word": output.stop.match if cause == "stop_string" else "",
            "tokens_cached": prompt.length + max(0, self._counts[output.index] - 1),
            "timings": self._timings(output.index, report),
            "sayso": report.as_json(),
        }

    @cached_property
    def _settings(self) -> Json:
        body, biases = self._body, self._run.request.bias
        job = self._run.job
        return body.options.settings(job.seed, body.text.logprobs, job.request.adapters) | {
            "stream": body.stream,
            "timings_per_token": body.timings_per_token,
            "logit_bias": [{"token": id, "bias": max(b, -100)} for id, b in biases.items()],
        }

    @cached_property
    def _are_settings_long(self) -> bool:
        """Too long to repeat for each choice."""
        choices = len(self._run.request.prompts) * self._run.request.n
        return len(to_json(self._settings)) * choices > limits.BODY_BYTES

    def _timings(self, index: int, report: Report) -> Json:
        reused = self._run.job.reused[index // self._body.options.n]
        processed = min(self._prompt(index).length - reused, report.processed)
        own = replace(report, reused=reused, processed=processed, generated=self._counts[index])
        return timings(own)

    def _timings_so_far(self, index: int) -> Json:
        if not self._body.timings_per_token:
            return {}
        return {"timings": self._timings(index, self._run.job.report())}

    def _prompt(self, index: int) -> Prompt:
        return self._run.request.prompts[index // self._body.options.n]

    def _probabilities(self, tokens: Sequence[Token]) -> Json:
        if not self._body.text.logprobs:
            return {}
        entries = Logprobs(self._model.vocabulary).with_ids(tokens, "id")
        for entry in entries:  # the older keys, which some clients still read
            entry["content"] = entry["token"]
            entry["probs"] = [
                {"tok_str": best["token"], "prob": math.exp(best["logprob"])}
                for best in entry["top_logprobs"]
            ]
        return {"completion_probabilities": entries}

    def _selected(self, result: Json) -> Json:
        if not self._body.response_fields:
            return result
        selected = {"sayso": result["sayso"]}
        for path in self._body.response_fields:
            value: Any = result
            for key in path.split("/"):
                value = value.get(key) if isinstance(value, dict) else None
            if value is not None:
                selected[path] = value
        return selected
