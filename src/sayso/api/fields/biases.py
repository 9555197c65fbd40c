"""Tokens and phrases that are favoured or banned."""

import math
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

import sayso.limits as limits
from sayso.api.fields.base import Fields
from sayso.api.fields.limits import Strings, TokenIds, listed
from sayso.engine.rules import check_tokens
from sayso.loading.loaded import LoadedModel


def _ban_if_false(value: Any) -> Any:
    return -100 if value is False else value


Bias = Annotated[float, BeforeValidator(_ban_if_false), Field(le=1e6)]
BannedStrings = Annotated[Strings, Field(max_length=limits.BANNED_STRINGS), BeforeValidator(listed)]


class BiasFields(Fields):
    unsupported = {"bad_words": ([],)}
    aliases = {"banned_tokens": "banned_strings"}

    logit_bias: dict[int, Bias] = {}
    """Added to the logits, by token id. -100 or less, or `false`, bans the token."""
    allowed_token_ids: Annotated[TokenIds, Field(min_length=1)] | None = None
    """Bans every other token."""
    banned_strings: BannedStrings = []
    """Phrases that the reply never has, in any case or split into tokens."""

    def given(self, model: LoadedModel) -> Mapping[int, float]:
        return self.logit_bias

    def by_token(self, model: LoadedModel) -> dict[int, float]:
        given, size = self.given(model), model.traits.vocabulary_size
        bias = {id: -math.inf if bias <= -100 else bias for id, bias in given.items() if bias}
        check_tokens(given, size, "logit_bias")
        if self.allowed_token_ids:
            check_tokens(self.allowed_token_ids, size, "allowed_token_ids")
            bias |= dict.fromkeys(set(range(size)).difference(self.allowed_token_ids), -math.inf)
        return bias
