"""Reranking, in the shapes of Jina, Cohere, llama-server, vLLM and Text Embeddings Inference."""

import time
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from sayso.api.fields import Fields, Flat
from sayso.api.fields.requests import BOOKKEEPING
from sayso.api.fields.reranking import Passage, Ranking, RerankFields, ScoringFields, Side
from sayso.dialects.openai.errors import error_body
from sayso.dialects.route import Call, Json, Route
from sayso.engine.report import Report

_Model = Annotated[str | None, Field(description="By default, the first reranker.")]


class RerankBody(Fields):
    inert = BOOKKEEPING

    ranking: Flat[RerankFields]
    model: _Model = None
    return_documents: bool = True
    """Give each result's text."""


class _Cutting(ScoringFields):
    truncate: bool = True


class _CohereFields(RerankFields):
    scoring: Flat[_Cutting]


class CohereBody(RerankBody):
    """Its clients count on long documents being cut."""

    ranking: Flat[_CohereFields]


class TextsBody(RerankBody):
    aliases = {"texts": "documents", "return_text": "return_documents"}
    unsupported = {"truncation_direction": ("Right", "right")}

    return_documents: bool = False


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


_Texts = Annotated[list[Passage], BeforeValidator(_listed)]


class ScoreBody(Fields):
    inert = BOOKKEEPING
    aliases = {
        **dict.fromkeys(("queries", "data_1"), "text_1"),
        **dict.fromkeys(("documents", "items", "data_2"), "text_2"),
    }

    text_1: _Texts
    """One query, or one for each document."""
    text_2: _Texts
    """One or more documents."""
    model: _Model = None
    scoring: Flat[ScoringFields]


async def _rank(call: Call, body: RerankBody, param: str) -> tuple[str, Ranking]:
    model = await call.hold(body.model, purpose="rerank")
    run = await call.start(lambda: body.ranking.start(model, body.unknown_fields(), param))
    report = await run.job.finished()
    results = await call.offload(lambda: body.ranking.ranked(model, run.job))
    return model.name, Ranking(results, report)


async def rerank(call: Call, body: RerankBody) -> Json:
    """Order documents by how well they answer a query."""
    name, ranking = await _rank(call, body, "documents")
    results = [
        {"index": index, "relevance_score": score}
        | ({"document": {"text": text}} if body.return_documents else {})
        for index, score, text in ranking.results
    ]
    return {"id": f"rerank-{call.id}", "results": results} | _envelope(name, ranking.report)


async def rerank_texts(call: Call, body: TextsBody) -> list[Json]:
    """Order `texts` by how well they answer a query, and reply with a bare list."""
    _, ranking = await _rank(call, body, "texts")
    first, *others = (
        {"index": index, "score": score} | ({"text": text} if body.return_documents else {})
        for index, score, text in ranking.results
    )
    return [first | {"sayso": ranking.report.as_json()}, *others]


async def score(call: Call, body: ScoreBody) -> Json:
    """Score pairs of a query and a document, in the order given."""
    model = await call.hold(body.model, purpose="rerank")
    sides = Side(body.text_1, "text_1"), Side(body.text_2, "text_2")
    run = await call.start(lambda: body.scoring.start(model, *sides, body.unknown_fields()))
    report = await run.job.finished()
    scores = await call.offload(lambda: body.scoring.scores(model, run.job, len(body.text_2)))
    data = [
        {"index": index, "object": "score", "score": each}
        for index, each in enumerate(scores.tolist())
    ]
    own = {"id": f"score-{call.id}", "created": int(time.time()), "data": data}
    return own | _envelope(model.name, report)


def _envelope(model: str, report: Report) -> Json:
    return {
        "object": "list",
        "model": model,
        "usage": {"prompt_tokens": report.prompt, "total_tokens": report.prompt},
        "sayso": report.as_json(),
    }


def routes() -> list[Route]:
    own = partial(Route, "POST", error=error_body)
    paths = ("/v1/rerank", "/rerank", "/v1/reranking", "/reranking")
    return [
        *(own(path, rerank, RerankBody) for path in paths),
        *(own(path, rerank_texts, TextsBody, chosen_by=_has_texts) for path in paths),
        own("/v2/rerank", rerank, CohereBody),
        own("/score", score, ScoreBody),
        own("/v1/score", score, ScoreBody),
    ]


def _has_texts(values: Mapping[str, Any]) -> bool:
    return values.get("texts") is not None
