import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso import RequestError
from sayso.sampling.gbnf import gbnf
from tests.support.grammars import Judge

JSON = r"""
root   ::= value
value  ::= object | array | string | "-"? [0-9]+ | ("true" | "null") ws  # no floats
object ::=
  "{" ws (
            string ":" ws value
    ("," ws string ":" ws value)*
  )? "}" ws
array  ::= "[" ws ( value ("," ws value)* )? "]" ws
string ::= "\"" ( [^"\\\x7F\x00-\x1F] | "\\" (["\\bfnrt] | "u" [0-9a-fA-F]{4}) )* "\"" ws
ws     ::= | " " | "\n" [ \t]{0,20}
"""


@pytest.fixture(scope="module")
def judge(loaded):
    return Judge(loaded.vocabulary)


@pytest.mark.parametrize(
    ("source", "good", "bad"),
    [
        ('root ::= word "s"\nword ::= [a-z]+', "cats", "cat"),
        ('root ::= word "s" | "(" root ")"\nword ::= [a-z]+', "((cats))", "(cats"),
        ('root ::= "a" "b" | "ab" "c" | "-" root', "-ab", "-ac"),
        (r'root ::= "\U0001F98A" [\u8a9e\]-] "\x41\n"', "🦊]A\n", "🦊\\A\n"),
        ('root ::= "ab"{2} "c"{1,} ("d" | )', "ababcc", "abbc"),
        ('root ::= my-Rule My-rule\r\nmy-Rule ::= "#"\r\nMy-rule ::= . # any\r\n', "#\n", "#"),
        ('root ::= "a" <[1]>', "a<|im_start|>", "a"),
        (JSON, '{"a b": [1, "c\\n", {}], "d": null}', '{"a": 1,}'),
    ],
    ids=lambda value: value[:20],
)
def test_a_grammar_means_what_it_does_in_llama_cpp(judge, source, good, bad):
    assert judge.accepts(gbnf(source), good)
    assert not judge.accepts(gbnf(source), bad)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ('start ::= "a"', "no rule named root"),
        ('root ::= "a"\nb ::= ("c"', "line 2: a bracket"),
        ('root ::= "a', "cannot be read"),
        ("root ::= * b", "follows nothing"),
        (r'root ::= "\q"', "not an escape"),
        ("root ::= " + "(" * 5000, "nest"),
    ],
    ids=lambda value: value[:20],
)
def test_mistakes_are_explained(source, message):
    with pytest.raises(RequestError, match=message):
        gbnf(source)


@given(
    st.lists(st.sampled_from(["root", " ::= ", '"a"', "[b-c]", "{2,1}", *'()|*?."[]\\\n#'])).map(
        "".join
    )
)
def test_any_source_compiles_or_is_refused(judge, source):
    try:
        assert judge.compiler.compile(gbnf("root ::= " + source)).allowed()
    except RequestError as error:
        assert "grammar" in str(error) or "constraint" in str(error)
