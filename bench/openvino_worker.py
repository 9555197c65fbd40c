"""Runs in OpenVINO's own environment: for each line of requests, prints their usage and time."""

import json
import sys
import time
from typing import Any

import openvino_genai as genai


def configuration(body: dict[str, Any]) -> Any:
    config = genai.GenerationConfig()
    config.max_new_tokens = body["max_tokens"]
    config.ignore_eos = True
    config.apply_chat_template = False
    if "temperature" in body:
        config.do_sample = True
        config.rng_seed = body["seed"]
        for name in ("temperature", "top_p", "top_k"):
            setattr(config, name, body[name])
    return config


def main(folder: str, threads: str) -> None:
    scheduler = genai.SchedulerConfig()
    scheduler.enable_prefix_caching = True
    scheduler.cache_size = 1  # GB
    properties = {"INFERENCE_NUM_THREADS": int(threads)}
    pipeline = genai.ContinuousBatchingPipeline(folder, scheduler, "CPU", properties)
    tokenizer = pipeline.get_tokenizer()
    for line in sys.stdin:
        bodies = json.loads(line)
        start = time.perf_counter()
        prompts = [tokenizer.encode(body["prompt"]).input_ids for body in bodies]
        results = pipeline.generate(prompts, list(map(configuration, bodies)))
        seconds = time.perf_counter() - start
        usages = [
            {"prompt_tokens": prompt.size, "completion_tokens": len(result.m_generation_ids[0])}
            for prompt, result in zip(prompts, results, strict=True)
        ]
        print(json.dumps({"seconds": seconds, "usages": usages}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
