"""The texts that open and close each role's turn, for clients that put a chat together alone."""

import secrets
from typing import NamedTuple

from sayso.errors import RequestError
from sayso.prompts.chat import ChatPrompts
from sayso.prompts.conversation import Conversation


class Marks(NamedTuple):
    opening: str
    closing: str = ""


class Markers(NamedTuple):
    system: Marks
    user: Marks
    assistant: Marks
    default_system: str = ""  # what the template says if a chat has no system message


# For a model with no template, or one that does not simply wrap each message.
_PLAIN = Markers(Marks(""), Marks("\n### Instruction:\n"), Marks("\n### Response:\n"))


def find_markers(chat: ChatPrompts, bos: str, eos: str) -> Markers:
    def around(*roles: str, opens_reply: bool = False) -> list[str]:
        """The template's own text before, between and after the messages."""
        content = secrets.token_hex(16)
        messages = [{"role": role, "content": content} for role in roles]
        text = chat.text(Conversation(messages=messages, add_generation_prompt=opens_reply))
        return text.removeprefix(bos).split(content)

    try:
        start, user_closing = around("user")
        *_, assistant_closing = around("user", "assistant")
        _, _, between, last = around("user", "assistant", "user", opens_reply=True)
    except (RequestError, ValueError):
        return _PLAIN
    if not last.startswith(user_closing):  # Phi-3's template adds an end token to a whole chat
        user_closing = user_closing.removesuffix(eos)
        assistant_closing = assistant_closing.removesuffix(eos)
    user = Marks(between.removeprefix(assistant_closing), user_closing)
    assistant = Marks(last.removeprefix(user_closing), assistant_closing)
    try:
        opening, after, _ = around("system", "user")
    except (RequestError, ValueError):
        return Markers(user, user, assistant)
    if not user.opening or not after.endswith(user.opening):  # it goes into the first question
        return Markers(user, user, assistant)
    default = start.removeprefix(opening).removesuffix(after) if start.endswith(after) else ""
    return Markers(Marks(opening, after.removesuffix(user.opening)), user, assistant, default)
