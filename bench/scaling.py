"""sayso alone on more and more threads, and then with another process on one of its cores."""

import argparse
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from bench import facts, servers
from bench.calls import Unit
from bench.prose import Prose
from bench.workloads import WORKLOADS, Workload, warm_up


def thread_counts(most: int) -> list[int]:
    return sorted({1 << power for power in range(most.bit_length())} | {most})


@contextmanager
def busy_core() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def rates(model: Path, threads: int, workloads: Sequence[Workload], rounds: int) -> list[float]:
    context = max(workload.context for workload in workloads)
    with servers.running(servers.sayso(model, threads, context)) as client:
        prose = Prose(client.count_tokens)
        client.run([warm_up(prose)], Unit.OUTPUT_TOKENS)

        def rate(workload: Workload) -> float:
            round_ = workload.build(prose)
            client.run(round_.untimed, workload.unit)
            return client.run(round_.calls, workload.unit, round_.users).rate

        return [median(rate(workload) for _ in range(rounds)) for workload in workloads]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.scaling", description=__doc__)
    add = parser.add_argument
    add("model", type=Path)
    add("--threads", type=int, default=facts.usable_cores(), help="the most; default: all")
    add("--workloads", nargs="+", choices=WORKLOADS, default=["decode", "prefill", "crowd"])
    add("--rounds", type=int, default=3)
    args = parser.parse_args()
    workloads = [WORKLOADS[name] for name in args.workloads]

    def print_row(label: str, threads: int) -> None:
        found = rates(args.model, threads, workloads, args.rounds)
        print("|", label, "|", " | ".join(f"{rate:,.4g}" for rate in found), "|", flush=True)

    print("| Threads |", " | ".join(args.workloads), "|\n" + "|---" * (1 + len(workloads)) + "|")
    for threads in thread_counts(args.threads):
        print_row(str(threads), threads)
    with busy_core():
        print_row(f"{args.threads}, beside a busy process", args.threads)


if __name__ == "__main__":
    main()
