"""How sayso alone copes with a long prompt, ten times the users, and a rude neighbour."""

import argparse
import json
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPConnection
from itertools import pairwise
from pathlib import Path
from statistics import median

from bench import facts, servers
from bench.calls import Call, Unit
from bench.client import HOST, Client
from bench.errors import BenchError
from bench.prose import Prose
from bench.workloads import completion, warm_up

CONTEXT = 16384


def longest_gap(client: Client, prose: Prose, disturbance: Call) -> float:
    """In seconds, between the pieces of one stream while another request is dealt with."""

    def disturb() -> None:
        with suppress(BenchError):  # some are meant to be refused
            client.run([disturbance], Unit.PROMPT_TOKENS)

    body = completion(prose, prose.passage(30), 4096, stream=True).body
    with closing(HTTPConnection(HOST, client.port)) as connection, ThreadPoolExecutor(1) as pool:
        connection.request("POST", "/v1/completions", json.dumps(body))
        lines = connection.getresponse()
        lines.readline()
        other = pool.submit(disturb)
        times = [time.perf_counter()]
        while not other.done() and lines.readline():
            times.append(time.perf_counter())
    return max(later - earlier for earlier, later in pairwise(times))


def cases(client: Client, prose: Prose) -> dict[str, Callable[[], float]]:
    def wall(users: int, prompt: int, output: int) -> Callable[[], float]:
        def seconds() -> float:
            calls = [completion(prose, prose.passage(prompt), output) for _ in range(users)]
            return client.run(calls, Unit.OUTPUT_TOKENS, users).seconds

        return seconds

    oversized = Call(body={"prompt": prose.passage(1000) * 2000})
    return {
        "A prompt of 2,000 tokens": wall(1, 2000, 1),
        "A prompt of 16,000 tokens": wall(1, 16000, 1),
        "6 users, 200 tokens in and 96 out each": wall(6, 200, 96),
        "60 such users": wall(60, 200, 96),
        "A stream's longest gap during a prompt of 7,000 tokens": lambda: longest_gap(
            client, prose, completion(prose, prose.passage(7000), 1)
        ),
        "The same while 2 million tokens are refused": lambda: longest_gap(
            client, prose, oversized
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.growth", description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--threads", type=int, default=facts.usable_cores())
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with servers.running(servers.sayso(args.model, args.threads, CONTEXT)) as client:
        prose = Prose(client.count_tokens)
        client.run([warm_up(prose)], Unit.OUTPUT_TOKENS)
        print("| Case | Median, s | Most, s |\n|---|---|---|")
        for name, measure in cases(client, prose).items():
            seconds = [measure() for _ in range(args.rounds)]
            print(f"| {name} | {median(seconds):.3g} | {max(seconds):.3g} |", flush=True)


if __name__ == "__main__":
    main()
