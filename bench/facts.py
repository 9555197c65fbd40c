"""The hardware and versions that a run's figures belong to."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

from bench.contest import Lineup

UNKNOWN = "unknown"
VARIABLES = ("SAYSO_ISA", "SAYSO_RUNTIME", "SAYSO_SPECULATION")
VECTOR_FLAGS = ("avx2", "avx512f", "avx512_vnni", "avx_vnni", "amx_int8", "asimddp", "i8mm")


def usable_cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def gather(lineup: Lineup) -> dict[str, str]:
    commit = _output("git", "-C", Path(__file__).parent, "describe", "--always", "--dirty")
    facts = {
        "Model": lineup.model.name,
        "CPU": _cpu(),
        "Threads": f"{lineup.threads}, on {usable_cores()} cores",
        "System": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        "sayso": f"{package_version(sys.executable, 'sayso')}, commit {commit}",
    }
    if lineup.draft:
        facts["Draft model"] = lineup.draft.name
    if lineup.peer_program and lineup.openvino:
        facts["OpenVINO GenAI"] = package_version(lineup.peer_program, "openvino-genai")
    elif lineup.peer_program:
        banner = re.search(r"version: (.+)", _output(lineup.peer_program, "--version"))
        facts["llama-server"] = banner[1] if banner else UNKNOWN
    if lineup.score_python:
        facts["llama-cpp-python"] = package_version(lineup.score_python, "llama-cpp-python")
    return facts | {name: os.environ[name] for name in VARIABLES if name in os.environ}


def _cpu() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    if not cpuinfo.exists():
        return platform.processor() or UNKNOWN
    text = cpuinfo.read_text()
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", text, re.MULTILINE))
    # Virtual machines often give only a brand; the numbers tell the generation.
    details = [f"{key} {fields[key]}" for key in ("cpu family", "model") if key in fields]
    details += [flag for flag in VECTOR_FLAGS if flag in text.split()]
    return f"{fields.get('model name', platform.machine())} ({', '.join(details)})"


def package_version(python: str | Path, package: str) -> str:
    script = f"from importlib.metadata import version; print(version({package!r}))"
    return _output(python, "-c", script)


def _output(*command: str | Path) -> str:
    try:
        return subprocess.check_output(command, stderr=subprocess.STDOUT, text=True).strip()
    except (OSError, subprocess.CalledProcessError):
        return UNKNOWN
