"""The Python API: the server's engine, without the server."""

import weakref
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sayso.api import calls
from sayso.api.fields.reranking import Ranking
from sayso.api.likelihood import Likelihood
from sayso.api.pending import awaited, begun
from sayso.engine.rules import check_tokens
from sayso.engine.run import Output, Reply, Run
from sayso.loading.loaded import LoadedModel

Prompts = str | Sequence[int] | Sequence[str] | Sequence[Sequence[int]]
Messages = Sequence[Mapping[str, Any]]
Chats = Iterable[Messages | Mapping[str, Any]]


class Model:
    """Made by `sayso.load`. Calls from several threads or tasks are batched together.

    Options are the fields of the OpenAI routes, except that there is no default `max_tokens`.
    Each method that begins with `a` is another's async form. Cancelling its task ends the work.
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
        return calls.generate(self._loaded, prompt, options).wait()

    def chat(self, messages: Messages, **options: Any) -> Reply:
        return calls.chat(self._loaded, messages, options).wait()

    def chat_many(self, chats: Chats, **options: Any) -> list[Reply]:
        """Each is a list of messages, or a dict with `messages` and options of its own."""
        return calls.chat_many(self._loaded, chats, options).wait()

    def stream(self, prompt: Prompts | Messages, **options: Any) -> Iterator[Output]:
        """`generate` or `chat`, a piece at a time. Dropping the iterator cancels the request."""
        pending = calls.stream(self._loaded, prompt, options)
        outputs = self._keep_open(pending.read())
        weakref.finalize(outputs, pending.cancel)
        return outputs

    def score(
        self, prompt: str, continuations: str | Sequence[str], **options: Any
    ) -> list[Likelihood]:
        """How likely each is after the prompt, which may be empty."""
        return calls.score(self._loaded, prompt, continuations, options).wait()

    def embed(self, texts: Prompts, **options: Any) -> NDArray[np.float32]:
        """One row of unit length for each text."""
        return calls.embed(self._loaded, texts, options).wait()

    def rerank(self, query: str, documents: Sequence[str], **options: Any) -> Ranking:
        """The documents with their indexes and scores, the best first."""
        return calls.rerank(self._loaded, query, documents, options).wait()

    async def agenerate(self, prompt: Prompts, **options: Any) -> Reply:
        return await awaited(lambda: calls.generate(self._loaded, prompt, options))

    async def achat(self, messages: Messages, **options: Any) -> Reply:
        return await awaited(lambda: calls.chat(self._loaded, messages, options))

    async def achat_many(self, chats: Chats, **options: Any) -> list[Reply]:
        return await awaited(lambda: calls.chat_many(self._loaded, chats, options))

    async def astream(self, prompt: Prompts | Messages, **options: Any) -> AsyncIterator[Output]:
        pending = await begun(lambda: calls.stream(self._loaded, prompt, options))
        try:
            async for outputs in pending.read().batches():
                for output in outputs:
                    yield output
        finally:
            pending.cancel()

    async def ascore(
        self, prompt: str, continuations: str | Sequence[str], **options: Any
    ) -> list[Likelihood]:
        return await awaited(lambda: calls.score(self._loaded, prompt, continuations, options))

    async def aembed(self, texts: Prompts, **options: Any) -> NDArray[np.float32]:
        return await awaited(lambda: calls.embed(self._loaded, texts, options))

    async def arerank(self, query: str, documents: Sequence[str], **options: Any) -> Ranking:
        return await awaited(lambda: calls.rerank(self._loaded, query, documents, options))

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
