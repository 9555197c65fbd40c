"""The cache on disk, under a runtime that checks every block that it is given."""

import errno
import fcntl
import os
import shutil
import stat
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sayso.cache.disk import folder as folders
from sayso.cache.disk import loans, writer
from sayso.cache.disk.entry import Entry
from sayso.cache.disk.folder import Folder
from sayso.cache.disk.store import Store
from tests.support.ledger import END, LAYOUTS, Counter, Ledger, finish, step
from tests.support.serving import wait_until

each_kind = pytest.mark.parametrize("kind", LAYOUTS)
main_kinds = pytest.mark.parametrize("kind", ["pages", "all three"])
PREAMBLE = [*range(10, 31), END]
PROMPT = [*PREAMBLE, *range(40, 53)]
FILE = 4096  # what each of these small entries counts as


@contextmanager
def server(path, kind="pages", blocks=100, limit=1 << 24, **options):
    runtime = Ledger(blocks, kind=kind, folder=Folder(path, limit), **options)
    try:
        yield runtime
    finally:
        runtime.cache.shut_down()


def reused(runtime, prompt, **options):
    finish(runtime, sequence := Counter(prompt, **options))
    return sequence.reused[0]


def after_restart(path, kind, prompt=PROMPT, limit=1 << 24, **options):
    with server(path, kind, limit=limit) as runtime:
        return reused(runtime, prompt, **options)


def entries(path):
    return sorted(path.glob("*/*.kv"), key=lambda file: file.stat().st_mtime_ns, reverse=True)


@contextmanager
def held(monkeypatch, method):
    """The disk does not answer until the block ends."""
    gate, original = threading.Event(), getattr(Store, method)
    monkeypatch.setattr(Store, method, lambda *given: gate.wait(30) and original(*given))
    try:
        yield
    finally:
        gate.set()


@each_kind
def test_a_prefix_outlives_a_restart_under_its_own_salt(tmp_path, kind):
    assert after_restart(tmp_path, kind) == 0
    assert after_restart(tmp_path, kind) == len(PROMPT) - 1
    assert after_restart(tmp_path, kind, [*PREAMBLE, 7, 8, 9]) == len(PREAMBLE)
    assert after_restart(tmp_path, kind, salt="other") == 0


@each_kind
def test_a_prefix_outlives_eviction_by_a_request_that_the_disk_has_not_kept_up_with(
    tmp_path, monkeypatch, kind
):
    with server(tmp_path, kind, LAYOUTS[kind].sequence_blocks(37, 64) + 3) as runtime:
        with held(monkeypatch, "write"):
            for first in range(10, 900, 40):
                finish(runtime, Counter(range(first, first + 35)))
        again = [*range(10, 45), 7]
        wait_until(lambda: runtime.cache._disk.find(again, "").length == 35)

        assert runtime.cache.cached(again, "") < 20
        assert reused(runtime, again) == 35


def test_a_disk_that_falls_far_behind_loses_entries_and_holds_up_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(loans, "_MOST_ASIDE", 0)
    with server(tmp_path, blocks=9) as runtime, held(monkeypatch, "write"):
        finish(runtime, Counter(PROMPT), Counter(range(100, 135)))

    assert after_restart(tmp_path, "pages") == 0
    assert after_restart(tmp_path, "pages", range(100, 135)) == 34


@main_kinds
def test_others_go_on_during_a_restore_and_its_own_request_can_be_cancelled(
    tmp_path, monkeypatch, kind
):
    after_restart(tmp_path, kind)
    with server(tmp_path, kind) as runtime:
        scheduler, cancelled, other = runtime.scheduler(), Counter(PROMPT), Counter([5, 6], 3)
        with held(monkeypatch, "read"):
            for sequence in (cancelled, other):
                scheduler.add(sequence)
            for _ in range(3):
                step(scheduler, runtime)
            scheduler.remove(cancelled)
        runtime.posted.get(timeout=30)()

        assert len(other.tokens) == 5 and not cancelled.reused
        assert runtime.cache.usage() == 0


bits = st.lists(st.sampled_from([0, 0, 0, 1, END]), min_size=1, max_size=22)
arrivals = st.tuples(bits, st.integers(1, 10), st.sampled_from(["", "", "other"]))


@each_kind
@settings(max_examples=12)
@given(
    st.lists(arrivals | st.integers(0, 9), min_size=4, max_size=16),
    st.integers(0, 20),
    st.integers(2, 60),
)
def test_any_mix_with_restarts_in_little_room_finishes_and_returns_every_block(
    kind, plan, spare, files
):
    blocks = LAYOUTS[kind].sequence_blocks(32, 16) + spare
    with tempfile.TemporaryDirectory() as path:
        for order in (plan, plan[::-1]):
            with server(Path(path), kind, blocks, files * FILE, max_rows=16) as runtime:
                scheduler, live = runtime.scheduler(), []
                for action in order:
                    if isinstance(action, tuple):
                        live.append(Counter(action[0], action[1], salt=action[2]))
                        scheduler.add(live[-1])
                    elif action < len(live):
                        scheduler.remove(live.pop(action))
                    if not scheduler.is_idle:
                        step(scheduler, runtime)
                while not scheduler.is_idle:
                    step(scheduler, runtime)
                if runtime.cache.is_restoring:
                    runtime.posted.get(timeout=30)()

                assert all(len(sequence.tokens) == sequence.goal for sequence in live)
                assert runtime.cache.usage() == 0
            assert len(entries(Path(path))) <= files


def flip(file, at):
    data = bytearray(file.read_bytes())
    data[at] ^= 1
    file.write_bytes(data)


def as_pipe(file):
    file.unlink()
    os.mkfifo(file)


HARMS = {
    "a bit of a block": lambda file: flip(file, -20),
    "a bit of a token": lambda file: flip(file, 48),
    "a later version": lambda file: flip(file, 9),
    "half written": lambda file: os.truncate(file, file.stat().st_size - 24),
    "empty": lambda file: file.write_bytes(b""),
    "too long": lambda file: file.write_bytes(file.read_bytes() + b"\0"),
    "foreign": lambda file: file.write_text("Not an entry. " * 20),
    "another entry": lambda file: shutil.copy(entries(file.parents[1])[0], file),
    "a pipe": as_pipe,
    "gone": Path.unlink,
}


@main_kinds
@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("is_running", [False, True])
def test_a_harmed_entry_costs_only_what_depends_on_it_and_is_replaced(
    tmp_path, kind, harm, is_running
):
    after_restart(tmp_path, kind)
    seventh_page = entries(tmp_path)[6]
    if not is_running:
        HARMS[harm](seventh_page)
    with server(tmp_path, kind) as runtime:
        if is_running:
            HARMS[harm](seventh_page)

        assert reused(runtime, PROMPT) == (24 if kind == "pages" else len(PREAMBLE))
    assert after_restart(tmp_path, kind) == len(PROMPT) - 1


def test_another_models_entries_are_not_used_even_under_this_ones_names(tmp_path):
    after_restart(tmp_path, "pages")
    ours = entries(tmp_path)
    after_restart(tmp_path / "other", "pages and window")
    for source, target in zip(entries(tmp_path / "other"), ours, strict=False):
        shutil.copy(source, target)

    assert after_restart(tmp_path, "pages") == 0


def test_the_least_recently_used_prefix_is_evicted_from_its_end(tmp_path):
    old, recent, new = (list(range(first, first + 32)) for first in (100, 200, 300))
    for prompt in (recent, old, recent, new):
        after_restart(tmp_path, "pages", prompt, limit=20 * FILE)
    with server(tmp_path) as runtime:
        kept = [runtime.cache._disk.find(prompt, "").length for prompt in (old, recent, new)]

    assert 0 < kept[0] <= 16 and kept[1:] == [32, 32]


def test_a_prompt_that_is_larger_than_the_limit_keeps_its_start(tmp_path):
    after_restart(tmp_path, "pages", limit=3 * FILE)

    assert after_restart(tmp_path, "pages", limit=3 * FILE) == 12


def test_a_long_chat_does_not_push_out_the_checkpoint_of_its_preamble(tmp_path):
    history = list(PREAMBLE)
    with server(tmp_path, "state", limit=70 * FILE) as runtime:
        for turn in range(20):
            finish(runtime, Counter(history := [*history, *[100 + turn] * 8, END]))

    assert after_restart(tmp_path, "state", [*history, 7]) == len(history)
    assert after_restart(tmp_path, "state", [*PREAMBLE, 7]) == len(PREAMBLE)


def test_a_lower_limit_holds_from_the_start_and_spares_other_files(tmp_path):
    after_restart(tmp_path, "pages")
    notes = entries(tmp_path)[0].with_name("notes.txt")
    notes.write_text("mine")
    with server(tmp_path, limit=2 * FILE):
        assert len(entries(tmp_path)) == 2 and notes.exists()


@contextmanager
def small_disk(monkeypatch, path, files):
    def encode(*given):
        pieces = original(*given)
        yield next(pieces)
        if len(entries(path)) >= files:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        yield from pieces

    original = Entry.encode
    with monkeypatch.context() as patch:
        patch.setattr(Entry, "encode", encode)
        yield


@main_kinds
def test_a_full_disk_is_said_once_and_used_again_when_it_has_room(
    tmp_path, monkeypatch, caplog, kind
):
    with server(tmp_path, kind) as runtime:
        with small_disk(monkeypatch, tmp_path, 0):
            finish(runtime, Counter(PROMPT), Counter(range(100, 135)))
            runtime.cache._disk._writer.submit((written := threading.Event()).set)
            assert written.wait(30)
        assert [file.name for file in tmp_path.glob("*/*")] == ["lock"]
        finish(runtime, Counter(PROMPT))

    assert caplog.text.count("No space left on device") == 1
    assert after_restart(tmp_path, kind) == len(PROMPT) - 1


def test_on_a_full_disk_old_entries_make_room(tmp_path, monkeypatch):
    with small_disk(monkeypatch, tmp_path, 10):
        after_restart(tmp_path, "pages", range(100, 135))
        after_restart(tmp_path, "pages")

    assert after_restart(tmp_path, "pages") == len(PROMPT) - 1


@main_kinds
def test_two_servers_share_their_entries_and_one_limit(tmp_path, monkeypatch, kind):
    def work(runtime):
        for first in range(100, 400, 50):
            finish(runtime, Counter(range(first, first + 35)))

    monkeypatch.setattr(writer, "_REFRESH_SECONDS", 0.01)
    with (
        server(tmp_path, kind, limit=30 * FILE) as one,
        server(tmp_path, kind, limit=30 * FILE) as two,
    ):
        (thread := threading.Thread(target=work, args=[one])).start()
        work(two)
        thread.join()
        finish(one, Counter(PROMPT))
        wait_until(lambda: two.cache._disk.find(PROMPT[:-1], "").length == len(PROMPT) - 1)

        assert reused(two, PROMPT) == len(PROMPT) - 1
    assert len(entries(tmp_path)) <= 30


def test_an_entry_is_seen_even_if_the_folders_clock_has_not_moved(tmp_path, monkeypatch):
    now = time.time_ns() + 60 * 10**9  # still recent, however slow the test
    monkeypatch.setattr(Folder, "changed_at", lambda _: now)
    monkeypatch.setattr(writer, "_REFRESH_SECONDS", 0.01)
    with server(tmp_path) as runtime:
        after_restart(tmp_path, "pages")
        wait_until(lambda: runtime.cache._disk.find(PROMPT, "").length == len(PROMPT))

        assert reused(runtime, PROMPT) == len(PROMPT) - 1


def test_a_server_that_is_stuck_with_the_lock_stops_only_the_writing(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(folders, "_LOCK_SECONDS", 0)
    after_restart(tmp_path, "pages")
    with entries(tmp_path)[0].with_name("lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)

        assert after_restart(tmp_path, "pages", [*PROMPT, *PROMPT]) == len(PROMPT)
    assert "another server keeps the lock" in caplog.text


def test_the_folder_can_be_deleted_under_a_running_server(tmp_path):
    after_restart(tmp_path / "cache", "pages")
    with server(tmp_path / "cache") as runtime:
        shutil.rmtree(tmp_path / "cache")

        assert reused(runtime, PROMPT) == 0
    assert after_restart(tmp_path / "cache", "pages") == len(PROMPT) - 1


def test_only_the_owner_can_read_entries(tmp_path):
    own = Folder(tmp_path, 1).path
    own.mkdir(0o755)
    after_restart(tmp_path, "all three")

    assert stat.S_IMODE(own.stat().st_mode) == 0o700
    assert {stat.S_IMODE(file.stat().st_mode) for file in own.iterdir()} == {0o600}


@each_kind
def test_nothing_of_a_private_request_reaches_the_disk_even_in_a_reused_block(tmp_path, kind):
    private = Counter(range(100, 135), salt="private")
    private.is_stored = False
    with server(tmp_path, kind) as runtime:
        finish(runtime, private)
        secrets = {value.tobytes() for value in runtime.blocks.flat if value}
        runtime.cache.forget("private")
        finish(runtime, Counter(PROMPT[:9]))
    stored = b"".join(file.read_bytes() for file in entries(tmp_path))

    assert stored and not any(secret in stored for secret in secrets)
