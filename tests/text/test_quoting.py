import json
from itertools import product

import pytest

from sayso.errors import RequestError
from sayso.sampling.grammar import lark, regex
from sayso.sampling.quoting import quoted
from tests.support.grammars import Judge

NOTES = r"""
// A title, and lines that are added or taken away.
start: title change+ "END" LF?
  ?title: "# " /(.+)/ LF -> heading
change: ("+" | "-") /(.*)/ LF
      // or a number
      | "count " INT LF   # a comment

%import common.LF
%import common (INT, WS)
"""
TEXTS = ["".join(text) for size in range(4) for text in product('an"\\\n', repeat=size)]


@pytest.fixture(scope="module")
def judge(loaded):
    return Judge(loaded.vocabulary)


@pytest.mark.parametrize(
    "grammar",
    [
        *map(regex, [".*", "(?s)a.", r"[^a]\s?", r'\\n|"+', r"(?s:.)\x22.?", r"[[:punct:]n]{2}"]),
        lark(r'start: "A\""i | "\n".."\"" "\\"?'),
        lark('start: "a" | "\\"" start "\\n"'),
        lark('start: "a" "n"\n%import common.WS\n%ignore WS'),
    ],
    ids=lambda grammar: grammar.source,
)
def test_a_text_matches_exactly_if_its_json_does(judge, grammar):
    inside = quoted(grammar)
    matching = [text for text in TEXTS if judge.accepts(grammar, text)]

    assert matching
    assert [text for text in TEXTS if judge.accepts(inside, json.dumps(text))] == matching


def test_a_line_may_hold_source_code_and_still_end(judge):
    text = '# a "b"\n+print("C:\\\\new\\n")\t# é\ncount 12\n-\nEND\n'
    grammar = quoted(lark(NOTES))

    assert judge.accepts(grammar, json.dumps(text, ensure_ascii=False))
    assert not judge.accepts(grammar, json.dumps(text.replace("+", "*"), ensure_ascii=False))
    assert not judge.accepts(grammar, f'"{text}"')


@pytest.mark.parametrize("source", ['start: %json {"type": "null"}', "start: /[b-a]/", 'a: "a"'])
def test_what_cannot_be_quoted_is_refused_by_its_field(source):
    with pytest.raises(RequestError, match=r"line 1|no rule named start") as error:
        quoted(lark(source, param="tools[0]"))

    assert error.value.param == "tools[0]"
