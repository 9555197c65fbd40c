"""Each runtime's error on GGUF files, against the unquantized model that they were made from."""

import argparse
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import sayso
from bench.prose import Prose
from sayso.loading.settings import DEFAULT_MODEL

PASSAGES, TOKENS = 8, 250


def logprobs(model: sayso.Model, prompts: list[list[int]]) -> NDArray[np.float64]:
    choices = model.generate(prompts, max_tokens=0, prompt_logprobs=0).choices
    return np.array([score.logprob for each in choices for score in each.prompt_scores or ()])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.accuracy", description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--original", default=DEFAULT_MODEL)
    args = parser.parse_args()
    with sayso.load(args.original, quantize="none") as original:
        prose = Prose(lambda text: len(original.tokenize(text)))
        prompts = [original.tokenize(prose.passage(TOKENS)) for _ in range(PASSAGES)]
        expected = logprobs(original, prompts)
    print("| File | sayso | libllama |\n|---|---|---|")
    for file in args.files:
        errors = []
        for runtime in ("native", "llamacpp"):
            with sayso.load(file, runtime=runtime) as model:
                errors.append(f"{np.abs(logprobs(model, prompts) - expected).mean():.4f}")
        print(f"| {file.name} | {' | '.join(errors)} |")


if __name__ == "__main__":
    main()
