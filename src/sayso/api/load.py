"""sayso.load, whose keywords are the flags of `sayso serve` that concern a model."""

from collections.abc import Mapping, Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Literal

from pydantic import ByteSize, TypeAdapter, ValidationError

from sayso.api.fields.defaults import read_default
from sayso.api.fields.options import Options
from sayso.api.model import Model
from sayso.errors import ModelError
from sayso.loading.adapters import AdapterSource
from sayso.loading.load import load_model
from sayso.loading.settings import (
    DEFAULT_MODEL,
    LoadSettings,
    Quantization,
    ReasoningChoice,
    RuntimeChoice,
    SamplingChoice,
    named_pooling,
    named_template,
)

_Path = str | PathLike[str]


def load(
    model: _Path = DEFAULT_MODEL,
    *,
    alias: str | None = None,
    context_size: int | None = None,
    threads: int | None = None,
    quantize: Quantization = "q8_0",
    memory: int | str | None = None,
    kv_memory: int | str | None = None,
    cache_dir: _Path | None = None,
    cache_dir_size: int | str | None = None,
    parallel: int | None = None,
    runtime: RuntimeChoice = "auto",
    gpu_layers: int = 0,
    tokenizer: _Path | None = None,
    chat_template: _Path | None = None,
    chat_template_kwargs: Mapping[str, Any] | None = None,
    pooling: Literal["mean", "cls", "last"] | None = None,
    reasoning: ReasoningChoice = "auto",
    reasoning_effort: str | None = None,
    reasoning_budget: int = -1,
    prefill_assistant: bool = False,
    token_healing: bool = False,
    speculation: bool = True,
    model_draft: _Path | None = None,
    mmproj: _Path | Literal[False] | None = None,
    image_max_tokens: int | None = None,
    lora: _Path | Sequence[_Path] | None = None,
    lora_init_without_apply: bool = False,
    smartcontext: bool = False,
    sampling_defaults: SamplingChoice = "standard",
    request_defaults: Mapping[str, Any] | None = None,
) -> Model:
    """Load a model file, a folder of safetensors or a hub id.

    A size is in bytes, or a text such as "4GB". `request_defaults` are for the options that a
    call leaves out, as `--temp` and `-n` are.
    """
    adapters = [lora] if isinstance(lora, str | PathLike) else lora or ()
    settings = LoadSettings(
        context_size=context_size,
        threads=threads,
        quantize=quantize,
        memory=_bytes(memory, "memory"),
        kv_memory=_bytes(kv_memory, "kv_memory"),
        cache_dir=None if cache_dir is None else Path(cache_dir).expanduser().absolute(),
        cache_dir_size=_bytes(cache_dir_size, "cache_dir_size"),
        parallel=parallel,
        runtime=runtime,
        gpu_layers=gpu_layers,
        tokenizer=None if tokenizer is None else Path(tokenizer),
        chat_template=named_template(chat_template),
        chat_template_kwargs=dict(chat_template_kwargs or {}),
        pooling=named_pooling(pooling),
        reasoning=reasoning,
        reasoning_effort=reasoning_effort,
        reasoning_budget=reasoning_budget,
        prefill_assistant=prefill_assistant,
        token_healing=token_healing,
        speculation=speculation,
        model_draft=None if model_draft is None else fspath(model_draft),
        mmproj=mmproj if mmproj is None or mmproj is False else Path(mmproj).expanduser(),
        image_max_tokens=image_max_tokens,
        adapters=tuple(map(AdapterSource.read, adapters)),
        applies_adapters=not lora_init_without_apply,
        smartcontext=smartcontext,
        sampling_defaults=sampling_defaults,
        request_defaults=_checked(request_defaults or {}),
    )
    return Model(load_model(model, settings, alias))


def _bytes(size: int | str | None, name: str) -> int | None:
    try:
        return int(TypeAdapter(ByteSize).validate_python(size)) if isinstance(size, str) else size
    except ValidationError:
        raise ModelError(f"{name} is {size!r}, not a size such as 512MiB or 2GB.") from None


def _checked(defaults: Mapping[str, Any]) -> dict[str, Any]:
    named = {Options.aliases.get(name, name): value for name, value in defaults.items()}
    for name, value in named.items():
        read_default(name, value, "request_defaults")
    return named
