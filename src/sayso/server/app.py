"""The ASGI application."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette import routing
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response

from sayso.dialects import ai00, anthropic, fastchat, kobold, llamacpp, ollama, openai, rerank
from sayso.dialects.route import Route
from sayso.dialects.strays import error_shape
from sayso.errors import RequestError
from sayso.loading.catalog import Catalog
from sayso.server import operations, playground
from sayso.server.access import BrowserGuard
from sayso.server.exchange import Endpoint
from sayso.server.replies import refusal
from sayso.server.settings import ServerSettings
from sayso.server.shared import Shared


def dialect_routes(has_slots: bool = True) -> list[Route]:
    return [
        *openai.routes(),
        *rerank.routes(),
        *anthropic.routes(),
        *ollama.routes(),
        *kobold.routes(),
        *llamacpp.routes(has_slots),
        *ai00.routes(),
        *fastchat.routes(),
    ]


def create_app(catalog: Catalog, settings: ServerSettings) -> Starlette:
    shared = Shared(catalog, settings)
    routes = dialect_routes(settings.has_slots)
    routes += operations.routes(tuple(routes), shared.metrics)
    routes += playground.routes() if settings.has_playground else []
    places: dict[tuple[str, str], list[Route]] = {}
    for route in routes:
        places.setdefault((route.method, route.path), []).append(route)

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        heartbeat = None
        if settings.controller:
            from sayso.dialects.fastchat.heartbeat import stay_registered  # httpx2 loads slowly

            beating = stay_registered(shared.catalog, settings.controller, settings.worker_address)
            heartbeat = asyncio.create_task(beating)
        yield
        if heartbeat:
            heartbeat.cancel()

    return Starlette(
        routes=[
            routing.Route(path + slash, Endpoint(sharing, shared), methods=[method])
            for slash in ("", "/")
            for (method, path), sharing in places.items()
        ],
        middleware=[Middleware(BrowserGuard, settings)],
        exception_handlers={HTTPException: _no_such_route},
        lifespan=lifespan,
    )


async def _no_such_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    path = request.scope["path"]
    message = f"{request.method} {path[:200]}: {error.detail}."
    response = refusal(RequestError(message, status=error.status_code), error_shape(path).body)
    response.headers.update(error.headers or {})
    return response
