"""The choice of instruction set and threads."""

import os
from functools import cache
from pathlib import Path

from sayso._kernels import Processor, instruction_sets
from sayso.errors import SaysoError


def instruction_set() -> str:
    supported = instruction_sets()
    chosen = os.environ.get("SAYSO_ISA", "").strip().lower() or supported[0]
    if chosen not in supported:
        raise SaysoError(f"SAYSO_ISA is {chosen}, but this machine runs: {', '.join(supported)}.")
    return chosen


def default_threads() -> int:
    """One for each core that we may use: a second thread on a core only competes with the first."""
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    cores = set()
    for cpu in os.sched_getaffinity(0):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cores.add(siblings.read_text() if siblings.exists() else cpu)
    quota = Path("/sys/fs/cgroup/cpu.max")
    allowed, period = quota.read_text().split() if quota.exists() else ("max", "")
    return len(cores) if allowed == "max" else max(1, min(len(cores), int(allowed) // int(period)))


@cache
def shared_processor(instruction_set: str, threads: int) -> Processor:
    """Models in one process take turns on one set of threads, instead of fighting over cores."""
    return Processor(instruction_set, threads)
