"""Fitting any order of roles to what a template accepts, without losing any text.

How a message is fitted depends only on the messages before it. So a chat's prompt keeps its start
as the chat grows, and the prefix cache goes on working.
"""

from dataclasses import dataclass
from typing import Any

from sayso.prompts.conversation import Message, Messages
from sayso.prompts.formats.probes import NUMBERS, ONE_ARGUMENT, Prober, assistant, result, user

_FILLER = "OK."  # for a template that refuses an empty message where it insists on one


@dataclass(frozen=True, slots=True, kw_only=True)
class Accepted:
    """What a template shows whole and in order."""

    system: bool
    system_before_any_end: bool  # and not only in a chat that ends with a question
    two_systems: bool
    late_system: bool
    system_alone: bool
    two_users: bool
    two_assistants: bool
    assistant_first: bool
    empty_assistant: bool
    result_without_call: bool
    user_after_result: bool
    final_call: bool


def probe_roles(prober: Prober, writes_calls: bool, has_tools: bool) -> Accepted:
    def shows(roles: str) -> bool:
        kinds = {"s": "system", "u": "user", "a": "assistant"}
        messages: list[Message] = []
        for at, role in enumerate(roles):
            word = f"Qz{at}word"
            special = {"c": assistant(ONE_ARGUMENT), "r": result(word), "e": assistant()}
            messages.append(special.get(role) or {"role": kinds[role], "content": word})
        text = prober.render(messages, has_tools=has_tools)
        words = [str(NUMBERS[0]) if "tool_calls" in m else m["content"] for m in messages]
        places = [text.find(word) for word in words if word]
        return min(places) >= 0 and places == sorted(places)

    is_usable = bool(prober.render([user()], has_tools=has_tools))

    def accepts(*orders: str) -> bool:
        return not is_usable or all(map(shows, orders))

    return Accepted(
        system=accepts("su"),
        system_before_any_end=accepts("sua"),
        two_systems=accepts("ssu"),
        late_system=accepts("suasu", "uasu", "usu", "suas", "usau"),
        system_alone=accepts("s"),
        two_users=accepts("uu", "uauu"),
        two_assistants=accepts("uaau"),
        assistant_first=accepts("au", "a") and (not writes_calls or accepts("cr")),
        empty_assistant=accepts("ueu"),
        result_without_call=accepts("uar", "r", "uru", "uara"),
        user_after_result=not writes_calls or accepts("ucru"),
        final_call=not writes_calls or accepts("uc"),
    )


def as_user_text(result: Message) -> Message:
    return user(f"<tool_response>\n{result['content']}\n</tool_response>")


def fit_roles(messages: Messages, accepted: Accepted) -> tuple[list[Message], list[str]]:
    """Also says what was changed."""
    fitted: list[Message] = []
    changes: dict[str, None] = {}
    has_begun = False  # there is more than system messages
    filler = "" if accepted.empty_assistant else _FILLER
    keeps_system = accepted.system and (
        accepted.system_before_any_end or messages[-1]["role"] == "user"
    )
    for message in messages:
        role, previous = message["role"], fitted[-1] if fitted else {"role": None}
        if role in ("assistant", "tool") and not has_begun and not accepted.assistant_first:
            changes["an empty user message was put first"] = None
            fitted.append(previous := user(""))
        in_calls = previous["role"] == "tool" or "tool_calls" in previous
        if role == "system" and not (accepted.late_system if has_begun else keeps_system):
            changes[f"a {'late ' * has_begun}system message became a user's"] = None
            message = user(message["content"])
        elif role == "tool" and not in_calls and not accepted.result_without_call:
            changes["a tool result that follows no call became a user's message"] = None
            message = as_user_text(message)
        elif role == "assistant" and not message["content"] and "tool_calls" not in message:
            message = {**message, "content": filler}
            if filler:
                changes[f"an empty assistant message became {filler!r}"] = None

        role = message["role"]
        twice = {"system": accepted.two_systems, "user": accepted.two_users}
        if (
            role == previous["role"]
            and not in_calls
            and not twice.get(role, accepted.two_assistants)
        ):
            changes[f"{role} messages in a row were joined"] = None
            message = _joined(fitted.pop(), message)
        elif role == "user" and in_calls and not accepted.user_after_result:
            changes[f"the assistant message {filler!r} was put between a call and a user's"] = None
            fitted.append(assistant(content=filler))
        fitted.append(message)
        has_begun |= role != "system"
    if not has_begun and not accepted.system_alone:
        changes["an empty user message was put after the system message"] = None
        fitted.append(user(""))
    if (calls := fitted[-1].get("tool_calls")) and not accepted.final_call:
        changes["the calls at the end were given empty results"] = None
        fitted += [{**result(""), "tool_call_id": call["id"]} for call in calls]
    return fitted, list(changes)


def _joined(first: Message, second: Message) -> Message:
    joined: dict[str, Any] = {**first, **second}
    for key in {"content", "reasoning_content"} & joined.keys():
        joined[key] = "\n\n".join(filter(None, (first.get(key), second.get(key))))
    return joined
