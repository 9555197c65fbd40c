"""Scoring how well documents answer queries."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field

import sayso.limits as limits
from sayso.api.fields.base import Fields, Flat
from sayso.api.fields.embedding import Embedder
from sayso.api.fields.options import Salt
from sayso.api.fields.pooled import KeepingTheStart, length_warnings, named_prompt, read_out
from sayso.api.sizes import build_prompts
from sayso.engine.events import Event
from sayso.engine.report import Report
from sayso.engine.request import Notice, Prompt, Request
from sayso.engine.run import Run
from sayso.errors import ContextOverflow, RequestError
from sayso.loading.loaded import LoadedModel
from sayso.models.readout import sigmoid, unit_length
from sayso.prompts.fitting import Fit
from sayso.prompts.pairs import PairLayout, kept

_BY_COSINE = Notice(
    "scored_by_cosine", "This model is no reranker, so each score is the cosine of two embeddings."
)
_MEDIA = ("image", "video", "multi_modal")


def _text_of(value: Any) -> Any:
    """Jina, Cohere and llama-server also take a text as an object."""
    if not isinstance(value, dict):
        return value
    if any(map(value.get, _MEDIA)) or not isinstance(value.get("text"), str):
        raise ValueError('Only text is supported: a string, or an object with a string in "text"')
    return value["text"]


Passage = Annotated[str, BeforeValidator(_text_of)]


class Ranked(NamedTuple):
    index: int  # type: ignore[assignment]  # in the request
    score: float
    document: str


@dataclass(frozen=True, slots=True)
class Ranking:
    results: Sequence[Ranked]  # the best first
    report: Report


class Side(NamedTuple):
    """The queries or the documents."""

    texts: Sequence[str]
    param: str


class ScoringFields(Fields):
    unsupported = {"priority": (0,), "mm_processor_kwargs": ({},)}

    instruction: str | None = None
    """What makes a document relevant, for a model that takes an instruction, as Qwen3-Reranker
    does."""
    raw_scores: bool = False
    """Give a reranker's logit, and not its sigmoid from 0 to 1."""
    use_activation: bool = True
    """False is the same as `raw_scores`."""
    max_tokens_per_doc: int = Field(default=0, ge=0)
    """Cut each document to so many tokens. 0 is no limit."""
    truncate: bool = False
    """True is the same as `"truncation": "auto"`."""
    cache_salt: Salt = ""
    fitting: Flat[KeepingTheStart]

    def start(
        self, model: LoadedModel, queries: Side, documents: Side, warnings: tuple[Notice, ...]
    ) -> Run:
        """There is one query, or one for each document."""
        for texts, param in (queries, documents):
            if not 0 < len(texts) <= limits.CHOICES:
                raise RequestError(f"{param} must have from 1 to {limits.CHOICES} texts.", param)
        if len(queries.texts) not in (1, len(documents.texts)):
            message = f"{queries.param} must have one text, or one for each of {documents.param}."
            raise RequestError(message, queries.param)
        if self.instruction:
            model.raw.refuse_if_far_too_long(self.instruction, "instruction")
        build = self._pairs if model.readout.purpose == "rerank" else self._apart
        prompts, notices = build(model, queries, documents)
        request = Request(
            prompts=prompts,
            max_tokens=0,
            pooling=model.readout.pooling,
            salt=self.cache_salt,
            warnings=(*warnings, *notices),
            prompt_param=documents.param,
        )
        return model.start(request)

    def scores(
        self, model: LoadedModel, events: Iterable[Event], documents: int
    ) -> NDArray[np.floating]:
        rows = read_out(model, events)
        if model.readout.purpose != "rerank":
            vectors = unit_length(rows).astype(np.float64)
            return np.asarray((vectors[:documents] * vectors[documents:]).sum(axis=1))
        logits = rows[:, 0].astype(np.float64)
        return logits if self.raw_scores or not self.use_activation else sigmoid(logits)

    def _fit(self, model: LoadedModel) -> Fit | None:
        fitting = self.fitting
        if self.truncate and not (fitting.has("truncation") or fitting.truncate_prompt_tokens):
            fitting = fitting.model_copy(update={"truncation": "auto"})
        return fitting.within(model)

    def _pairs(
        self, model: LoadedModel, queries: Side, documents: Side
    ) -> tuple[tuple[Prompt, ...], list[Notice]]:
        layout, fit = self._layout(model), self._fit(model)
        context = model.traits.context_size
        if self.instruction and layout.length + 2 > context:
            raise ContextOverflow(layout.length + 2, context, "instruction", True, has_reply=False)
        if fit and fit.room < layout.length + 2 <= context:
            message = f"{fit.arithmetic}, but a pair needs at least {layout.length + 2} tokens."
            raise RequestError(message, "truncate_prompt_tokens")
        keeps_start = self.fitting.truncation_side == "right"
        most = self.max_tokens_per_doc
        encode_query = cache(_encoder(model, layout.around_query, queries.param, bool(fit)))
        encode = _encoder(model, layout.around_document, documents.param, bool(fit or most))

        def pair(number: int) -> Prompt:
            query = encode_query(queries.texts[number % len(queries.texts)])
            whole = encode(documents.texts[number])
            document = kept(whole, most or len(whole), keeps_start)
            prompt = layout.join(query, document, fit.room if fit else None, keeps_start)
            return replace(prompt, trimmed=prompt.trimmed + len(whole) - len(document))

        for number, query in enumerate(queries.texts):  # so that no document is blamed for it
            count = layout.length + len(encode_query(query))
            if count > context and not fit:
                name = f"{queries.param}[{number}]" if len(queries.texts) > 1 else queries.param
                raise ContextOverflow(count, context, name, has_reply=False)
        prompts = build_prompts(model, range(len(documents.texts)), pair, documents.param, False)
        notices = length_warnings(model, prompts, documents.param)
        if trimmed := [prompt.trimmed for prompt in prompts if prompt.trimmed]:
            reasons = [fit.arithmetic] if fit else []
            reasons += [f"max_tokens_per_doc is {most}"] * bool(most)
            dropped = f"dropped {sum(trimmed)} tokens from {len(trimmed)} of {len(prompts)} pairs."
            notices.append(Notice("prompt_trimmed", "; ".join([*reasons, dropped])))
        return prompts, notices

    def _layout(self, model: LoadedModel) -> PairLayout:
        template, own = model.readout.pair_template, model.readout.default_prompt
        if self.instruction and "{instruction}" not in (template or ""):
            raise RequestError("This reranker takes no instruction.", "instruction")
        if template:
            return PairLayout.of_template(model.vocabulary, template, self.instruction or own)
        return PairLayout.of_tokenizer(model.vocabulary, own)

    def _apart(
        self, model: LoadedModel, queries: Side, documents: Side
    ) -> tuple[tuple[Prompt, ...], list[Notice]]:
        """The documents come first, and then the queries."""
        if self.instruction:
            raise RequestError("instruction needs a reranker.", "instruction")
        fit = for_documents = self._fit(model)
        if (most := self.max_tokens_per_doc) and most < (fit.room if fit else 2**31):
            arithmetic = f"max_tokens_per_doc is {most}"
            keeps_start = self.fitting.truncation_side == "right"
            for_documents = Fit(room=most, arithmetic=arithmetic, drops_newest=keeps_start)
        prompts: tuple[Prompt, ...] = ()
        notices = [_BY_COSINE]
        for name, (texts, param), own in (
            ("document", documents, for_documents),
            ("query", queries, fit),
        ):
            embedder = Embedder(model, named_prompt(model, name), own, param)
            built = build_prompts(model, texts, embedder, param, False)
            prompts += built
            notices += length_warnings(model, built, param)
        return prompts, notices


def _encoder(
    model: LoadedModel, around: tuple[str, str], param: str, will_cut: bool
) -> Callable[[str], list[int]]:
    def encode(text: str) -> list[int]:
        whole = text.join(around)
        whole = whole.lower() if model.readout.lowercases else whole
        return model.raw.encode(whole, wrap=False, param=param, will_cut=will_cut, controls=False)

    return encode


class RerankFields(Fields):
    aliases = {"top_k": "top_n"}
    unsupported = {"rank_fields": ([], ["text"]), "max_chunks_per_doc": (1,)}

    query: Passage
    """What the documents should answer."""
    documents: list[Passage]
    """Texts, or objects with a `text`."""
    top_n: int = Field(default=0, ge=0)
    """How many of the best to give. 0 is all."""
    scoring: Flat[ScoringFields]

    def start(
        self, model: LoadedModel, warnings: tuple[Notice, ...], param: str = "documents"
    ) -> Run:
        sides = Side([self.query], "query"), Side(self.documents, param)
        return self.scoring.start(model, *sides, warnings)

    def ranked(self, model: LoadedModel, events: Iterable[Event]) -> list[Ranked]:
        """Of equal scores, the earlier document comes first."""
        scores = self.scoring.scores(model, events, len(self.documents))
        best = np.argsort(-scores, kind="stable")[: self.top_n or None].tolist()
        return [Ranked(index, float(scores[index]), self.documents[index]) for index in best]
