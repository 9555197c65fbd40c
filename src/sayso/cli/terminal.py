"""Showing other people's text in a terminal, as text."""

import sys
import unicodedata


def inert(text: str, spared: str = "") -> str:
    """Spell out whatever a terminal would act on, or could not show."""
    shown = "".join(
        ascii(c)[1:-1] if unicodedata.category(c) == "Cc" and c not in spared else c for c in text
    )
    encoding = sys.stdout.encoding or "ascii"
    return shown.encode(encoding, "backslashreplace").decode(encoding)
