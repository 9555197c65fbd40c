"""The requests of a batch. Only their places are kept in memory."""

import codecs
import hashlib
import io
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any, NamedTuple

import sayso.limits as limits
from sayso.batch.ordering import prefix_key
from sayso.errors import RequestError, SaysoError
from sayso.server.bodies import parse_body

URLS = (
    *("/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/embeddings"),
    *("/v1/messages", "/v1/rerank", "/v1/score"),
)
ID_PREFIX = "batch_req_"
_KEYS = ("custom_id", "method", "url", "body")


class Line(NamedTuple):
    number: int
    id: str  # it follows from the line's text, so an edit elsewhere does not change it
    custom_id: str | int | None
    offset: int
    order: bytes  # lines that share a prefix sort together
    fault: tuple[str, str | None] | None  # a message, and the key to blame


class Lines:
    def __init__(self, source: IO[bytes], copy: IO[bytes]) -> None:
        """The copy outlasts a pipe, and an edit during the run."""
        self._copy = copy
        self.all: list[Line] = []
        seen, first_lines = Counter[bytes](), dict[str | int, int]()
        for number, text in enumerate(_texts(source), 1):
            if not (text := text.removeprefix(codecs.BOM_UTF8).strip()):
                continue
            seen[digest := hashlib.sha256(text).digest()] += 1
            id = ID_PREFIX + hashlib.sha256(b"%d %b" % (seen[digest], digest)).hexdigest()[:24]
            custom_id, order, fault = None, b"", None
            try:
                custom_id = _custom_id(request := _parsed(text))
                if (first := first_lines.setdefault(custom_id, number)) != number:
                    raise RequestError(f"Line {first} has the same custom_id.", "custom_id")
                _check(request)
                order = prefix_key(request["url"], request["body"])
            except RequestError as error:
                fault = str(error), error.param
            self.all.append(Line(number, id, custom_id, copy.tell(), order, fault))
            copy.write(b"" if fault else text + b"\n")

    def request(self, line: Line) -> tuple[str, dict[str, Any]]:
        """The URL and body of one with no fault."""
        self._copy.seek(line.offset)
        request = _parsed(self._copy.readline())
        return request["url"], request["body"]


@contextmanager
def read_lines(path: Path) -> Iterator[Lines]:
    """`-` is standard input."""
    with tempfile.TemporaryFile() as copy:
        try:
            with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as source:
                lines = Lines(source, copy)
        except OSError as error:
            raise SaysoError(f"Cannot read {path}: {error.strerror}.") from error
        if not lines.all:
            raise SaysoError(f"{path} has no requests.")
        if (fault := lines.all[0].fault) and all(line.fault for line in lines.all):
            raise SaysoError(f"{path} has no usable line. Line {lines.all[0].number}: {fault[0]}")
        yield lines


def _texts(source: IO[bytes]) -> Iterator[bytes]:
    """Windows PowerShell saves UTF-16. What cannot be decoded spoils only its own line."""
    buffered = io.BufferedReader(source)  # type: ignore[type-var]
    if buffered.peek(2)[:2] not in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return iter(buffered)
    return (text.encode() for text in io.TextIOWrapper(buffered, "utf-16", errors="replace"))


def _parsed(text: bytes) -> dict[str, Any]:
    if len(text) > limits.BODY_BYTES:
        raise RequestError(f"The line is longer than the limit of {limits.BODY_BYTES} bytes.")
    try:
        request = parse_body(text)
    except RequestError as error:
        message = str(error).replace("The body", "The line").replace("line 1 column", "column")
        raise RequestError(message) from None
    if not isinstance(request, dict):
        raise RequestError("Each line must be one JSON object, with custom_id, url and body.")
    return request


def _custom_id(request: dict[str, Any]) -> str | int:
    if type(custom_id := request.get("custom_id")) not in (str, int) or custom_id == "":
        raise RequestError("custom_id must be given, as a string.", "custom_id")
    return custom_id  # type: ignore[return-value]


def _check(request: dict[str, Any]) -> None:
    if stray := next((key[:64] for key in request if key not in _KEYS), None):
        raise RequestError(f"{stray} is not one of {', '.join(_KEYS)}: put it in body.", stray)
    if str(request.get("method") or "POST").upper() != "POST":
        raise RequestError("method must be POST.", "method")
    if request.get("url") not in URLS:
        raise RequestError(f"url must be one of {', '.join(URLS)}.", "url")
    if not isinstance(request.get("body"), dict):
        raise RequestError("body must be a JSON object.", "body")
    if request["body"].get("stream") not in (None, False):
        raise RequestError("A batch cannot stream: leave out stream.", "stream")
