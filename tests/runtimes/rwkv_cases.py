"""Seeded random RWKV models. `python -m tests.runtimes.rwkv_cases` needs PyTorch and the `rwkv`
package, and writes that package's logprobs for them to rwkv_expected.json."""

import json
import os
import tempfile
from pathlib import Path

import numpy as np

from bench.random_rwkv import random_tensors

EXPECTED = Path(__file__).with_name("rwkv_expected.json")
TOKENS = np.random.default_rng(1).integers(1, 65000, 48).tolist()
TEXTS = [
    "Hello, world!\n\nUser: 你好，世界 🦊",
    "  two  spaces\t\r\n\x00\\n 'q' \"",
    "Привет 1234567 naïve" * 3,
]


def tensors(version):
    seven = random_tensors(layers=3, width=128)
    if version == 7:
        return seven
    kept = ("emb", "head", ".ln0", ".ln1", ".ln2", "ln_out", "key", "value", "receptance", "output")
    four = {name: values for name, values in seven.items() if any(part in name for part in kept)}
    for block in (f"blocks.{layer}" for layer in range(3)):
        shares = [
            "att.time_mix_r",
            "att.time_mix_k",
            "att.time_mix_v",
            "ffn.time_mix_r",
            "ffn.time_mix_k",
        ]
        for name, letter in zip(shares, "rwkva", strict=True):
            four[f"{block}.{name}"] = seven[f"{block}.att.x_{letter}"]
        four[f"{block}.att.time_decay"] = seven[f"{block}.att.w0"].reshape(-1)
        four[f"{block}.att.time_first"] = seven[f"{block}.att.a0"].reshape(-1)
        four[f"{block}.ffn.receptance.weight"] = seven[f"{block}.att.output.weight"].T.copy()
    return four


def main():
    os.environ |= {"RWKV_V7_ON": "1", "RWKV_JIT_ON": "0", "RWKV_CUDA_ON": "0"}
    import importlib

    import rwkv.model
    import rwkv.utils
    import torch

    expected = {}
    for version in (7, 4):
        os.environ["RWKV_V7_ON"] = str(int(version == 7))
        with tempfile.TemporaryDirectory() as folder:
            weights = {name: torch.tensor(values) for name, values in tensors(version).items()}
            torch.save(weights, f"{folder}/model.pth")
            model = importlib.reload(rwkv.model).RWKV(f"{folder}/model", "cpu fp32")
        logits, _ = model.forward(TOKENS[:-1], None, full_output=True)
        logprobs = logits.log_softmax(-1)[range(len(TOKENS) - 1), TOKENS[1:]]
        expected[version] = [round(logprob, 5) for logprob in logprobs.tolist()]
    tokenizer = rwkv.utils.PIPELINE(None, "rwkv_vocab_v20230424")
    expected["world"] = [tokenizer.encode(text) for text in TEXTS]
    EXPECTED.write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
