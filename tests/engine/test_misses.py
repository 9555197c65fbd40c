"""Where a prompt left a cached one, and what that cost."""

import pytest

from sayso.cache.disk.folder import Folder
from sayso.cache.misses import cost_of_leaving
from sayso.cache.prefixes import Neighbour
from tests.support.ledger import LAYOUTS, Counter, Ledger, finish

TEXT = list(range(100, 200))


@pytest.mark.parametrize("kind", LAYOUTS)
@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("at", [0, 6, 8])
def test_the_neighbour_is_the_latest_of_those_that_share_most(tmp_path, kind, restarts, at):
    def start():
        return Ledger(400, kind=kind, folder=Folder(tmp_path, 1 << 24) if restarts else None)

    runtime = start()
    for stamp in (3, 1, 2):
        finish(runtime, Counter([*TEXT[:at], stamp, *TEXT[at : 20 + stamp]]))
    if restarts:
        runtime.cache.shut_down()
        runtime = start()
    finish(runtime, stranger := Counter(TEXT, salt="other"), last := Counter([*TEXT[:at], 9, 9]))
    runtime.cache.shut_down()

    assert (last.neighbour.shared, list(last.neighbour.rest)) == (at, [2, *TEXT[at:22]])
    assert not stranger.neighbour.shared and not stranger.neighbour.rest


@pytest.mark.parametrize(
    ("prompt", "reused", "cost"),
    [
        ([*TEXT[:10], 7, *TEXT[11:], 0], 10, 89),  # a stamp
        ([*TEXT[:10], 7, 7, 7, *TEXT[11:], *range(300, 400)], 10, 89),  # and a new turn
        ([*TEXT[:10], 7, *TEXT[11:], 0], 0, 99),  # with no checkpoint before it
        ([*TEXT[:10], *TEXT[50:], 0], 10, 50),  # old turns were dropped
        ([*TEXT[:10], *range(300, 400), *TEXT[-9:], 0], 10, 0),  # another question
        (TEXT[:10], 0, 0),  # it does not leave
    ],
)
def test_the_cost_is_what_both_have_and_was_not_reused(prompt, reused, cost):
    assert cost_of_leaving(Neighbour(10, TEXT[10:]), prompt, reused) == cost


def test_a_prompt_that_goes_on_from_a_cached_one_has_not_left_it():
    assert cost_of_leaving(Neighbour(100), TEXT * 2, 50) == 0
