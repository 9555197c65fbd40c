"""The seam between a dialect and the server that carries it."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import KW_ONLY, dataclass
from datetime import UTC, datetime
from typing import Any, Protocol, TypeVar

from pydantic_core import to_json

from sayso.api.fields import Fields
from sayso.api.generation import Generation
from sayso.api.prepare import start
from sayso.engine.request import Notice
from sayso.engine.run import Run
from sayso.errors import RequestError, SaysoError
from sayso.loading.catalog import Catalog
from sayso.loading.loaded import LoadedModel
from sayso.models.readout import Purpose

Json = dict[str, Any]
Result = TypeVar("Result")


@dataclass(frozen=True, slots=True)
class Framing:
    """What a stream sends beside its reply."""

    failure: Callable[[SaysoError], bytes]  # the last frame
    media_type: str = "text/event-stream"
    _: KW_ONLY
    keep_alive: Callable[[], bytes] = lambda: b":\n\n"  # a frame that adds nothing
    ping_seconds: float | None = None  # of silence before one, if the client has said


class Call(Protocol):
    """One HTTP request, as a handler sees it."""

    id: str
    catalog: Catalog
    path: Mapping[str, str]  # the values of the placeholders
    address: str  # the client's
    needs_key: bool  # whether the server has one
    tenant: int  # the number of the client's key. What one makes, no other may see or end
    replica: str  # the server's id in a cluster, or empty
    load_ms: float  # for how long it has waited for its model

    @property
    def query(self) -> Mapping[str, str]: ...

    @property
    def base_url(self) -> str:
        """The server's, as this client reached it."""

    async def hold(
        self,
        name: str | None = None,
        framing: Framing | None = None,
        *,
        purpose: Purpose = "generate",
        keep_alive: float | None = None,
    ) -> LoadedModel:
        """The model, which stays in memory until the request ends or asks for another.

        A request for a stream gives its `framing`, with which a long wait for a load is filled.
        """

    async def wait(self, future: Future[Any], seconds: float | None = None) -> bool:
        """Whether it is done within the time. If the client leaves, the request ends here."""

    def reserve(self, size: int) -> None:
        """Count so many bytes as a part of the body. It refuses if the server holds too many."""

    async def offload(self, work: Callable[[], Result]) -> Result:
        """Tokenizing, templating and compiling happen here, off the event loop."""

    async def start(self, begin: Callable[[], Run]) -> Run:
        """Offload the start of a run, which is then logged, and cancelled if the client leaves."""


class Generating(Protocol):
    """A body that asks for text."""

    def generation(self, model: LoadedModel) -> Generation: ...


async def begin(call: Call, body: Generating, model: LoadedModel) -> Run:
    return await call.start(lambda: start(model, body.generation(model)))


@dataclass(frozen=True, slots=True)
class Stream:
    frames: AsyncIterator[bytes]
    framing: Framing


@dataclass(frozen=True, slots=True)
class Document:
    content: bytes
    media_type: str
    headers: Mapping[str, str] | None = None


# Given the call and the parsed body, it returns JSON data, a Stream or a Document.
Handler = Callable[[Call, Any], Awaitable[Any]]


@dataclass(frozen=True, slots=True)
class Route:
    method: str
    path: str
    handler: Handler
    body: type[Fields] | None = None
    _: KW_ONLY
    error: Callable[[SaysoError], Json | bytes]  # the body of a refusal
    # On a path that another route has, whether a body's values make this the one.
    chosen_by: Callable[[Mapping[str, Any]], bool] | None = None
    may_be_empty: bool = False  # whether a body of no bytes counts as an empty object
    is_public: bool = False  # needs no key


def event(data: Any, name: str | None = None) -> bytes:
    """One server-sent event."""
    return (f"event: {name}\n".encode() if name else b"") + b"data: " + to_json(data) + b"\n\n"


def warnings_as_json(warnings: Sequence[Notice]) -> Json:
    """For a reply that has no report."""
    return {"sayso": {"warnings": [each._asdict() for each in warnings]}} if warnings else {}


def left_out(code: str, what: str, types: Sequence[str], reason: str) -> tuple[Notice, ...]:
    listed = ", ".join([type[:64] for type in dict.fromkeys(types)][:16])
    return (Notice(code, f"{what} of the type {listed} were left out: {reason}."),) if types else ()


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


def per_second(count: int, milliseconds: float) -> float:
    return 1000 * count / milliseconds if milliseconds else 0.0


def status_of(error: SaysoError) -> int:
    return error.status if isinstance(error, RequestError) else 500
