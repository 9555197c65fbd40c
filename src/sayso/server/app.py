"""The ASGI application."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from sayso.api.loaded import LoadedModel
from sayso.dialects import openai
from sayso.dialects.openai.errors import error_body
from sayso.dialects.route import Catalog
from sayso.errors import RequestError
from sayso.server.exchange import Endpoint, json_response

# Enough that a few slow grammars do not hold up other requests' tokenizing.
_PREPARING_THREADS = 32


def create_app(models: Sequence[LoadedModel]) -> Starlette:
    catalog = Catalog(models)
    executor = ThreadPoolExecutor(_PREPARING_THREADS, "sayso-prepare")
    routes = [
        Route(route.path + slash, Endpoint(route, catalog, executor), methods=[route.method])
        for route in openai.routes()
        for slash in ("", "/")
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: _no_such_route})


async def _no_such_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    message = f"{request.method} {request.url.path[:200]}: {error.detail}."
    response = json_response(error_body(RequestError(message)), error.status_code)
    response.headers.update(error.headers or {})
    return response
