"""Race sayso and llama-server to the first token about one photo, and print a Markdown table."""

import argparse
import base64
import io
import json
import signal
import sys
from contextlib import ExitStack
from dataclasses import replace
from statistics import median
from typing import NamedTuple

import numpy as np
from PIL import Image

from bench import arguments, candidates, facts, servers
from bench.client import Client
from bench.contest import Lineup
from bench.errors import BenchError

CONTEXT = 4096
PHOTO, WARM_UP = (1600, 1200), (1600, 400)  # in pixels; the second has fewer tokens
# The servers frame an image with slightly different tokens.
LARGEST_DIFFERENCE = 0.02
LLAMA_SETTINGS = candidates.ONE_USER


class Answer(NamedTuple):
    seconds: float
    prompt_tokens: int


def photo(size: tuple[int, int], seed: int) -> bytes:
    """A JPEG with a photo's smoothness. The time depends on its size, and not on what it shows."""
    coarse = np.random.default_rng(seed).integers(
        0, 256, (size[1] // 16, size[0] // 16, 3), np.uint8
    )
    Image.fromarray(coarse).resize(size).save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def first_token(client: Client, jpeg: bytes) -> Answer:
    url = f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
    image = {"type": "image_url", "image_url": {"url": url}}
    messages = [{"role": "user", "content": [image, {"type": "text", "text": "What is this?"}]}]
    body = {"messages": messages, "max_tokens": 1, "temperature": 0, "cache_prompt": False}
    [payload], seconds = client.send(["/v1/chat/completions"], [json.dumps(body).encode()], 1)
    return Answer(seconds, json.loads(payload)["usage"]["prompt_tokens"])


def table(rounds: list[tuple[Answer, Answer]], settings: str) -> str:
    """Each round has sayso's answer, and then llama-server's."""
    for ours, theirs in rounds:
        if abs(ours.prompt_tokens / theirs.prompt_tokens - 1) > LARGEST_DIFFERENCE:
            raise BenchError(
                f"sayso's prompt has {ours.prompt_tokens} tokens, but llama-server's has "
                f"{theirs.prompt_tokens}: try --image-max-tokens."
            )
    ratios = [theirs.seconds / ours.seconds for ours, theirs in rounds]
    ratio = f"**{median(ratios):.2f}x** ({min(ratios):.2f} to {max(ratios):.2f})"
    own, peer = (
        f"{median(each.seconds for each in side):.2f} | {side[0].prompt_tokens}"
        for side in zip(*rounds, strict=True)
    )
    return (
        "| Server | Seconds to the first token | Prompt tokens | sayso's ratio | Settings |\n"
        "|---|---|---|---|---|\n"
        f"| sayso | {own} | | |\n"
        f"| llama-server | {peer} | {ratio} | {settings} |"
    )


def race(args: argparse.Namespace) -> str:
    flags = ["--mmproj", str(args.mmproj)]
    flags += ["--image-max-tokens", str(args.image_max_tokens)] if args.image_max_tokens else []
    with ExitStack() as stack:

        def warmed_up(server: servers.Server) -> tuple[float, Client]:
            seeing = replace(server, command=(*server.command, *flags))
            client = stack.enter_context(servers.running(seeing))
            return first_token(client, photo(WARM_UP, 0)).seconds, client

        _, own = warmed_up(servers.sayso(args.model, args.threads, CONTEXT))
        trials = {}
        for settings in LLAMA_SETTINGS:
            print(f"Trying llama-server: {settings}", file=sys.stderr)
            server = servers.llama_server(args.peer, args.model, args.threads, CONTEXT, settings)
            trials[settings] = warmed_up(server)
        best = min(trials, key=lambda settings: trials[settings][0])
        # They take turns, as the machine's speed drifts. No photo is seen twice.
        photos = (photo(PHOTO, seed) for seed in range(1, args.rounds + 1))
        rounds = [(first_token(own, each), first_token(trials[best][1], each)) for each in photos]
    return table(rounds, best)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.images", description=__doc__)
    add, positive = parser.add_argument, arguments.positive
    add("model", type=arguments.file, help="the GGUF file that both servers load")
    add("--mmproj", type=arguments.file, required=True, metavar="FILE", help="its projector")
    add("--peer", type=arguments.program, required=True, metavar="PATH", help="llama-server")
    add("--image-max-tokens", type=positive, metavar="N", help="for both; default: each one's own")
    add("--rounds", type=positive, default=3, metavar="N", help="default: 3")
    add("--threads", type=positive, default=facts.usable_cores(), metavar="N", help="default: all")
    args = parser.parse_args()
    # By default SIGTERM skips the clean-up, and would leave the servers running.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    about = facts.gather(Lineup(model=args.model, threads=args.threads, peer_program=args.peer))
    about["Projector"] = args.mmproj.name
    about["Photo"] = f"a JPEG of {PHOTO[0]} by {PHOTO[1]} pixels, {args.rounds} rounds"
    print(race(args), "\n".join(f"- {name}: {value}" for name, value in about.items()), sep="\n\n")


if __name__ == "__main__":
    try:
        main()
    except BenchError as error:
        sys.exit("\n".join([str(error), *getattr(error, "__notes__", ())]))
    except KeyboardInterrupt:
        sys.exit("Interrupted.")
