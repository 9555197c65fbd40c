"""The server under test, as the probes see it."""

from collections.abc import Callable
from typing import Any, Literal

from sayso.check.address import Address
from sayso.check.connection import Connection, Exchange
from sayso.check.findings import Broken, Fail, Finding, Inconclusive, Unreachable, quote
from sayso.check.replies import Reply, read_reply
from sayso.check.request import Json, Request
from sayso.errors import SaysoError

Route = Literal["completions", "chat/completions"]
ROUTES: tuple[Route, ...] = ("completions", "chat/completions")

TOKEN_BUDGET = 400  # the most that one probe asks to have generated, repeats included

# Each suits a raw completion and a chat alike. One has an obvious sequel, and one has many.
PREDICTABLE = "Continue this list: January, February, March, April,"
OPEN_ENDED = "Make up a strange story. Once there was a"


class Target:
    def __init__(
        self,
        connection: Connection,
        address: Address,
        model: str | None,
        context_size: int | None,
        timeout: float,
    ) -> None:
        self.connection = connection
        self.address = address
        self.model = model
        self.timeout = timeout
        self.context_size = context_size  # the user's word for it
        self.listing: Json = {}  # the model's entry in /models
        self.tokens_asked = 0  # by the probe that is running
        self._missing: dict[Route, Finding] = {}

    async def discover(self) -> None:
        """Settle the model, and learn which routes generate."""
        await self._choose_model()
        for route in ROUTES:
            try:
                read_reply(await self.send(self.request(PREDICTABLE, 1, route)))
            except Finding as finding:
                kind = Inconclusive if isinstance(finding, Broken) else type(finding)
                self._missing[route] = kind(f"/{route}: {finding}")
        if not self.routes:
            causes = "; ".join(map(str, self._missing.values()))
            raise Unreachable(f"{self.address.api} generates nothing. {causes}.")

    async def _choose_model(self) -> None:
        exchange = await self.send(Request(f"{self.address.api}/models"))
        if exchange.status == 401:
            raise Unreachable(f"The server wants a valid --api-key: {exchange.summary}.")
        if 300 <= exchange.status < 400:
            raise Unreachable(f"{exchange.request.url} redirects: {exchange.summary}.")
        listed: dict[str, Json] = {}
        match exchange.json:
            case {"data": list(entries)}:
                listed = {str(e["id"]): e for e in entries if isinstance(e, dict) and "id" in e}
        if self.model is None and len(listed) > 1:
            raise SaysoError(f"Choose a model with --model: {quote(list(listed), 400)}.")
        self.model = self.model or next(iter(listed), None)
        self.listing = listed.get(self.model or "", {})

    @property
    def routes(self) -> list[Route]:
        return [route for route in ROUTES if route not in self._missing]

    def post(self, url: str, **fields: Any) -> Request:
        return Request(url, ({"model": self.model} if self.model else {}) | fields)

    def request(self, prompt: str, max_tokens: int | None, route: Route | None = None) -> Request:
        """A greedy request. Completions are preferred, since no template or thinking intrudes."""
        route = route or self.routes[0]
        if route in self._missing:
            raise self._missing[route]
        fields: Json = (
            {"prompt": prompt}
            if route == "completions"
            else {"messages": [{"role": "user", "content": prompt}]}
        )
        limit = {} if max_tokens is None else {"max_tokens": max_tokens}
        return self.post(f"{self.address.api}/{route}", **fields, **limit, temperature=0)

    def chat(self, prompt: str, max_tokens: int | None) -> Request:
        return self.request(prompt, max_tokens, "chat/completions")

    async def send(self, request: Request) -> Exchange:
        if isinstance(max_tokens := request.field("max_tokens"), int):
            self.tokens_asked += max_tokens * (request.field("n") or 1)
        if self.tokens_asked > TOKEN_BUDGET:
            raise Inconclusive(f"No answer within the budget of {TOKEN_BUDGET} tokens")
        return await self.connection.send(request)

    async def lookup(self, request: Request) -> Any:
        """The JSON from a route that many servers lack, or None."""
        try:
            exchange = await self.send(request)
        except Broken:
            return None
        return exchange.json if exchange.status == 200 else None

    async def generate(self, request: Request) -> Reply:
        """A sound request that breaks twice, while an ordinary one works, is a failure."""
        try:
            return read_reply(await self.send(request))
        except Broken as broken:
            read_reply(await self.send(self.request(PREDICTABLE, 1)))
            try:
                read_reply(await self.send(request))
            except Broken:
                raise Fail(f"{broken}, twice, though other requests work", request) from None
            raise Inconclusive(f"{broken}, but only once") from None

    async def compare(
        self, one: Request, other: Request, view: Callable[[Reply], object]
    ) -> tuple[Reply, Reply]:
        """Replies to two requests, which either agree or differ because the requests do.

        On many servers a greedy reply varies with the cache or the load. So a difference counts
        only if each request gives its own reply three times running, after one to warm the cache.
        """
        views = []
        for attempt in range(4):
            replies = await self.generate(one), await self.generate(other)
            views.append((view(replies[0]), view(replies[1])))
            if attempt < 2 and views[-1][0] == views[-1][1]:
                break
            if attempt >= 2 and views[-1] != views[1]:
                raise Inconclusive("The same greedy request gives different replies")
        return replies
