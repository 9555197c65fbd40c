"""The settings that sentence-transformers saves beside a model."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from sayso.errors import ModelError, UnsupportedModel
from sayso.models.pooling import Pooling
from sayso.models.readout import ACTIVATIONS, Dense, Readout
from sayso.weights.folder import read_json, read_tensors

_POOLINGS: dict[str, Pooling] = {
    **dict.fromkeys(("mean", "mean_tokens"), "mean"),
    **dict.fromkeys(("cls", "cls_token"), "first"),
    **dict.fromkeys(("max", "max_tokens"), "max"),
    **dict.fromkeys(("weightedmean", "weightedmean_tokens"), "weighted_mean"),
    "mean_sqrt_len_tokens": "mean_sqrt_length",
    "lasttoken": "last",
}


class _Module(NamedTuple):
    kind: str
    config_path: Path


def answer_tokens(folder: Path) -> list[Any] | None:
    """Of a decoder that reranks: the token for yes, and the one for no if it has one."""
    for kind, path in _modules(folder):
        if kind == "LogitScore":
            config = read_json(path)
            yes, no = config.get("true_token_id"), config.get("false_token_id")
            return [yes] if no is None else [yes, no]
    return None


def with_folder_settings(readout: Readout, folder: Path) -> Readout:
    if not (modules := _modules(folder)):
        return readout
    if readout.purpose == "generate":
        readout = replace(readout, purpose="embed")
    is_normalized = False
    for kind, path in modules:
        if kind == "Pooling":
            readout = _with_pooling(readout, path)
        elif kind == "Dense":
            layer = replace(_dense(path, readout.width), normalizes_input=is_normalized)
            readout = replace(readout, layers=(*readout.layers, layer))
            if read_json(path).get("module_output_name") == "scores":
                readout = replace(readout, purpose="rerank")
        elif kind not in ("Transformer", "Normalize", "LogitScore"):
            raise UnsupportedModel(f"The sentence-transformers module {kind} is not supported.")
        is_normalized = kind == "Normalize"
    return _with_prompts(_with_text_settings(readout, folder), folder)


def _modules(folder: Path) -> list[_Module]:
    listed = read_json(folder / "modules.json", list)
    if not all(isinstance(module, dict) for module in listed):
        raise ModelError(f"{folder / 'modules.json'} must list JSON objects.")
    return [
        _Module(
            str(module.get("type")).rpartition(".")[2],
            folder / Path(str(module.get("path"))).name / "config.json",
        )
        for module in listed
    ]


def _with_pooling(readout: Readout, path: Path) -> Readout:
    config, prefix = read_json(path), "pooling_mode_"
    flagged = [key.removeprefix(prefix) for key in config if key.startswith(prefix) and config[key]]
    modes = config.get("pooling_mode") or flagged
    name = " and ".join(map(str, modes)) if isinstance(modes, list) else str(modes)
    if name not in _POOLINGS:
        raise UnsupportedModel(
            f"The pooling in {path} is {name or 'missing'}; it is not supported."
        )
    pools_prompt = config.get("include_prompt") is not False
    return replace(readout, pooling=_POOLINGS[name], pools_prompt=pools_prompt)


def _dense(path: Path, inputs: int) -> Dense:
    config, weights = read_json(path), path.with_name("model.safetensors")
    activation = str(config.get("activation_function", "Tanh")).rpartition(".")[2]
    if activation not in ACTIVATIONS:
        raise UnsupportedModel(f"The activation {activation} in {path} is not supported.")
    for key, usual in {"use_residual": False, "module_input_name": "sentence_embedding"}.items():
        if config.get(key, usual) != usual:
            raise UnsupportedModel(f"{key} = {config[key]!r} in {path} is not supported.")
    if not weights.exists():
        raise ModelError(f"{path.parent} has no model.safetensors; sayso never reads pickles.")
    return Dense.read(read_tensors(weights), "linear", inputs, activation)


def _with_text_settings(readout: Readout, folder: Path) -> Readout:
    config = read_json(folder / "sentence_bert_config.json")
    if readout.purpose == "embed" and "message" in str(config.get("modality_config")):
        raise UnsupportedModel("A modality_config that embeds texts as messages is not supported.")
    # Newer releases save the length as the tokenizer's.
    tokenizers_own = read_json(folder / "tokenizer_config.json").get("model_max_length")
    longest = config.get("max_seq_length") or tokenizers_own
    if longest is not None and (type(longest) not in (int, float) or not longest >= 1):
        raise ModelError(f"The model's max_seq_length is {longest!r}; it must be 1 or more.")
    longest = longest and int(min(longest, 2**31))  # a tokenizer with no limit says 1e30
    return replace(readout, longest=longest, lowercases=bool(config.get("do_lower_case")))


def _with_prompts(readout: Readout, folder: Path) -> Readout:
    config = read_json(path := folder / "config_sentence_transformers.json")
    prompts, default = config.get("prompts") or {}, config.get("default_prompt_name")
    if not isinstance(prompts, dict) or not all(
        isinstance(text, str | None) for text in prompts.values()
    ):
        raise ModelError(f"The prompts in {path} must be texts, by their names.")
    if default is not None and default not in list(prompts):
        raise ModelError(f"The default_prompt_name in {path} is not among its prompts.")
    named = {name: text or "" for name, text in prompts.items()}
    return replace(readout, prompts=named, default_prompt=named.get(default, ""))
