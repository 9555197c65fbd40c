"""The choice of instruction set, and the threads that run it."""

import os
from functools import cache

from sayso._kernels import Processor, instruction_sets
from sayso.errors import SaysoError


def instruction_set() -> str:
    supported = instruction_sets()
    chosen = os.environ.get("SAYSO_ISA", "").strip().lower() or supported[0]
    if chosen not in supported:
        raise SaysoError(f"SAYSO_ISA is {chosen}, but this machine runs: {', '.join(supported)}.")
    return chosen


@cache
def shared_processor(instruction_set: str, threads: int) -> Processor:
    """Models in one process take turns on one set of threads, instead of fighting over cores."""
    return Processor(instruction_set, threads)
