import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso import RequestError
from sayso.sampling.kbnf import kbnf
from tests.support.grammars import Judge


@pytest.fixture(scope="module")
def judge(loaded):
    return Judge(loaded.vocabulary)


@pytest.mark.parametrize(
    ("source", "good", "bad"),
    [
        ('start ::= ("up" | "down") " " #"[0-9]{1,3}" ".";', "up 12.", "up 1234."),
        ("start ::= 'a' [ 'b' ] { 'c' } 'd'; (* a comment; *)", "accd", "abbd"),
        ('start ::= word "s";\r\nword ::= #"[a-z]+";', "cats", "cat"),
        ('start ::= "x"; start ::= "(" start ")";', "((x))", "((x)"),
        (r'''start ::= "\"\n\\" '\'語' #"\\d/\d"''', "\"\n\\'語1/2", "\"\n\\'語d/d"),
    ],
)
def test_a_grammar_accepts_what_it_says(judge, source, good, bad):
    grammar = kbnf(source, "bnf_schema")

    assert judge.accepts(grammar, good)
    assert not judge.accepts(grammar, bad)


@pytest.mark.parametrize(
    ("source", "named"),
    [
        ("start ::= except!('x');", "except! is not supported"),
        ('start ::= #e"a+";', "#e is not supported"),
        ('start ::= #substrs"abc";', "#substrs is not supported"),
        ('root ::= "a";', "no rule named start"),
        ('start ::= ["a");', r"\) closes nothing"),
        ('start ::= "a"; "b"', "must begin with a rule"),
        ('start ::= "a" (* open', "comment is not closed"),
    ],
)
def test_anything_else_is_refused_by_name(source, named):
    with pytest.raises(RequestError, match=named):
        kbnf(source, "bnf_schema")


@given(
    st.lists(st.sampled_from([*"()[]{}|;*+?#\"'\\/\0\n", "start", " ::= ", '"a"', '#"b"', "(*"]))
)
def test_any_source_compiles_or_is_a_request_error(judge, parts):
    try:
        judge.compiler.compile(kbnf("start ::= " + "".join(parts), "bnf_schema"))
    except RequestError as error:
        assert error.param == "bnf_schema"
