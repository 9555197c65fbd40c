"""The Python API: the server's engine, without the server."""

import weakref
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sayso.api.fields import Fields, Flat
from sayso.api.fields.chat import ChatFields
from sayso.api.fields.embedding import EmbeddingFields
from sayso.api.fields.options import Options
from sayso.api.fields.reranking import Ranking, RerankFields
from sayso.api.fields.texts import TextFields
from sayso.api.prepare import start
from sayso.engine.rules import check_tokens
from sayso.engine.run import Output, Reply, Run, collect
from sayso.errors import RequestError
from sayso.loading.adapters import AdapterSource
from sayso.loading.load import load_model
from sayso.loading.loaded import LoadedModel
from sayso.loading.settings import (
    DEFAULT_MODEL,
    LoadSettings,
    Quantization,
    ReasoningChoice,
    RuntimeChoice,
)

Prompts = str | Sequence[int] | Sequence[str] | Sequence[Sequence[int]]
Messages = Sequence[Mapping[str, Any]]


class _Completion(Fields):
    text: Flat[TextFields]
    options: Flat[Options]


class _Chat(Fields):
    asking: Flat[ChatFields]
    options: Flat[Options]


class Model:
    """Made by `sayso.load`. Calls from several threads are batched together.

    Options are the fields of the OpenAI routes, except that there is no default `max_tokens`.
    """

    def __init__(self, loaded: LoadedModel) -> None:
        self._loaded = loaded
        self._close = weakref.finalize(self, loaded.engine.close)

    @property
    def name(self) -> str:
        return self._loaded.name

    @property
    def context_size(self) -> int:
        return self._loaded.traits.context_size

    def generate(self, prompt: Prompts, **options: Any) -> Reply:
        """Continue a text, a list of token ids, or each of a list of either."""
        return collect(self._complete(prompt, options))

    def chat(self, messages: Messages, **options: Any) -> Reply:
        return collect(self._answer(messages, options))

    def stream(self, prompt: Prompts | Messages, **options: Any) -> Iterator[Output]:
        """`generate` or `chat`, a piece at a time. Dropping the iterator cancels the request."""
        if isinstance(prompt, list | tuple) and prompt and isinstance(prompt[0], Mapping):
            run = self._answer(prompt, options)
        else:
            run = self._complete(prompt, options)
        outputs = self._keep_open(run)
        weakref.finalize(outputs, run.job.cancel)
        return outputs

    def embed(self, texts: Prompts, **options: Any) -> NDArray[np.float32]:
        """One row of unit length for each text."""
        fields = EmbeddingFields.read({**options, "input": texts})
        _refuse_unknown(fields)
        return fields.vectors(self._loaded, fields.start(self._loaded, ()).job)

    def rerank(self, query: str, documents: Sequence[str], **options: Any) -> Ranking:
        """The documents with their indexes and scores, the best first."""
        fields = RerankFields.read({**options, "query": query, "documents": documents})
        _refuse_unknown(fields)
        job = fields.start(self._loaded, ()).job
        return Ranking(fields.ranked(self._loaded, job), job.outcome.result())

    def tokenize(self, text: str, *, add_special_tokens: bool = True) -> list[int]:
        return self._loaded.vocabulary.encode(text, wrap=add_special_tokens)

    def detokenize(self, tokens: Sequence[int]) -> str:
        check_tokens(tokens, self._loaded.traits.vocabulary_size, "tokens")
        return self._loaded.vocabulary.decode(tokens)

    def close(self) -> None:
        """Stop the engine. Requests that are under way fail."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _keep_open(self, run: Run) -> Iterator[Output]:
        """The generator refers to the model, which would otherwise close when it is dropped."""
        yield from run

    def _complete(self, prompt: Any, options: dict[str, Any]) -> Run:
        fields = _Completion.read({**options, "prompt": prompt})
        _refuse_unknown(fields)
        return start(self._loaded, fields.text.generation(self._loaded, fields.options, ()))

    def _answer(self, messages: Any, options: dict[str, Any]) -> Run:
        fields = _Chat.read({**options, "messages": messages})
        _refuse_unknown(fields)
        return start(self._loaded, fields.asking.generation(self._loaded, fields.options, ()))


def _refuse_unknown(fields: Fields) -> None:
    """A server must put up with its clients' spare fields; in a program, one is a mistake."""
    if names := fields.unknown_names():
        message = fields.unknown_fields()[0].message.replace(", and was ignored", "")
        raise RequestError(message, names[0])


def load(
    model: str | PathLike[str] = DEFAULT_MODEL,
    *,
    context_size: int | None = None,
    threads: int | None = None,
    quantize: Quantization = "q8_0",
    memory: int | None = None,
    kv_memory: int | None = None,
    cache_dir: str | PathLike[str] | None = None,
    cache_dir_size: int | None = None,
    runtime: RuntimeChoice = "auto",
    gpu_layers: int = 0,
    tokenizer: str | PathLike[str] | None = None,
    chat_template: str | PathLike[str] | None = None,
    chat_template_kwargs: Mapping[str, Any] | None = None,
    reasoning: ReasoningChoice = "auto",
    reasoning_budget: int = -1,
    prefill_assistant: bool = False,
    speculation: bool = True,
    model_draft: str | PathLike[str] | None = None,
    lora: str | PathLike[str] | Sequence[str | PathLike[str]] | None = None,
    lora_init_without_apply: bool = False,
    smartcontext: bool = False,
) -> Model:
    """Load a model file, a folder of safetensors or a hub id. Sizes are in bytes."""
    adapters = [lora] if isinstance(lora, str | PathLike) else lora or ()
    settings = LoadSettings(
        context_size=context_size,
        threads=threads,
        quantize=quantize,
        memory=memory,
        kv_memory=kv_memory,
        cache_dir=None if cache_dir is None else Path(cache_dir).expanduser().absolute(),
        cache_dir_size=cache_dir_size,
        runtime=runtime,
        gpu_layers=gpu_layers,
        tokenizer=None if tokenizer is None else Path(tokenizer),
        chat_template=None if chat_template is None else Path(chat_template),
        chat_template_kwargs=dict(chat_template_kwargs or {}),
        reasoning=reasoning,
        reasoning_budget=reasoning_budget,
        prefill_assistant=prefill_assistant,
        speculation=speculation,
        model_draft=None if model_draft is None else fspath(model_draft),
        adapters=tuple(map(AdapterSource.read, adapters)),
        applies_adapters=not lora_init_without_apply,
        smartcontext=smartcontext,
    )
    return Model(load_model(model, settings))
