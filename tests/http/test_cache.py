"""What clients and operators see of the cache: what came from the disk, and why it missed."""

import logging

import httpx2
import pytest

from sayso.loading.settings import LoadSettings
from tests.support.data import STORY
from tests.support.launching import launched
from tests.support.serving import ok, serving_files

ASKED = "Zebras are said to be striped because of flies, but is that all that there is to it? " * 2


def chat(stamp="09:41", question=ASKED, answer="Mostly."):
    return [
        {"role": "system", "content": f"It is {stamp}. {STORY[:400]}"},
        {"role": "user", "content": question},
        {"role": "assistant", "content": answer},
        {"role": "user", "content": "Tell me more of what they have found since then. " * 3},
    ]


def report(http, messages, key=None, **fields):
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    body = {"messages": messages, "max_tokens": 1} | fields
    return ok(http.post("/v1/chat/completions", json=body, headers=headers))["sayso"]


def test_a_timestamp_is_named_in_the_report_and_the_log_with_no_text(quick_http, caplog):
    assert report(quick_http, chat(), cache_salt="stamp")["cache"]["miss"] is None
    with caplog.at_level(logging.INFO, "sayso.requests"):
        missed = report(quick_http, chat("09:47"), cache_salt="stamp")
    token, cost = missed["context"]["reused"], missed["context"]["processed"] - 2

    assert missed["cache"] == {
        "restored": 0,
        "miss": {"prompt": 0, "token": token, "message": 0, "role": "system", "cost": cost},
    }
    words = f"left a cached prompt at token {token}, in message 0 (system), which cost {cost} "
    assert words in caplog.text and "09:4" not in caplog.text


CALL = {"id": "call12345", "type": "function", "function": {"name": "look", "arguments": "{}"}}


@pytest.mark.parametrize(
    ("before", "after", "place"),
    [
        (chat(), chat(question=f"Why? {ASKED}"), (1, "user")),
        (chat(), chat(question=f"{ASKED}Why?"), (1, "user")),
        (chat(), chat(answer="Mostly not."), (2, "assistant")),
        (chat(answer="a"), chat(answer=""), (2, "assistant")),
        (
            chat(),
            [*chat()[:2], {"role": "assistant", "tool_calls": [CALL]}, chat()[3]],
            (2, "assistant"),
        ),
        (chat(), [*chat()[:2], chat()[3]], (2, "user")),
    ],
)
def test_an_edit_is_placed_in_its_message(quick_http, request, before, after, place):
    for messages in (before, after):
        miss = report(quick_http, messages, cache_salt=request.node.name)["cache"]["miss"]

    assert (miss["message"], miss["role"]) == place


def test_the_same_chat_a_longer_one_a_new_question_and_another_salt_are_no_miss(quick_http):
    asked = [chat()[:2], chat()[:2], chat(), chat(question="What of the tiger? " * 9)[:2]]
    reports = [report(quick_http, messages, cache_salt="none") for messages in asked]
    reports.append(report(quick_http, chat("09:47"), cache_salt="elsewhere"))

    assert [each["cache"]["miss"] for each in reports] == [None] * 5


def test_a_raw_prompt_has_no_message(quick_http):
    def miss(*prompts):
        body = {"prompt": prompts, "max_tokens": 1, "cache_salt": "raw"}
        return ok(quick_http.post("/v1/completions", json=body))["sayso"]["cache"]["miss"]

    miss([1, *range(100, 150)])
    expected = {"prompt": 1, "token": 0, "message": None, "role": None, "cost": 49}
    assert miss([5, 6], [2, *range(100, 150)]) == expected


def test_prefixes_outlive_unloading_and_a_restart_and_stay_with_their_key(tiny_folder, tmp_path):
    loading = LoadSettings(context_size=512, threads=1, cache_dir=tmp_path)
    with (
        serving_files([tiny_folder], loading, api_keys=("ann", "bob")) as url,
        httpx2.Client(base_url=url, timeout=120) as http,
    ):
        prompt = report(http, chat(), "ann")["context"]["prompt"]
        ok(http.post("/models/unload", json={"model": "tiny"}, headers={"X-Api-Key": "ann"}))

        assert report(http, chat(), "ann")["cache"] == {"restored": prompt - 1, "miss": None}
    with (
        serving_files([tiny_folder], loading, api_keys=("bob", "ann")) as url,
        httpx2.Client(base_url=url, timeout=120) as http,
    ):
        assert report(http, chat(), "bob")["cache"] == {"restored": 0, "miss": None}
        assert report(http, chat("09:47"), "ann")["cache"]["miss"]["message"] == 0


def test_the_cache_on_disk_is_off_until_a_flag_or_a_config_file_names_a_folder(tmp_path):
    (tmp_path / "sayso.toml").write_text('cache-dir = "kept"\ncache-dir-size = "2GB"\n')
    loading = launched("--config", tmp_path / "sayso.toml").loading

    assert (loading.cache_dir, loading.cache_dir_size) == (tmp_path / "kept", 2 * 10**9)
    assert launched("--cache-dir", tmp_path).loading.cache_dir == tmp_path
    assert launched().loading.cache_dir is None
