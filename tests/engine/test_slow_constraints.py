import threading

import pytest

import sayso.limits as limits
from sayso.sampling import cost
from tests.support.serving import wait_until

AMBIGUOUS = 'root ::= item+\nitem ::= word " "? | item item\nword ::= [a-z] | [a-z] word'
OPTIONS = {"max_tokens": 12, "seed": 1, "n": 3, "logprobs": 1, "banned_strings": ["aa", "t t"]}


def make_every_constraint_slow(monkeypatch):
    monkeypatch.setattr(cost, "_SLOW_AFTER_SECONDS", -1)
    monkeypatch.setattr(cost, "_QUICK_TOKEN_SECONDS", -1)


@pytest.mark.parametrize("grammar", ['root ::= [a-z]+ " " root', 'root ::= [a-z] " is forced"'])
def test_a_reply_is_the_same_when_its_constraint_is_slow(quick_http, monkeypatch, grammar):
    def choices():
        body = {"prompt": "a b", "grammar": grammar} | OPTIONS
        return quick_http.post("/v1/completions", json=body).json()["choices"]

    expected = choices()
    make_every_constraint_slow(monkeypatch)
    assert choices() == expected


def test_others_go_on_while_a_constraint_works_and_it_can_be_cancelled(
    quick, quick_http, monkeypatch
):
    working, finish, apart = threading.Event(), threading.Event(), cost.Cost.apart

    def held_up(self, work):
        return apart(self, lambda: working.set() or (finish.wait(60) and work()))

    make_every_constraint_slow(monkeypatch)
    monkeypatch.setattr(cost.Cost, "apart", held_up)
    body = {"prompt": "a", "max_tokens": 8, "ignore_eos": True}
    slow = body | {"grammar": AMBIGUOUS, "stream": True}
    with quick_http.stream("POST", "/v1/completions", json=slow):
        assert working.wait(60)
        other = quick_http.post("/v1/completions", json=body).json()
        assert other["usage"]["completion_tokens"] == 8 and quick.engine.unfinished() == 1
    wait_until(lambda: not quick.engine.unfinished(), 30)
    finish.set()


def test_an_ambiguous_grammar_moves_apart_and_ends_at_the_limit(quick_http, monkeypatch):
    moved, apart = [], cost.Cost.apart
    monkeypatch.setattr(cost.Cost, "apart", lambda *both: moved.append(1) or apart(*both))
    monkeypatch.setattr(limits, "CONSTRAINT_SECONDS", 0.2)
    monkeypatch.setattr(limits, "CONSTRAINT_TOKEN_MILLISECONDS", 2)
    body = {"prompt": "a", "max_tokens": 500, "ignore_eos": True, "seed": 1, "grammar": AMBIGUOUS}

    error = quick_http.post("/v1/completions", json=body).json()["error"]

    assert (error["code"], error["param"]) == ("constraint_too_slow", "grammar") and moved


def test_a_long_chain_of_rules_does_not_overflow_the_stack(quick_http):
    chain = "".join(f'r{n}: "a" r{n + 1}?\n' for n in range(10_000))
    body = {"prompt": "a", "max_tokens": 2, "grammar": f'start: r0\n{chain}r10000: "b"'}

    assert quick_http.post("/v1/completions", json=body).json()["choices"][0]["text"][0] == "a"
