"""Where a reply ends."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StrictInt

import sayso.limits as limits
from sayso.api.fields.base import Fields
from sayso.api.generation import Limits
from sayso.errors import RequestError


def listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Count = Annotated[int, Field(ge=0, le=2**31)]
TokenIds = list[StrictInt]
Strings = list[Annotated[str, Field(max_length=limits.STOP_LENGTH)]]
StopStrings = Annotated[Strings, Field(max_length=limits.STOPS), BeforeValidator(listed)]


class LimitFields(Fields):
    aliases = {"max_completion_tokens": "max_tokens"}

    max_tokens: Count | None = None
    """The most tokens to generate. With no limit, a reply can fill the context."""
    min_tokens: Count = 0
    """No end token or stop before so many tokens."""
    stop: StopStrings = []
    """A string, or several, at which the reply ends. On OpenAI's routes, the match is the choice's
    `stop_reason`."""
    stop_token_ids: TokenIds = []
    """Tokens at which the reply ends."""
    ignore_eos: bool = False
    """Do not stop at the end token. It can still be drawn, but KoboldCpp's and llama.cpp's routes
    ban it."""
    include_stop_str_in_output: bool = False
    """Keep the stop that matched in the text."""

    def plain(self) -> Limits:
        if self.max_tokens is not None and self.min_tokens > self.max_tokens:
            raise RequestError("min_tokens is more than max_tokens.", "min_tokens")
        return Limits(
            max_tokens=self.max_tokens,
            min_tokens=self.min_tokens,
            stops=tuple(self.stop),
            stop_tokens=frozenset(self.stop_token_ids),
            ignore_end=self.ignore_eos,
            keep_stop=self.include_stop_str_in_output,
        )
