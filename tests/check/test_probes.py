import json
import os
import socket
import subprocess

import pytest
from typer.testing import CliRunner

from sayso.check.address import parse_address
from sayso.check.probes import PROBES
from sayso.cli import app
from tests.check.faults import FAULTS, Answer, faulty, garbage, ignoring
from tests.support.serving import serving


def check(*arguments):
    return CliRunner().invoke(app, ["check", *map(str, arguments)], catch_exceptions=False)


def results(done):
    return json.loads(done.stdout)["results"]


def test_sayso_passes_every_probe(url):
    done = check(url, "--json", "--strict")

    assert [result for result in results(done) if result["verdict"] != "pass"] == []
    assert len(results(done)) == len(PROBES) and done.exit_code == 0


def test_every_probe_has_a_mock_with_its_fault():
    assert {probe for probe, _ in FAULTS.values()} == set(PROBES)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_probe_catches_its_fault(url, fault):
    probe, spoil = FAULTS[fault]
    with faulty(url, spoil) as mock:
        done = check(mock, "--json", "--only", probe, "--timeout", 6 if "hangs" in fault else 60)

    [result] = results(done)
    assert (result["verdict"], done.exit_code) == ("fail", 1), result
    assert f"{mock}/v1/" in result["reproduce"]


def test_the_curl_line_reproduces_the_fault_without_showing_the_key(url):
    with faulty(url, FAULTS["trims_in_silence"][1]) as mock:
        done = check(mock, "--json", "--only", "overflow", "--api-key", "s3cret")
        line = results(done)[0]["reproduce"]
        printed = subprocess.check_output(["bash", "-c", line], text=True, env=os.environ)

    assert "s3cret" not in done.stdout and len(line) < 500
    assert '"prompt_tokens": 32' in printed and printed.endswith(" 200\n")


def test_an_open_refusal_is_no_failure_unless_strict(url):
    def refuses_echo(body, relay):
        return Answer([{"error": "no echo"}], 400) if "echo" in body else relay(body)

    with faulty(url, refuses_echo) as mock:
        lenient, strict = check(mock, "--only", "echo"), check(mock, "--only", "echo", "--strict")

    assert "unsupported   echo" in lenient.stdout and "no echo" in lenient.stdout
    assert (lenient.exit_code, strict.exit_code) == (0, 1)


def test_a_probe_ends_at_its_deadline(url):
    with faulty(url, lambda body, relay: None if "echo" in body else relay(body)) as mock:
        [result] = results(check(mock, "--json", "--only", "echo", "--timeout", 2))

    assert result["verdict"] == "inconclusive" and "2 s" in result["evidence"]


def test_malformed_replies_never_pass_or_crash_the_check(url):
    with faulty(url, garbage) as mock:
        verdicts = {r["probe"]: r["verdict"] for r in results(check(mock, "--json"))}

    assert [probe for probe, verdict in verdicts.items() if verdict == "pass"] == [
        "control-tokens",  # these two ask for one token, and so get sound replies
        "bad-request",
    ]


def test_a_servers_words_cannot_steer_the_terminal(url):
    def shouts(body, relay):
        return Answer([{"error": "\x1b]0;title\x07"}], 400) if "echo" in body else relay(body)

    with faulty(url, shouts) as mock:
        printed = check(mock, "--only", "echo").stdout

    assert "title" in printed and "\x1b" not in printed and "\x07" not in printed


def test_text_output_has_the_verdict_the_evidence_and_the_line(url):
    with faulty(url, ignoring("logit_bias")) as mock:
        printed = check(mock, "--only", "bias,stream").stdout

    assert "fail          bias" in printed and "changed nothing" in printed
    assert "\n    curl " in printed and "1 pass, 1 fail" in printed


def test_no_server_and_no_key_exit_with_3(quick):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        absent = check(f"127.0.0.1:{closed.getsockname()[1]}")
    with serving(quick, api_keys=("key",)) as url:
        keyless, keyed = check(url), check(url, "--api-key", "key", "--only", "usage")

    assert absent.exit_code == 3 and "nothing is listening" in absent.stderr
    assert keyless.exit_code == 3 and "--api-key" in keyless.stderr
    assert keyed.exit_code == 0


@pytest.mark.parametrize(
    "typed",
    [
        "localhost:8000",
        " http://localhost:8000/ ",
        "http://localhost:8000/v1/",
        "http://localhost:8000/v1/chat/completions",
    ],
)
def test_an_address_is_read_as_people_type_it(typed):
    assert parse_address(typed) == ("http://localhost:8000/v1", "http://localhost:8000")
