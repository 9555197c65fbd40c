"""How near a result is to what the machine could do at all."""

import math
import os
import subprocess
import tempfile
from pathlib import Path
from statistics import median

from bench.results import Result
from sayso.weights.locate import locate


def measure_limits(threads: int) -> tuple[float, float]:
    """Bytes read, and int8 multiply-adds, per second."""
    source = Path(__file__).with_name("limits.cpp")
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "limits"
        flags = ["-std=c++17", "-O2", "-march=native", "-pthread"]
        subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", program], check=True)
        bandwidth, peak = map(float, subprocess.check_output([program, str(threads)]).split())
    return bandwidth, peak


def work_per_token(model: Path) -> tuple[float, float]:
    """The bytes of weights that decoding reads, and the multiply-adds of prefill's products."""
    checkpoint = locate(model).checkpoint
    tensors, settings = checkpoint.tensors, checkpoint.settings
    used, count, blocks, sharing = (
        settings.get(f"{checkpoint.architecture}.{key}") or 0
        for key in (
            "expert_used_count",
            "expert_count",
            "block_count",
            "attention.shared_kv_layers",
        )
    )
    layers = {
        name: (tensor, used / count if "_exps." in name else 1)
        for name, tensor in tensors.items()
        if name.startswith("blk.")
    }
    head = tensors.get("output.weight") or tensors["token_embd.weight"]
    return (
        head.size + sum(tensor.size * part for tensor, part in layers.values()),
        sum(
            math.prod(tensor.shape) * part
            for name, (tensor, part) in layers.items()
            if len(tensor.shape) > 1 and _runs_in_prefill(name, blocks - sharing - 1)
        ),
    )


def _runs_in_prefill(name: str, last_caching_layer: int) -> bool:
    """A prompt's rows give no logits, so they stop once the last keys and values are stored."""
    _, layer, role, *_ = name.split(".")
    if int(layer) == last_caching_layer:
        return role in ("attn_q", "attn_k", "attn_v", "attn_qkv")
    return int(layer) < last_caching_layer


def share(model: Path, threads: int, result: Result) -> dict[str, str]:
    """Decoding is bound by memory, and prefill by arithmetic."""
    rate = median(result.sayso_rates)
    (bandwidth, peak), (read, products) = measure_limits(threads), work_per_token(model)
    if result.workload == "decode":
        used = rate * read / bandwidth
        return {"Read bandwidth": f"{bandwidth / 1e9:.1f} GB/s, of which decode uses {used:.0%}"}
    if not peak:
        return {}
    used = rate * products / peak
    return {"int8 peak": f"{peak / 1e9:,.0f} G multiply-adds/s, of which prefill uses {used:.0%}"}
