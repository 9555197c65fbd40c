"""Room for llguidance's compiler, which follows a chain of rules on its stack."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_LEAST_MEBIBYTES = 8
_CHARACTERS_PER_MEBIBYTE = 1024
_size_lock = threading.Lock()  # the size is a setting of the whole process

Result = TypeVar("Result")


def with_stack_for(source: str, compile: Callable[[str], Result]) -> Result:
    """An overflow would end the process. The part of a stack that is not used takes no memory."""
    mebibytes = _LEAST_MEBIBYTES + len(source) // _CHARACTERS_PER_MEBIBYTE
    with ThreadPoolExecutor(1, "sayso-compiler") as executor:
        with _size_lock:
            usual = threading.stack_size(mebibytes << 20)
            try:
                compiled = executor.submit(compile, source)
            finally:
                threading.stack_size(usual)
        return compiled.result()
