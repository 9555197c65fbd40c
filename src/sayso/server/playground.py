"""The playground's files. They hold no secret, and the page asks for the key."""

from importlib.resources import files
from pathlib import PurePath

from sayso.dialects.openai.errors import error_body
from sayso.dialects.route import Call, Document, Route
from sayso.errors import RequestError

_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
    ".txt": "text/plain",
}
_HEADERS = {
    "content-security-policy": (
        "default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


def routes() -> list[Route]:
    documents = {
        folder + file.name: Document(file.read_bytes(), media_type, _HEADERS)
        for folder in ("", "vendor/")
        for file in (files("sayso") / "web" / folder).iterdir()
        if (media_type := _MEDIA_TYPES.get(PurePath(file.name).suffix))
    }

    async def show(call: Call, body: None) -> Document:
        """The playground."""
        name = call.path.get("name", "index.html")
        if name not in documents:
            raise RequestError(f"The playground has no file {name[:200]!r}.", status=404)
        return documents[name]

    return [
        Route("GET", path, show, error=error_body, is_public=True)
        for path in ("/", "/web/{name:path}")
    ]
