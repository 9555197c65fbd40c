"""What models write that their templates do not show, recognized by signs in the template."""

from dataclasses import replace

from sayso.prompts.formats.description import NAME, Calls, ChatFormat, Notation, Tags, Thought
from sayso.sampling.variants import TYPES

GENERIC = Calls(
    heads=(f'<tool_call>\n{{"name": "{NAME}", "arguments": ',),
    between=f'}}\n</tool_call>\n<tool_call>\n{{"name": "{NAME}", "arguments": ',
    end="}\n</tool_call>",
    bridge="\n",
)
_LFM = Calls(
    heads=(f"<|tool_call_start|>[{NAME}",),
    between=f"), {NAME}",
    end=")]<|tool_call_end|>",
    notation=Notation(python_words=True, python_strings=True),
    tags=Tags(
        first="(",
        assign=dict.fromkeys((*TYPES, "integer"), "="),
        close="",
        next=", ",
        last="",
        empty="(",
        quote='"',
    ),
)
_GRANITE = Calls(
    heads=(f'<|tool_call|>[{{"name": "{NAME}", "arguments": ',),
    between=f'}}, {{"name": "{NAME}", "arguments": ',
    end="}]",
)
# For templates that list tools, but leave it to the client to write earlier calls.
_CALLS = {"List of tools: ": _LFM, "<|tool_call|>": _GRANITE}

_THOUGHTS = (
    Thought(open="Here are my reasoning steps:\n", close="\n[BEGIN FINAL RESPONSE]\n"),
    Thought(open="[THINK]", close="[/THINK]"),
    Thought(open="<|inner_prefix|>", close="<|inner_suffix|>"),
    Thought(open="<think>", close="\n</think>\n\n"),
)


def known_calls(source: str) -> Calls | None:
    return next((calls for sign, calls in _CALLS.items() if sign in source), None)


def known_thought(source: str) -> Thought:
    """For templates that leave earlier reasoning out. A model can think without any sign of it."""
    guess = replace(_THOUGHTS[-1], is_guess=True)
    return next((thought for thought in _THOUGHTS if thought.close.strip() in source), guess)


def with_known_variants(format: ChatFormat, source: str) -> ChatFormat:
    """Models also write these, though their templates keep to one spelling."""
    calls, heads = format.calls, format.calls.heads
    if format.content_opens[:1] == ("<|channel|>final<|message|>",):  # Harmony
        types = (" <|constrain|>json", "<|constrain|>json", " json", "")
        in_role = f" to=functions.{NAME}<|channel|>commentary"
        in_channel = f"<|channel|>commentary to=functions.{NAME}"
        heads += tuple(f"{to}{type}<|message|>" for to in (in_role, in_channel) for type in types)
        channels = ("final", "final <|constrain|>json", "commentary")
        format = replace(
            format, content_opens=tuple(f"<|channel|>{c}<|message|>" for c in channels)
        )
    if heads[0].startswith("{") and "<|python_tag|>" in source:  # Llama 3
        heads += (f"<|python_tag|>{heads[0]}",)
    if "[END FINAL RESPONSE]" in source:  # Apriel
        format = replace(format, content_close="[END FINAL RESPONSE]")
    return replace(format, calls=replace(calls, heads=tuple(dict.fromkeys(heads))))
