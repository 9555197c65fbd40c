"""Kobold Lite's stand-ins for the model's own turn markers."""

import re
from collections.abc import Sequence

from sayso.loading.loaded import LoadedModel
from sayso.prompts.markers import Marks

_ROLES = {"SYSTEM": "system", "INPUT": "user", "OUTPUT": "assistant"}
_PLACEHOLDER = re.compile(r"\{\{\[(SYSTEM|INPUT|OUTPUT)(_END)?\]\}\}")


def fill(texts: Sequence[str], model: LoadedModel) -> list[str]:
    """The texts follow each other. A turn that is still open is closed where the next begins."""
    closing = ""

    def marker(match: re.Match[str]) -> str:
        nonlocal closing
        marks = _marks(match, model)
        filled = marks.closing if match[2] else closing + marks.opening
        closing = "" if match[2] else marks.closing
        return filled

    return [_PLACEHOLDER.sub(marker, text) for text in texts]


def fill_stop(stop: str, model: LoadedModel) -> str:
    if not (match := _PLACEHOLDER.fullmatch(stop.strip())):
        return stop
    marks = _marks(match, model)
    return (marks.closing if match[2] else marks.opening).strip()


def _marks(match: re.Match[str], model: LoadedModel) -> Marks:
    marks: Marks = getattr(model.markers, _ROLES[match[1]])
    return marks
