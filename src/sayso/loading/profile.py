"""What a model is like when it is served. It is small, and is kept when the model is unloaded."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from sayso.models.readout import Purpose
from sayso.prompts.chat import ChatPrompts
from sayso.prompts.infill import infill_marks
from sayso.text.vocabulary import Vocabulary


@dataclass(frozen=True, slots=True, kw_only=True)
class TextProfile:
    template: str | None = None
    spellings: Mapping[str, str] = field(default_factory=dict)  # of the named tokens
    reasons: bool = False
    sees: bool = False
    fills_gaps: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Profile:
    context_size: int
    purpose: Purpose
    width: int
    text: TextProfile
    # Only a load tells these.
    vocabulary_size: int | None = None
    slots: int = 0


def text_profile(vocabulary: Vocabulary, chat: ChatPrompts) -> TextProfile:
    return TextProfile(
        template=chat.source,
        spellings=vocabulary.named_spellings,
        reasons=chat.reasons,
        sees=chat.sees,
        fills_gaps=bool(infill_marks(vocabulary)),
    )
