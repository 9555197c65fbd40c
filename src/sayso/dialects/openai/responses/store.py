"""Recent responses, for `previous_response_id` and `item_reference` to refer to."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, NamedTuple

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


class Store:
    def __init__(self) -> None:
        self._responses: OrderedDict[str, _Stored] = OrderedDict()
        self._owners: dict[str, str] = {}  # each item's response
        self._size = 0

    def keep(self, response: Json, history: list[Json]) -> None:
        output = response["output"]
        answer = as_messages(Output.read({"items": output}).items)
        items = {item["id"]: to_json(item) for item in output}
        stored = _Stored(to_json(response), to_json(history + answer), items)
        self._responses[response["id"]] = stored
        self._owners |= dict.fromkeys(items, response["id"])
        self._size += stored.size
        while self._size > limits.STORED_RESPONSE_BYTES:
            self.forget(next(iter(self._responses)))

    def forget(self, id: str) -> None:
        stored = self._find(id, "id")
        del self._responses[id]
        self._size -= stored.size
        for item in stored.items:
            del self._owners[item]

    def response(self, id: str) -> Any:
        return from_json(self._find(id, "id").response)

    def history(self, id: str | None) -> Any:
        """The messages up to the end of a response."""
        return [] if id is None else from_json(self._find(id, "previous_response_id").history)

    def resolved(self, items: Sequence[Item]) -> list[Item]:
        """With each reference replaced by its item."""
        found, size = list(items), 0
        for number, item in enumerate(items):
            if isinstance(item, ItemReference):
                data = self._item(item.id, f"input[{number}].id")
                if (size := size + len(data)) > limits.BODY_BYTES:
                    raise RequestError(
                        f"input refers to more than the limit of {limits.BODY_BYTES} bytes.",
                        "input",
                    )
                [found[number]] = Output.read({"items": [from_json(data)]}).items
        return found

    def _item(self, id: str, param: str) -> bytes:
        if id not in self._owners:
            raise _missing("item", id, param)
        return self._find(self._owners[id], param).items[id]

    def _find(self, id: str, param: str) -> _Stored:
        if id not in self._responses:
            raise _missing("response", id, param)
        self._responses.move_to_end(id)
        return self._responses[id]


def _missing(kind: str, id: str, param: str) -> RequestError:
    return RequestError(
        f"There is no {kind} {id[:80]!r}: only recent ones are kept, in memory, and only if store "
        "is true.",
        param,
        code=f"{kind}_not_found",
        status=404,
    )
