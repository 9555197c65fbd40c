"""Limits on what a request multiplies, which are checked before the memory is spent."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import sayso.limits as limits
from sayso.engine.request import Prompt
from sayso.engine.rules import check_tokens
from sayso.errors import ContextOverflow, RequestError
from sayso.loading.loaded import LoadedModel

_Text = TypeVar("_Text")


def build_prompts(
    model: LoadedModel,
    texts: Sequence[_Text],
    build: Callable[[_Text], Prompt],
    param: str,
    has_reply: bool,
) -> tuple[Prompt, ...]:
    """Stops at the first that cannot be served, and names it if there are several."""
    prompts, total, context = [], 0, model.traits.context_size
    for index, text in enumerate(texts):
        name = f"{param}[{index}]" if len(texts) > 1 else param
        try:
            prompts.append(prompt := build(text))
            if prompt.length + has_reply > context:
                raise ContextOverflow(prompt.length, context, name)
        except ContextOverflow as error:
            count, at_least = error.prompt_tokens, error.at_least
            raise ContextOverflow(count, error.limit, name, at_least, has_reply) from None
        check_tokens(prompt.tokens, model.traits.vocabulary_size, name)
        check_total(total := total + prompt.length, param)
    return tuple(prompts)


def check_total(tokens: int, param: str, alternatives: int | None = None) -> None:
    """`tokens` are those of every choice's prompt, and `alternatives` are scored beside each."""
    if tokens > limits.PROMPT_TOKENS:
        raise RequestError(
            f"The prompts of all choices have at least {tokens} tokens together, and the limit is "
            f"{limits.PROMPT_TOKENS}.",
            param,
        )
    if (scores := tokens * (alternatives or 0)) > limits.PROMPT_ALTERNATIVES:
        raise RequestError(
            f"The prompts of all choices would have {scores} alternatives together, and the limit "
            f"is {limits.PROMPT_ALTERNATIVES}.",
            param,
        )


def check_repeated(text: str, prompts: int, param: str) -> None:
    """For a text that becomes a part of each prompt."""
    if prompts > 1 and len(text) * prompts > limits.TRIMMED_LENGTH:
        raise RequestError(
            f"{param} has {len(text)} characters for each of {prompts} prompts, and the limit is "
            f"{limits.TRIMMED_LENGTH} in all.",
            param,
        )
