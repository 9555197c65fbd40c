"""Beginning each call of the Python API: its options are read as a route's body would be."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from sayso.api.fields import Fields
from sayso.api.fields.defaults import with_defaults
from sayso.api.fields.embedding import EmbeddingFields
from sayso.api.fields.requests import BOOKKEEPING, ChatRequest, CompletionRequest, as_read
from sayso.api.fields.reranking import Ranking, RerankFields
from sayso.api.images import with_images_as_sent
from sayso.api.likelihood import Likelihood, LikelihoodFields
from sayso.api.pending import Pending, together
from sayso.api.prepare import start
from sayso.engine.run import Output, Reply, Run, collect
from sayso.errors import RequestError
from sayso.loading.loaded import LoadedModel

Values = Mapping[str, Any]
_Fields = TypeVar("_Fields", bound=Fields)

# These shape a reply on the wire. Each has the value at which it asks for nothing.
_DELIVERY = {
    **dict.fromkeys(("stream", "timings_per_token", "return_progress"), False),
    **dict.fromkeys(("return_token_ids", "return_tokens_as_token_ids"), False),
    **dict.fromkeys(("stream_options", "sse_ping_interval")),
    "encoding_format": "float",
}


def generate(model: LoadedModel, prompt: Any, options: Values) -> Pending[Reply]:
    fields, run = _complete(model, prompt, options, is_streamed=False)
    return Pending([run.job], lambda: fields.best(collect(run)))


def chat(model: LoadedModel, messages: Any, options: Values) -> Pending[Reply]:
    run = _answer(model, messages, options)
    return Pending([run.job], lambda: collect(run))


def chat_many(model: LoadedModel, chats: Any, shared: Values) -> Pending[list[Reply]]:
    def each() -> Iterator[Pending[Reply]]:
        for index, given in enumerate(chats):
            own = given if isinstance(given, Mapping) else {"messages": given}
            try:
                yield chat(model, own.get("messages"), {**_not_in(own, shared), **own})
            except RequestError as error:
                error.args = (f"chats[{index}]: {error}",)
                raise

    return together(each())


def stream(model: LoadedModel, prompt: Any, options: Values) -> Pending[Run]:
    options = {name: value for name, value in options.items() if (name, value) != ("stream", True)}
    if isinstance(prompt, list | tuple) and prompt and isinstance(prompt[0], Mapping):
        run = _answer(model, prompt, options)
    else:
        run = _complete(model, prompt, options, is_streamed=True)[1]
    return Pending([run.job], lambda: run)


def score(
    model: LoadedModel, prompt: str, continuations: str | Sequence[str], options: Values
) -> Pending[list[Likelihood]]:
    values = {**options, "prompt": prompt, "continuations": continuations}
    model, fields = _read(model, LikelihoodFields, values)
    return fields.start(model)


def embed(model: LoadedModel, texts: Any, options: Values) -> Pending[NDArray[np.float32]]:
    model, fields = _read(model, EmbeddingFields, {**options, "input": texts})
    job = fields.start(model, ()).job
    return Pending([job], lambda: fields.vectors(model, job))


def rerank(model: LoadedModel, query: Any, documents: Any, options: Values) -> Pending[Ranking]:
    model, fields = _read(model, RerankFields, {**options, "query": query, "documents": documents})
    job = fields.start(model, ()).job
    return Pending([job], lambda: Ranking(fields.ranked(model, job), job.outcome.result()))


def _complete(
    model: LoadedModel, prompt: Any, options: Values, is_streamed: bool
) -> tuple[CompletionRequest, Run]:
    model, fields = _read(model, CompletionRequest, {**options, "prompt": prompt})
    run = start(model, fields.asking_for(model, is_streamed))
    texts, request, echoed = fields.text.texts(model, fields.options), run.request, set[int]()

    def echo(output: Output) -> None:
        if output.index not in echoed:
            echoed.add(output.index)
            number = output.index // request.n
            output.text = as_read(model, texts[number], request.prompts[number]) + output.text

    run.observer = echo if fields.echo else None
    return fields, run


def _answer(model: LoadedModel, messages: Any, options: Values) -> Run:
    model, fields = _read(
        model, ChatRequest, {**options, "messages": with_images_as_sent(messages)}
    )
    return start(model, fields.generation(model))


def _not_in(own: Values, shared: Values) -> Values:
    """Under any of its spellings."""
    aliases = ChatRequest.aliases
    taken = {aliases.get(name, name) for name in own}
    return {name: value for name, value in shared.items() if aliases.get(name, name) not in taken}


def _read(model: LoadedModel, kind: type[_Fields], given: Values) -> tuple[LoadedModel, _Fields]:
    """A server must put up with its clients' spare fields; in a program, one is a mistake."""
    values = {name: value for name, value in given.items() if name not in BOOKKEEPING}
    for name, neutral in _DELIVERY.items():
        if values.pop(name, None) not in (None, neutral):
            advice = ": call stream or astream" * (name == "stream")
            message = f"{name} is about a reply over HTTP{advice}."
            raise RequestError(message, name, code="unsupported_parameter")
    model = _as_named(model, values.pop("model", None))
    fields = kind.read(with_defaults(kind, values, model.request_defaults))
    if names := fields.unknown_names():
        message = fields.unknown_fields()[0].message.replace(", and was ignored", "")
        raise RequestError(message, names[0])
    return model, fields


def _as_named(model: LoadedModel, name: Any) -> LoadedModel:
    """As on a server, a lone model answers to any name."""
    if name in (None, model.name) or not model.adapters:
        return model
    if name not in (names := [adapter.name for adapter in model.adapters]):
        message = f"There is no model {name!r}; there are: {', '.join([model.name, *names])}."
        raise RequestError(message, "model", code="model_not_found", status=404)
    return model.with_adapter(name)
