"""How much of the machine this process may use."""

import ctypes
import gc
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def default_threads() -> int:
    """One for each core that we may use: a second thread on a core only competes with the first."""
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    cores = set()
    for cpu in os.sched_getaffinity(0):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cores.add(siblings.read_text() if siblings.exists() else cpu)
    quotas = [
        *_limits("cpu", "cpu.max"),
        *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    return max(1, min([len(cores), *(allowed // period for allowed, period in quotas)]))


def memory_in_use() -> int:
    return psutil.Process().memory_info().rss


def memory_allowed() -> int:
    """What we have and what is free now, unless a control group allows less."""
    limits = [*_limits("memory", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    return min([psutil.virtual_memory().available + memory_in_use(), *(n for (n,) in limits)])


def return_memory(remains: Callable[[], object] = lambda: None) -> None:
    """Gives the system what is no longer used, waiting a little while a weak reference remains."""
    was_frozen = gc.get_freeze_count()
    gc.unfreeze()
    for pause in (0, 0.05, 0.25, 1):
        time.sleep(pause)
        gc.collect()
        if remains() is None:
            break
    if was_frozen:
        gc.freeze()
    # glibc keeps what is freed in the middle of its heaps. Other allocators have no such call.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _limits(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in these files, for our control group and each above it that sets a limit."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue  # version 1 has a hierarchy for each set of controllers
        group = Path(path.lstrip("/"))
        for folder in (_CGROUPS / controllers / each for each in (group, *group.parents)):
            if all((folder / file).exists() for file in files):
                words = [word for file in files for word in (folder / file).read_text().split()]
                if all(word.isdigit() for word in words):  # "max" and -1 mean no limit
                    yield [int(word) for word in words]
