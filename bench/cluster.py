"""What Ray Serve costs: a streamed crowd on one server, and on one replica on the same cores."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from statistics import median

from bench import facts, servers
from bench.calls import Unit
from bench.prose import Prose
from bench.workloads import crowd, warm_up

ROUNDS = 3
STREAMED = {"stream": True, "stream_options": {"include_usage": True}}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.cluster", description=__doc__)
    parser.add_argument("model", type=Path)
    model, threads = parser.parse_args().model, facts.usable_cores()
    command = (sys.executable, "-m", "sayso", "cluster", str(model), "-t", str(threads))
    with (
        servers.running(servers.sayso(model, threads, 1024)) as alone,
        servers.running(servers.Server("sayso cluster", command)) as replica,
    ):
        prose = Prose(alone.count_tokens)
        rates: dict[str, list[float]] = {alone.name: [], replica.name: []}
        for client in (alone, replica):
            client.run([warm_up(prose)], Unit.OUTPUT_TOKENS)
        for _ in range(ROUNDS):
            round_ = crowd(prose)
            calls = [replace(call, body={**call.body, **STREAMED}) for call in round_.calls]
            for client in (alone, replica):
                rates[client.name].append(client.run(calls, Unit.OUTPUT_TOKENS, round_.users).rate)
    for name, found in rates.items():
        print(f"{name}: {median(found):.0f} output tokens/s ({min(found):.0f} to {max(found):.0f})")


if __name__ == "__main__":
    main()
