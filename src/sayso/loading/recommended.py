"""The sampling that a model's publisher recommends, under the names of a request's fields."""

import logging
from typing import Any, NamedTuple

from sayso.weights.checkpoint import Checkpoint
from sayso.weights.folder import read_json

_log = logging.getLogger("sayso")


class _Sampler(NamedTuple):
    gguf: str | None  # after general.sampling.
    least: float
    most: float
    is_whole: bool = False


# generation_config.json has the fields' own names.
_SAMPLERS = {
    "temperature": _Sampler("temp", 0, 1000),
    "top_k": _Sampler("top_k", -1, 2**31, is_whole=True),
    "top_p": _Sampler("top_p", 0, 1),
    "min_p": _Sampler("min_p", 0, 1),
    "typical_p": _Sampler(None, 0, 1),
    "repetition_penalty": _Sampler("penalty_repeat", 0.01, 100),
    "repeat_last_n": _Sampler("penalty_last_n", -1, 2**31, is_whole=True),
    "presence_penalty": _Sampler(None, -100, 100),
    "frequency_penalty": _Sampler(None, -100, 100),
    "xtc_probability": _Sampler("xtc_probability", 0, 1),
    "xtc_threshold": _Sampler("xtc_threshold", 0, 1),
    "mirostat": _Sampler("mirostat", 0, 2, is_whole=True),
    "mirostat_tau": _Sampler("mirostat_tau", 0, 1000),
    "mirostat_eta": _Sampler("mirostat_eta", 0, 1000),
}


def recommended_sampling(checkpoint: Checkpoint) -> dict[str, Any]:
    """Bad advice is left out, with a warning, since the model runs as well without it."""
    stated, recommended = _stated(checkpoint), dict[str, Any]()
    for field, sampler in _SAMPLERS.items():
        if (value := stated.get(field)) is None:
            continue
        if type(value) not in (int, float) or not sampler.least <= value <= sampler.most:
            _log.warning("The model recommends %s = %.40r, which cannot be used.", field, value)
        else:  # GGUF's floats have 32 bits, so its 0.6 is 0.6000000238
            recommended[field] = int(value) if sampler.is_whole else float(f"{value:.6g}")
    if isinstance(order := stated.get("samplers"), str) and order:
        recommended["samplers"] = order.split(";")
    return recommended


def _stated(checkpoint: Checkpoint) -> dict[str, Any]:
    if checkpoint.format == "gguf":
        keys = {field: sampler.gguf for field, sampler in _SAMPLERS.items() if sampler.gguf}
        keys["samplers"] = "sequence"
        return {f: checkpoint.settings.get(f"general.sampling.{key}") for f, key in keys.items()}
    config: dict[str, Any] = read_json(checkpoint.files[0].with_name("generation_config.json"))
    return {"temperature": 0} if config.get("do_sample") is False else config
