"""Each runtime's error on GGUF files, against the unquantized model that they were made from."""

import argparse
import json
import subprocess
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import sayso
from bench.prose import Prose
from sayso.loading.settings import DEFAULT_MODEL

TOKENS = 250
# It runs in another interpreter, since PyTorch is no dependency of ours.
_TRANSFORMERS = """
import json, sys, torch, transformers
model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.float32)
scores = []
with torch.no_grad():
    for prompt in map(torch.tensor, json.load(sys.stdin)):
        logprobs = model(prompt[None]).logits[0, :-1].log_softmax(-1)
        scores += logprobs.gather(1, prompt[1:, None])[:, 0].tolist()
print(json.dumps(scores))
"""


def logprobs(model: sayso.Model, prompts: list[list[int]]) -> NDArray[np.float64]:
    choices = model.generate(prompts, max_tokens=0, prompt_logprobs=0).choices
    return np.array([score.logprob for each in choices for score in each.prompt_scores or ()])


def transformers_logprobs(python: str, model: str, prompts: list[list[int]]) -> NDArray[np.float64]:
    command = [python, "-c", _TRANSFORMERS, model]
    return np.array(
        json.loads(subprocess.check_output(command, input=json.dumps(prompts).encode()))
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.accuracy", description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--original", default=DEFAULT_MODEL)
    parser.add_argument("--passages", type=int, default=8, help=f"of {TOKENS} tokens each")
    parser.add_argument(
        "--transformers",
        metavar="PYTHON",
        help="run the original in float32 with this interpreter's transformers, not with sayso",
    )
    args = parser.parse_args()
    with sayso.load(args.original, quantize="none") as original:
        prose = Prose(lambda text: len(original.tokenize(text)))
        prompts = [original.tokenize(prose.passage(TOKENS)) for _ in range(args.passages)]
        if args.transformers:
            expected = transformers_logprobs(args.transformers, args.original, prompts)
        else:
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
