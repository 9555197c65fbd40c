"""Race sayso, llama-server and ONNX Runtime at embedding passages, and print a Markdown table."""

import argparse
import json
import random
import signal
import subprocess
import sys
import tempfile
from base64 import b64decode
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench import arguments, facts, servers
from bench.contest import Lineup
from bench.errors import BenchError
from bench.prose import reference_words

LEAST_COSINE = 0.995  # of every passage's vector to float32's
CONTEXT = 512
WORDS = (30, 130)  # in a passage, which keeps it within MiniLM's 256 tokens
PER_REQUEST, USERS = 64, 2
WARM_UP, TRIAL = 32, 256  # passages
LLAMA_SETTINGS = [
    f"-np {slots} -ub {rows} -b {rows} -fa {flash}"
    for slots, rows in ((1, 512), (4, 512), (16, 2048))
    for flash in ("on", "off")
]
ONNX_BATCHES = (1, 8, 32)

Vectors = NDArray[np.float32]


class Indexed(NamedTuple):
    seconds: float
    vectors: Vectors


class Runner(NamedTuple):
    name: str
    settings: str
    # It is started afresh, and given passages to warm up on and then those to time.
    embed: Callable[[Sequence[str], Sequence[str]], Indexed]


def passages(count: int, seed: int = 0) -> list[str]:
    words, chance = reference_words(), random.Random(seed)
    starts = chance.sample(range(len(words) - WORDS[1]), count)
    return [" ".join(words[start : start + chance.randint(*WORDS)]) for start in starts]


def over_http(server: servers.Server, warm_up: Sequence[str], texts: Sequence[str]) -> Indexed:
    def bodies(texts: Sequence[str]) -> list[bytes]:
        batches = (
            texts[first : first + PER_REQUEST] for first in range(0, len(texts), PER_REQUEST)
        )
        return [
            json.dumps({"input": each, "encoding_format": "base64"}).encode() for each in batches
        ]

    with servers.running(server) as client:
        for given in (bodies(warm_up), bodies(texts)):
            payloads, seconds = client.send(["/v1/embeddings"] * len(given), given, USERS)
    replies = (
        sorted(json.loads(each)["data"], key=lambda item: item["index"]) for each in payloads
    )
    rows = [np.frombuffer(b64decode(item["embedding"]), "<f4") for data in replies for item in data]
    return Indexed(seconds, np.array(rows))


def in_onnx_runtime(
    args: argparse.Namespace, file: Path, batch: int, warm_up: Sequence[str], texts: Sequence[str]
) -> Indexed:
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "vectors.npy"
        task = {"model": file, "tokenizer": args.onnx / "tokenizer.json", "out": out}
        task |= {"pooling": args.pooling, "threads": args.threads, "batch": batch}
        worker = subprocess.run(
            [args.onnx_python, Path(__file__).with_name("onnx_worker.py")],
            input=json.dumps(task | {"warm_up": warm_up, "texts": texts}, default=str),
            capture_output=True,
            text=True,
            check=False,
        )
        if worker.returncode:
            raise BenchError(f"ONNX Runtime failed:\n{worker.stderr[-2000:]}")
        return Indexed(float(worker.stdout), np.load(out))


def least_cosine(vectors: Vectors, reference: Vectors) -> float:
    if vectors.shape != reference.shape:
        raise BenchError(f"Vectors of the shape {vectors.shape} came, and not {reference.shape}.")
    lengths = np.linalg.norm(vectors, axis=1) * np.linalg.norm(reference, axis=1)
    return float(((vectors * reference).sum(axis=1) / lengths).min())


def entrants(args: argparse.Namespace) -> Iterator[list[Runner]]:
    """Each with the settings that it may choose from. The last is float32."""
    own = servers.sayso(args.model, args.threads, CONTEXT)
    yield [Runner("sayso", "", partial(over_http, own))]
    peer = partial(servers.llama_server, args.peer, args.model, args.threads, CONTEXT)
    yield [
        Runner("llama-server", each, partial(over_http, peer(f"--embeddings {each}")))
        for each in LLAMA_SETTINGS
    ]
    float32 = args.onnx / "onnx/model.onnx"
    for file in [*sorted({*args.onnx.glob("onnx/*.onnx")} - {float32}), float32]:
        run = partial(in_onnx_runtime, args, file)
        name = f"ONNX Runtime, {file.name}"
        yield [Runner(name, f"batches of {size}", partial(run, size)) for size in ONNX_BATCHES]


def race(args: argparse.Namespace) -> str:
    texts, warm_up = passages(args.passages), passages(min(WARM_UP, args.passages), seed=1)

    def seconds_in_trial(runner: Runner) -> float:
        print(f"Trying {runner.name}: {runner.settings}", file=sys.stderr)
        return runner.embed(warm_up, texts[:TRIAL]).seconds

    runners = [min(each, key=seconds_in_trial) if each[1:] else each[0] for each in entrants(args)]
    # They take turns, as the machine's speed drifts.
    rounds = [[runner.embed(warm_up, texts) for runner in runners] for _ in range(args.rounds)]
    lines = [
        "| Runner | Passages a second | sayso's ratio | Least cosine to float32 | Settings |",
        "|---|---|---|---|---|",
    ]
    for number, runner in enumerate(runners):
        rate = median(len(texts) / each[number].seconds for each in rounds)
        ratios = [each[number].seconds / each[0].seconds for each in rounds]
        ratio = f"**{median(ratios):.2f}x** ({min(ratios):.2f} to {max(ratios):.2f})" * bool(number)
        cosine = least_cosine(rounds[0][number].vectors, rounds[0][-1].vectors)
        accuracy = f"{cosine:.4f}" + f", below {LEAST_COSINE}" * (not cosine >= LEAST_COSINE)
        lines.append(f"| {runner.name} | {rate:.0f} | {ratio} | {accuracy} | {runner.settings} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.indexing", description=__doc__)
    add, positive = parser.add_argument, arguments.positive
    add("model", type=arguments.file, help="the GGUF file that both servers load")
    add("--peer", type=arguments.program, required=True, metavar="PATH", help="llama-server")
    add(
        "--onnx",
        type=Path,
        required=True,
        metavar="FOLDER",
        help="the same model: tokenizer.json, onnx/model.onnx in float32, and any others beside it",
    )
    add(
        "--onnx-python",
        type=arguments.program,
        default=sys.executable,
        metavar="PATH",
        help="a Python with onnxruntime and tokenizers",
    )
    add("--pooling", choices=("mean", "cls"), default="mean", help="the model's, for ONNX Runtime")
    add("--passages", type=positive, default=2000, metavar="N", help="default: 2000")
    add("--rounds", type=positive, default=3, metavar="N", help="default: 3")
    add("--threads", type=positive, default=facts.usable_cores(), metavar="N", help="default: all")
    args = parser.parse_args()
    if not (args.onnx / "onnx/model.onnx").is_file():
        parser.error(f"{args.onnx} has no onnx/model.onnx")
    # By default SIGTERM skips the clean-up, and would leave the servers running.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    about = facts.gather(Lineup(model=args.model, threads=args.threads, peer_program=args.peer))
    about["ONNX Runtime"] = facts.package_version(args.onnx_python, "onnxruntime")
    about["Passages"] = f"{args.passages} of {WORDS[0]} to {WORDS[1]} words, {args.rounds} rounds"
    print(race(args), "\n".join(f"- {name}: {value}" for name, value in about.items()), sep="\n\n")


if __name__ == "__main__":
    try:
        main()
    except BenchError as error:
        sys.exit("\n".join([str(error), *getattr(error, "__notes__", ())]))
    except KeyboardInterrupt:
        sys.exit("Interrupted.")
