"""llguidance's errors, in words for whoever wrote the constraint."""

import re

from llguidance import LLMatcher

from sayso.sampling.stack import with_stack_for

_REGEX = re.compile(r"regex parse error:\n(?P<lines>.*?)\nerror: (?P<reason>[^\n]*)", re.DOTALL)
_POINTED = re.compile(r"    (?P<regex>[^\n]*)\n    (?P<before> *)\^")
_PLACE = re.compile(r"^(?:at )?(\d+)\(\d+\): ")
_KNOWN = {
    r"lookarounds not supported": "word boundaries, and ^ or $ inside a regex, are not supported",
    r"NoExtension|EmptyMask": "no token of this model can continue the text",
    r"(?i)too (many|complex|big|large)|fuel|row has|limit of": "it is too large or too complex",
}


def why_invalid(grammar: str) -> str:
    """Empty if it compiles."""
    failed, messages = with_stack_for(grammar, LLMatcher.validate_grammar_with_warnings)
    return explain(messages[0]) if failed else ""


def explain(error: str) -> str:
    if regex := _REGEX.search(error):
        pointed = _POINTED.match(regex["lines"])
        place = pointed and f", at character {len(pointed['before']) + 1} of the regex "
        return regex["reason"] + (f"{place}{pointed['regex'][:200]}" if pointed else "")
    first = error.strip().partition("\n")[0]
    for pattern, reason in _KNOWN.items():
        if re.search(pattern, first):
            return reason
    line = _PLACE.match(first)
    return f"{first[line.end() :]}, in line {line[1]}" if line else first
