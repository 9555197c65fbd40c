from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso.cluster.placement import place, rank
from tests.support.data import QUESTION, long_text

IDLE = {f"replica{number}": 0 for number in range(10)}


def first(values, loads=IDLE, path="/v1/completions", address="10.0.0.1"):
    return rank(place(path, values, address), loads)[0]


@pytest.mark.parametrize("prefix", [long_text(2), list(range(1000, 1100))])
def test_prompts_that_share_a_prefix_have_one_home(prefix):
    assert len({first({"prompt": prefix + prefix[:n]}, address=str(n)) for n in range(20)}) == 1


def test_a_short_chat_stays_in_place_as_it_grows():
    turn = [{"role": "assistant", "content": "Paris."}, {"role": "user", "content": "Why?"}]

    assert len({first({"messages": QUESTION + turn * n}) for n in range(20)}) == 1


def test_other_prompts_spread_out_and_losing_a_replica_moves_only_its_own():
    prompts = [{"prompt": f"Question {number}"} for number in range(1000)]
    fewer = {id: 0 for id in IDLE if id != "replica3"}

    assert min(Counter(map(first, prompts))[id] for id in IDLE) > 60
    assert {first(p) for p in prompts if first(p) != first(p, fewer)} == {"replica3"}


def test_one_popular_prefix_does_not_pile_up_on_one_replica():
    loads = dict(IDLE)
    for number in range(200):
        loads[first({"prompt": f"{long_text(2)} {number}"}, loads)] += 1

    assert max(loads.values()) <= 1.25 * 20 + 5


def test_calls_that_need_state_follow_it_whatever_the_load():
    home = first({"prompt": "Once"}, path="/api/v1/generate")
    busy = IDLE | {home: 500, "replica7": 500}

    assert first({}, busy, "/api/extra/abort") == first({"prompt": "a", "genkey": "k"}) == home
    assert first({"previous_response_id": "resp_replica7_ab"}, busy) == "replica7"
    assert first({"input": [{"role": "user"}, {"id": "msg_replica7_ab"}]}, busy) == "replica7"
    assert first(None, busy, "/v1/responses/resp_replica7_ab") == "replica7"


_JSON = st.recursive(
    st.none() | st.integers() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["prompt", "messages", "content", "role"]), inner)
    ),
    max_leaves=8,
)


@given(_JSON)
def test_any_body_has_a_place(values):
    assert first(values) in IDLE


def test_agents_with_one_system_prompt_have_one_home_whatever_their_billing_line():
    def request(number, rules):
        texts = [f"x-anthropic-billing-header: cch={number};", rules]
        system = [{"type": "text", "text": text} for text in texts]
        return {"system": system, "messages": [{"role": "user", "content": f"Task {number}"}]}

    assert len({first(request(number, long_text(2))) for number in range(20)}) == 1
    assert len({first(request(0, f"{number} {long_text(2)}")) for number in range(20)}) > 1
