"""The scheduler and the page pool, over a runtime whose pages hold tokens instead of numbers."""

from hypothesis import given
from hypothesis import strategies as st

from sayso.engine.scheduler import Scheduler, Sequence
from sayso.runtimes.pages import PagePool
from sayso.runtimes.protocol import Traits

PAGE = 4


class Ledger(PagePool):
    """Checks that every row sees exactly its own sequence's history."""

    def __init__(self, pages, max_rows=64, max_sequences=8):
        super().__init__(pages, PAGE, self.copy)
        self.slots = [[None] * PAGE for _ in range(pages)]
        self.rows = 0
        self.traits = Traits(
            context_size=pages * PAGE,
            vocabulary_size=1000,
            max_rows=max_rows,
            max_logits=max_sequences + 2,
            max_sequences=max_sequences,
            exact=True,
        )

    def copy(self, source, target):
        self.slots[target] = list(self.slots[source])

    def step(self, feeds):
        assert 0 < sum(len(feed.tokens) for feed in feeds) <= self.traits.max_rows
        assert sum(feed.outputs for feed in feeds) <= self.traits.max_logits
        for memory, tokens, _, _ in feeds:
            for token in tokens:
                page, slot = divmod(memory.length, PAGE)
                memory.tokens.append(token)
                self.slots[memory.pages[page]][slot] = (memory.salt, *memory.tokens)
                self.rows += 1
        for memory, *_ in feeds:
            for position in range(memory.length):
                stored = self.slots[memory.pages[position // PAGE]][position % PAGE]
                assert stored == (memory.salt, *memory.tokens[: position + 1])


class Counter(Sequence):
    def __init__(self, prompt, count=1, owner=None, salt="", guess=()):
        super().__init__(list(prompt), owner or object(), salt)
        self.goal = len(prompt) + count
        self.guess = list(guess)
        self.reused = []

    def admitted(self, reused):
        self.reused.append(reused)


def step(scheduler, runtime):
    """The model says: the position modulo 2."""
    work = scheduler.schedule()
    runtime.step([item.feed for item in work])
    for sequence, feed, end in work:
        for drafted in [*sequence.draft, None][: feed.outputs]:
            sequence.tokens.append(len(sequence.tokens) % 2)
            if drafted != sequence.tokens[-1]:
                break
        runtime.commit(feed.memory, min(end, len(sequence.tokens) - bool(feed.outputs)))
        room = sequence.goal - len(sequence.tokens)
        sequence.draft = sequence.guess[: room - 1] if feed.outputs and room else []
        if room == 0:
            scheduler.remove(sequence)
    return work


def finish(runtime, *sequences):
    scheduler = Scheduler(runtime)
    for sequence in sequences:
        scheduler.add(sequence)
    while not scheduler.is_idle:
        step(scheduler, runtime)


bits = st.lists(st.integers(0, 1), min_size=1, max_size=22)
arrivals = st.tuples(
    bits, st.integers(1, 10), st.sampled_from(["", "", "other"]), bits.map(lambda b: b[1:5])
)


@given(st.lists(arrivals | st.integers(0, 9), max_size=30), st.integers(8, 20), st.integers(8, 40))
def test_any_mix_of_arrivals_and_cancellations_finishes_and_returns_every_page(plan, pages, rows):
    runtime = Ledger(pages, rows, max_sequences=4)
    scheduler, live = Scheduler(runtime), []
    for action in plan:
        if isinstance(action, tuple):
            prompt, count, salt, guess = action
            live.append(Counter(prompt, count, salt=salt, guess=guess))
            scheduler.add(live[-1])
        elif action < len(live):
            scheduler.remove(live.pop(action))
        if not scheduler.is_idle:
            step(scheduler, runtime)
    for _ in range(2000):
        if not scheduler.is_idle:
            step(scheduler, runtime)

    assert all(len(sequence.tokens) == sequence.goal for sequence in live)
    assert runtime.available == pages
    assert sorted(runtime.open([7] * pages * PAGE, 0, "").pages) == list(range(pages))


def test_reuse_is_exact_to_the_token_and_stops_before_the_last():
    runtime = Ledger(20)
    finish(runtime, Counter(range(10, 21)))
    partly, again = Counter([*range(10, 16), 99, 98]), Counter(range(10, 21))
    salted = Counter(range(10, 21), salt="tenant")
    finish(runtime, partly, again, salted)

    assert (partly.reused, again.reused, salted.reused) == ([6], [10], [0])


def test_requests_that_arrive_together_compute_their_prefix_once():
    runtime = Ledger(100)
    finish(runtime, *(Counter([*range(101), 500 + n, 0]) for n in range(6)))

    assert runtime.rows == 101 + 6 * 2


def test_the_least_recently_used_prefix_is_evicted_first():
    runtime = Ledger(7)
    old, recent = list(range(100, 108)), list(range(200, 208))
    for prompt in (recent, old, [*recent, 5], range(300, 316)):
        finish(runtime, Counter(prompt))

    assert (runtime.cached(old, ""), runtime.cached(recent, "")) == (0, 8)


def test_the_youngest_is_put_back_when_memory_is_short():
    first, second = Counter([5] * 8, 16), Counter([6] * 8, 16)
    finish(Ledger(6), first, second)

    assert len(first.reused) == 1 < len(second.reused)
    assert len(second.tokens) == 24


def test_a_long_prompt_holds_up_neither_a_stream_nor_a_short_prompt():
    runtime = Ledger(400)
    scheduler = Scheduler(runtime)
    stream, long, short = Counter([1], 99), Counter([2] * 1000), Counter([3] * 20)
    for sequence in (stream, long, short):
        scheduler.add(sequence)
        work = step(scheduler, runtime)

    assert (len(stream.tokens), len(short.tokens)) == (4, 21)
    assert long in [item.sequence for item in work]


def test_a_request_with_many_prompts_leaves_places_for_others():
    runtime = Ledger(100)
    scheduler = Scheduler(runtime)
    for n in range(50):
        scheduler.add(Counter([n], 20, owner="batch"))
    step(scheduler, runtime)
    scheduler.add(late := Counter([77]))
    step(scheduler, runtime)

    assert len(late.tokens) == 2
