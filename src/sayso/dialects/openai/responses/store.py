"""Recent responses, for `previous_response_id` and `item_reference` to refer to."""

import threading
from collections import OrderedDict, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from pydantic_core import from_json, to_json

import sayso.limits as limits
from sayso.dialects.openai.responses.items import Item, ItemReference, Output, as_messages
from sayso.dialects.route import Json
from sayso.errors import RequestError


class _Stored(NamedTuple):
    """As JSON, whose size is known."""

    response: bytes
    history: bytes
    items: dict[str, bytes]  # of its output, by id

    @property
    def size(self) -> int:
        return sum(map(len, (self.response, self.history, *self.items.values())))


class _Shelf:
    """One tenant's."""

    def __init__(self) -> None:
        self.responses: OrderedDict[str, _Stored] = OrderedDict()
        self.size = 0
        self._owners: dict[str, str] = {}  # each item's response

    def add(self, id: str, stored: _Stored) -> None:
        self.responses[id] = stored
        self._owners |= dict.fromkeys(stored.items, id)
        self.size += stored.size

    def remove(self, id: str) -> None:
        stored = self.find(id, "id")
        del self.responses[id]
        self.size -= stored.size
        for item in stored.items:
            del self._owners[item]

    def item(self, id: str, param: str) -> bytes:
        if id not in self._owners:
            raise _missing("item", id, param)
        return self.find(self._owners[id], param).items[id]

    def find(self, id: str, param: str) -> _Stored:
        if id not in self.responses:
            raise _missing("response", id, param)
        self.responses.move_to_end(id)
        return self.responses[id]


class Store:
    """A tenant sees only its own, and the one that has most is the first to lose some."""

    def __init__(self) -> None:
        self._shelves: dict[int, _Shelf] = defaultdict(_Shelf)
        self._lock = threading.Lock()

    def keep(self, tenant: int, response: Json, history: list[Json]) -> None:
        output = response["output"]
        answer = as_messages(Output.read({"items": output}).items)
        items = {item["id"]: to_json(item) for item in output}
        stored = _Stored(to_json(response), to_json(history + answer), items)
        with self._lock:
            self._shelves[tenant].add(response["id"], stored)
            shelves = self._shelves.values()
            while sum(shelf.size for shelf in shelves) > limits.STORED_RESPONSE_BYTES:
                fullest = max(shelves, key=lambda shelf: shelf.size)
                fullest.remove(next(iter(fullest.responses)))

    def forget(self, tenant: int, id: str) -> None:
        with self._lock:
            self._shelves[tenant].remove(id)

    def response(self, tenant: int, id: str) -> bytes:
        with self._lock:
            return self._shelves[tenant].find(id, "id").response

    def history(self, tenant: int, id: str | None) -> bytes:
        """The messages up to the end of a response."""
        if id is None:
            return b"[]"
        with self._lock:
            return self._shelves[tenant].find(id, "previous_response_id").history

    def referred(self, tenant: int, items: Sequence[Item]) -> dict[int, bytes]:
        """The item for each reference, by its number."""
        with self._lock:
            found = {
                number: self._shelves[tenant].item(item.id, f"input[{number}].id")
                for number, item in enumerate(items)
                if isinstance(item, ItemReference)
            }
        if sum(map(len, found.values())) > limits.BODY_BYTES:
            message = f"input refers to more than the limit of {limits.BODY_BYTES} bytes."
            raise RequestError(message, "input")
        return found


def as_history(earlier: bytes, items: Sequence[Item], referred: dict[int, bytes]) -> list[Json]:
    resolved = list(items)
    for number, data in referred.items():
        [resolved[number]] = Output.read({"items": [from_json(data)]}).items
    return [*from_json(earlier), *as_messages(resolved)]


def _missing(kind: str, id: str, param: str) -> RequestError:
    return RequestError(
        f"There is no {kind} {id[:80]!r}: only recent ones are kept, in memory, and only if store "
        "is true.",
        param,
        code=f"{kind}_not_found",
        status=404,
    )
