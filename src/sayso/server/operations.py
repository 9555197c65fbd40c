"""Routes that are about the server itself, and belong to no dialect."""

from collections.abc import Sequence
from functools import cache, partial

from prometheus_client import CONTENT_TYPE_LATEST

from sayso.dialects.openai.errors import error_body
from sayso.dialects.route import Call, Document, Json, Route
from sayso.server.api_page import as_page
from sayso.server.metrics import Metrics
from sayso.server.openapi import describe


def routes(dialects: Sequence[Route], metrics: Metrics) -> list[Route]:
    @cache
    def description() -> Json:
        return describe([*dialects, *found])

    async def show_metrics(call: Call, body: None) -> Document:
        """Figures for Prometheus."""
        return Document(metrics.render(), CONTENT_TYPE_LATEST)

    async def show_description(call: Call, body: None) -> Json:
        """These routes, as OpenAPI."""
        return await call.offload(description)

    async def show_page(call: Call, body: None) -> Document:
        """These routes, as a page."""
        page = await call.offload(lambda: as_page(description(), call.base_url, call.needs_key))
        return Document(page.encode(), "text/html")

    own = partial(Route, "GET", error=error_body)
    found = [
        own("/metrics", show_metrics),
        own("/openapi.json", show_description, is_public=True),
        own("/docs", show_page, is_public=True),
    ]
    return found
