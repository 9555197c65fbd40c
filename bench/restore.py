"""Restoring a prompt from --cache-dir after a restart, against computing it. For Linux."""

import argparse
import os
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import median

from bench import facts, servers
from bench.calls import Call, Unit
from bench.prose import Prose
from bench.workloads import warm_up

CASES = (
    "Computed, with no `--cache-dir`",
    "Computed, and written meanwhile",
    "Restored, from files that the system has in memory",
    "Restored, from the disk itself",
)


def first_token_seconds(server: servers.Server, prompt: list[int], cached: int = 0) -> float:
    """In a new process, after one short request. A reply with fewer cached tokens is an error."""
    body = {"prompt": prompt, "max_tokens": 1, "temperature": 0}
    call = Call(body=body, prompt_tokens=len(prompt), cached_tokens=cached)
    with servers.running(server) as client:
        client.run([warm_up(Prose(client.count_tokens))], Unit.OUTPUT_TOKENS)
        return client.run([call], Unit.PROMPT_TOKENS).seconds


def drop_from_memory(files: list[Path]) -> None:
    for path in files:
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def one_round(plain: servers.Server, prompt: list[int], folder: Path) -> tuple[list[float], int]:
    """The seconds of each case, and the bytes that were stored."""
    storing = replace(plain, command=(*plain.command, "--cache-dir", str(folder)))
    seconds = [first_token_seconds(plain, prompt), first_token_seconds(storing, prompt)]
    seconds.append(first_token_seconds(storing, prompt, len(prompt) - 1))
    drop_from_memory(files := list(folder.glob("*/*.kv")))
    seconds.append(first_token_seconds(storing, prompt, len(prompt) - 1))
    return seconds, sum(file.stat().st_size for file in files)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.restore", description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--tokens", type=int, default=4000)
    parser.add_argument("--threads", type=int, default=facts.usable_cores())
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--under", type=Path, default=Path(), help="a folder on the disk to try")
    args = parser.parse_args()
    plain = servers.sayso(args.model, args.threads, args.tokens + 512)
    prompt = [300 + number * 7919 % 20000 for number in range(args.tokens)]
    rounds = []
    for _ in range(args.rounds):
        with tempfile.TemporaryDirectory(dir=args.under) as folder:
            seconds, size = one_round(plain, prompt, Path(folder))
        rounds.append(seconds)
    medians = list(map(median, zip(*rounds, strict=True)))
    print(f"| {args.tokens:,} tokens | Median, s | Times as fast |\n|---|---|---|")
    for name, middle in zip(CASES, medians, strict=True):
        print(f"| {name} | {middle:.3g} | {medians[0] / middle:.3g} |")
    print(f"\nThe folder took {size / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()
