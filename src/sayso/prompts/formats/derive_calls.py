"""Working out how a template writes calls, by comparing what it makes of different ones."""

import re
from collections.abc import Callable
from typing import Any

from sayso.prompts.formats.description import CDATA_OPEN, KEY, NAME, SLOT, Calls, Notation, Tags
from sayso.prompts.formats.probes import (
    KEYS,
    NUMBERS,
    ONE_ARGUMENT,
    TEXT,
    between,
    common_end,
    common_start,
)
from sayso.sampling.variants import TYPES

# Gives the template's text for calls with these arguments: from where the model begins to where
# it stops, without reasoning.
Write = Callable[..., str]

_KEY, _NUMBER = KEYS[0], str(NUMBERS[0])
_OBJECT = re.compile(rf'\{{\s*("?){_KEY}"?: ?{_NUMBER}\s*\}}')
_SAMPLES: dict[str, tuple[Any, str]] = {
    "number": (0.5, r"0\.5"),
    "boolean": (True, "[tT]rue"),
    "null": (None, "null|None"),
    "array": ([0], r"\["),
    "object": ({TEXT: 0}, r"\{"),
}


def derive_calls(write: Write) -> Calls | None:
    one, two = write(ONE_ARGUMENT), write(ONE_ARGUMENT, ONE_ARGUMENT)
    if NAME not in one.partition(_KEY)[0] or _NUMBER not in one:
        return None
    if two.count(_NUMBER) != 2:
        two = ""
    return _with_object(write, one, two) if _OBJECT.search(one) else _with_tags(write, one, two)


def _with_object(write: Write, one: str, two: str) -> Calls:
    head, key_quote, *middle, end = _OBJECT.split(two or one)
    if key_quote:
        notation = Notation(indented="\n" in one.removeprefix(head).partition(_NUMBER)[0])
    else:
        quote = between(write({_KEY: TEXT}), f"{_KEY}:", TEXT)
        notation = Notation(python_words=True, raw_quote=quote)
    return Calls(heads=(head,), between=middle[0] if two else None, end=end, notation=notation)


def _with_tags(write: Write, one: str, two: str) -> Calls:
    head, first = _split_after_head(one.partition(_KEY)[0])
    after_last = one.partition(_NUMBER)[2].replace(_KEY, KEY)
    pair = write(dict(zip(KEYS, NUMBERS, strict=True)))
    to_next = between(pair, _NUMBER, KEYS[1]).replace(_KEY, KEY)
    close = common_start(after_last, to_next)
    close = close[: close.index(KEY) + 2] if KEY in close else close.rstrip("<\n ")

    after_none = _split_after_head(write({}))[1]
    end = common_end(after_last.removeprefix(close), after_none)
    last = after_last.removeprefix(close).removesuffix(end)
    to_next_call = _split_after_head(between(two, _NUMBER, _NUMBER))[0].replace(_KEY, KEY)

    assign, quote = _assignments(write, between(one, _KEY, _NUMBER))
    listed = write({_KEY: [TEXT]})
    tags = Tags(
        first=first,
        assign=assign,
        close=close,
        next=to_next.removeprefix(close),
        last=last,
        empty=after_none.removesuffix(end),
        quote=quote,
        cdata=CDATA_OPEN in write({_KEY: "<&\n"}),
        nested=not re.search(f"['\"]{TEXT}", listed),
    )
    return Calls(
        heads=(head,),
        between=to_next_call.removeprefix(close + last) if two else None,
        end=end,
        notation=Notation(python_words=True, python_strings=bool(quote) or f"'{TEXT}" in listed),
        tags=tags,
    )


def _split_after_head(text: str) -> tuple[str, str]:
    """A head has all of a call's slots, and the sign that ends an id or a number."""
    end = max((slot.end() + (slot[0] != NAME) for slot in SLOT.finditer(text)), default=0)
    return text[:end], text[end:]


def _assignments(write: Write, to_integer: str) -> tuple[dict[str, str], str]:
    """What comes between a key and a value of each type, and any quote that opens a string."""
    assign = dict.fromkeys((*TYPES, "integer"), to_integer)
    to_string = between(write({_KEY: TEXT}), _KEY, TEXT)
    if (quote := to_string.removeprefix(to_integer)) in ("", '"', "'"):
        return assign, quote
    for type, (value, start) in _SAMPLES.items():  # the format names each value's type
        pattern = f"{_KEY}(.*?{re.escape(to_integer[-1:])})(?:{start})"
        if found := re.search(pattern, write({_KEY: value}), re.DOTALL):
            assign[type] = found[1]
    return assign | {"string": to_string}, ""
