"""The kinds of value that the benchmarks' flags take."""

import argparse
import shutil
from pathlib import Path


def file(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text} is not a file")
    return Path(text)


def program(text: str) -> Path:
    if (path := shutil.which(text)) is None:
        raise argparse.ArgumentTypeError(f"{text} is not a program")
    return Path(path).absolute()


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text} is not a positive integer")
    return int(text)
