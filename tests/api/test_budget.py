"""One budget bounds the whole process, and what cannot fit is refused before it is loaded."""

import json
import logging
import re
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import sayso
from sayso.cli import app
from sayso.loading import budget, load
from sayso.loading.catalog import open_catalog
from sayso.loading.settings import LoadSettings
from sayso.runtimes import machine

PROGRAM = 250_000_000


def inspect(*arguments):
    return CliRunner().invoke(app, ["inspect", *map(str, arguments)]).stdout


@pytest.fixture(autouse=True)
def steady_process(monkeypatch):
    for module in (budget, load):
        monkeypatch.setattr(module, "memory_in_use", lambda: 100_000_000)


def test_a_refusal_gives_the_figures_and_the_longest_context_that_fits(smollm_folder):
    with pytest.raises(sayso.ModelError, match=r"143 MB of weights.*allows 500 MB") as refusal:
        sayso.load(smollm_folder, memory=500_000_000)
    context = int(re.search(r"--context-size (\d+)", str(refusal.value))[1])

    sayso.load(smollm_folder, memory=500_000_000, context_size=context).close()
    with pytest.raises(sayso.ModelError, match="would fit"):
        sayso.load(smollm_folder, memory=500_000_000, context_size=context + 1)
    assert str(refusal.value) in inspect(smollm_folder, "--memory", "500MB")


def test_the_default_is_what_the_machine_allows(smollm_folder, monkeypatch):
    monkeypatch.setattr(budget, "memory_allowed", lambda: 300_000_000)

    with pytest.raises(sayso.ModelError, match=r"allows 300 MB\. No context would fit"):
        sayso.load(smollm_folder)


def test_models_share_the_budget(smollm_folder):
    settings = LoadSettings(memory=700_000_000)
    load.load_model(smollm_folder, settings).engine.close()

    with pytest.raises(sayso.ModelError, match="286 MB of weights"):
        open_catalog([smollm_folder] * 2, ["a", "b"], settings)


@pytest.mark.parametrize(
    ("flags", "cache"), [(["--kv-memory", "1GB"], 10**9), (["--memory", "30GB"], 2 << 30)]
)
def test_inspect_says_how_far_the_process_can_grow(smollm_folder, flags, cache):
    facts = json.loads(inspect(smollm_folder, "--json", *flags))

    assert facts["most_memory"] - facts["least_memory"] == cache - facts["kv_bytes"]
    assert facts["least_memory"] > PROGRAM + facts["weight_bytes"] + facts["kv_bytes"]


FILL_THE_CACHE = """
import re, sys, sayso
with sayso.load(sys.argv[1], memory=int(sys.argv[2]), context_size=256, threads=2) as model:
    for first in range(0, 640, 64):
        model.generate([[1000 + first + n] for n in range(64)], max_tokens=2)
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_process_whose_cache_has_filled_is_within_the_budget(smollm_folder):
    """Each prompt leaves a page of 1.5 MB, which without a bound comes to 970 MB."""
    limit = 600_000_000
    arguments = [sys.executable, "-c", FILL_THE_CACHE, smollm_folder, str(limit)]
    peak = 1024 * int(subprocess.run(arguments, capture_output=True, check=True).stdout)

    assert 0.6 * limit < peak < limit


def test_a_slow_load_shows_its_progress(smollm_folder, monkeypatch, caplog):
    monkeypatch.setattr(load, "_PROGRESS_SECONDS", 0)
    monkeypatch.setattr(logging.getLogger("sayso"), "handlers", [caplog.handler])
    with caplog.at_level(logging.INFO, "sayso"):
        sayso.load(smollm_folder).close()
    shares = [int(share) for share in re.findall(r"Loading .*: (\d+)% of 143 MB", caplog.text)]

    assert shares == sorted(shares) and shares[0] < 10 and shares[-1] == 100


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/user/app",
            {
                "user/app/memory.max": "max",
                "user/memory.max": "50000000",
                "user/app/cpu.max": "max 100000",
                "user/cpu.max": "150000 100000",
            },
        ),
        (
            "5:memory:/app\n4:cpu,cpuacct:/app\n1:name=systemd:/",
            {
                "memory/app/memory.limit_in_bytes": "50000000",
                "cpu,cpuacct/app/cpu.cfs_quota_us": "-1",
                "cpu,cpuacct/app/cpu.cfs_period_us": "100000",
                "cpu,cpuacct/cpu.cfs_quota_us": "100000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
            },
        ),
    ],
    ids=["version 2", "version 1"],
)
def test_limits_of_a_control_group_or_its_parent_are_seen(tmp_path, monkeypatch, membership, files):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(machine.os, "sched_getaffinity", lambda _: range(1000, 1008), raising=False)

    assert (machine.memory_allowed(), machine.default_threads()) == (50_000_000, 1)
