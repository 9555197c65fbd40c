"""For how long a model is to stay in memory, as Ollama's clients write it."""

import math
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_NUMBER = r"(?:\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})"
_PART = re.compile(rf"({_NUMBER}) ?({'|'.join(_SECONDS)}) ?")
_DURATION = re.compile(rf"([-+]?)(?:({_NUMBER})|(?:{_PART.pattern}){{1,8}})")
_FOR_EVER = 100 * 365 * 86400  # or as good as


def _in_seconds(value: Any) -> Any:
    """From one of Go's durations. Forms and variables also give a bare number as text."""
    if type(value) in (int, float):
        return max(-1, min(value, _FOR_EVER))
    if not isinstance(value, str) or not (whole := _DURATION.fullmatch(value.strip().lower())):
        raise ValueError('it must be a number of seconds, or a duration such as "5m" or "1h30m"')
    parts = [(whole[2], "s")] if whole[2] else _PART.findall(whole[0])
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    return -seconds if whole[1] == "-" else seconds


KeepAlive = Annotated[
    float,
    BeforeValidator(_in_seconds, json_schema_input_type=float | str),
    AfterValidator(lambda seconds: seconds if 0 <= seconds < _FOR_EVER else math.inf),
]
