"""How a probe ends. It returns the evidence for a pass, and raises any other finding."""

from collections.abc import Sequence
from typing import ClassVar, Literal

from sayso.check.request import Request
from sayso.errors import SaysoError

Verdict = Literal["pass", "fail", "unsupported", "inconclusive"]


class Finding(Exception):
    verdict: ClassVar[Verdict]


class Fail(Finding):
    """A fault with no innocent explanation, and the requests that show it."""

    verdict = "fail"

    def __init__(self, evidence: str, *in_turn: Request, at_once: Sequence[Request] = ()) -> None:
        super().__init__(evidence)
        self.in_turn = in_turn
        self.at_once = at_once


class Unsupported(Finding):
    """The server refused openly, which is no fault."""

    verdict = "unsupported"


class Inconclusive(Finding):
    verdict = "inconclusive"


class Broken(Inconclusive):
    """A crash, or a reply that no client could read. Once may be an accident."""


class Unreachable(SaysoError):
    """There is no server to check, or none that will generate for us."""


def quote(text: object, limit: int = 120) -> str:
    """A server's words for use in evidence: short, and with control characters spelled out."""
    shown = repr(text)
    return shown if len(shown) <= limit else f"{shown[:limit]}..."
