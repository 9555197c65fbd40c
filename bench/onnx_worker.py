"""Runs in ONNX Runtime's own environment: embeds the texts of a task, and prints the seconds.

It pays nothing for HTTP, and it sorts all the texts by length, so that its batches pad little.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from tokenizers import Tokenizer


def embed(session: Any, tokenizer: Any, texts: list[str], task: dict[str, Any]) -> Any:
    encoded = [each.ids for each in tokenizer.encode_batch(texts)]
    order = sorted(range(len(texts)), key=lambda index: len(encoded[index]))
    vectors = {}
    for first in range(0, len(order), task["batch"]):
        batch = order[first : first + task["batch"]]
        ids, mask, types = np.zeros((3, len(batch), len(encoded[batch[-1]])), np.int64)
        for row, index in enumerate(batch):
            ids[row, : len(encoded[index])], mask[row, : len(encoded[index])] = encoded[index], 1
        known = {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}
        states = session.run(None, {each.name: known[each.name] for each in session.get_inputs()})
        for rows, index in zip(states[0], batch, strict=True):
            pooled = rows[0] if task["pooling"] == "cls" else rows[: len(encoded[index])].mean(0)
            vectors[index] = pooled / np.linalg.norm(pooled)
    return np.array([vectors[index] for index in range(len(texts))])


def main() -> None:
    task = json.load(sys.stdin)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = task["threads"]
    session = onnxruntime.InferenceSession(task["model"], options, ["CPUExecutionProvider"])
    uncut = json.loads(Path(task["tokenizer"]).read_bytes()) | {"padding": None, "truncation": None}
    tokenizer: Any = Tokenizer.from_str(json.dumps(uncut))
    if hasattr(tokenizer, "compile"):  # from version 1 on
        tokenizer = tokenizer.compile()
    embed(session, tokenizer, task["warm_up"], task)
    start = time.perf_counter()
    vectors = embed(session, tokenizer, task["texts"], task)
    print(time.perf_counter() - start)
    np.save(task["out"], vectors)


if __name__ == "__main__":
    main()
