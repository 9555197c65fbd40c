"""How a model is to be loaded."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from sayso.errors import ModelError
from sayso.loading.adapters import AdapterSource
from sayso.models.graph import NO_LIMIT
from sayso.models.pooling import Pooling
from sayso.prompts.conversation import ChatDefaults, Reasoning
from sayso.text.folder_vocabulary import read_template
from sayso.weights.locate import Found

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

Quantization = Literal["q8_0", "none"]
RuntimeChoice = Literal["auto", "native", "llamacpp"]
ReasoningChoice = Literal["on", "off", "auto"]
SamplingChoice = Literal["standard", "model"]

# A full context of a 128k model would take more memory than most machines have to spare.
_LARGEST_DEFAULT_CONTEXT = 32768
_LARGEST_IMAGE = 16384  # tokens
_CHATML = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}{{ '<|im_start|>assistant\\n' if add_generation_prompt }}"
)


@dataclass(frozen=True, slots=True, kw_only=True)
class LoadSettings:
    context_size: int | None = None  # 0: all that the model was trained for
    threads: int | None = None
    quantize: Quantization = "q8_0"
    memory: int | None = None  # bytes, for the whole process
    kv_memory: int | None = None  # bytes, for the cache of each model
    cache_dir: Path | None = None
    cache_dir_size: int | None = None  # bytes, for all models
    runtime: RuntimeChoice = "auto"
    gpu_layers: int = 0  # negative: all of them
    tokenizer: Path | None = None
    chat_template: Path | str | None = None  # a file, or the Jinja itself
    chat_template_kwargs: Mapping[str, Any] = field(default_factory=dict)
    reasoning: ReasoningChoice = "auto"
    reasoning_effort: str | None = None
    reasoning_budget: int = -1  # tokens; -1 is no limit
    prefill_assistant: bool = False
    token_healing: bool = False
    speculation: bool = True
    model_draft: str | Found | None = None  # a name, as for the model
    mmproj: Path | Literal[False] | None = None  # None: the model's own, if it has one
    image_max_tokens: int | None = None  # for one image
    adapters: tuple[AdapterSource, ...] = ()
    applies_adapters: bool = True  # to a request that chooses none
    smartcontext: bool = False
    parallel: int | None = None  # sequences that run at once
    pooling: Pooling | None = None
    sampling_defaults: SamplingChoice = "standard"
    request_defaults: Mapping[str, Any] = field(default_factory=dict)  # by the fields' names

    def __post_init__(self) -> None:
        if self.quantize not in ("q8_0", "none"):
            raise ModelError(f"quantize is {self.quantize!r}; it must be 'q8_0' or 'none'.")
        if self.runtime not in ("auto", "native", "llamacpp"):
            raise ModelError(f"runtime is {self.runtime!r}; it must be auto, native or llamacpp.")
        if self.threads is not None and not 1 <= self.threads <= 1024:
            raise ModelError(f"The number of threads is {self.threads}; it must be 1 to 1024.")
        if (tokens := self.image_max_tokens) is not None and not 1 <= tokens <= _LARGEST_IMAGE:
            raise ModelError(f"image_max_tokens is {tokens}; it must be 1 to {_LARGEST_IMAGE}.")
        if self.parallel is not None and self.parallel < 1:
            raise ModelError(f"parallel is {self.parallel}; it must be 1 or more.")
        if self.cache_dir_size is not None and self.cache_dir is None:
            raise ModelError("--cache-dir-size limits a cache on disk, which needs --cache-dir.")
        if self.cache_dir_size is not None and self.cache_dir_size < 1:
            raise ModelError("--cache-dir-size must be more than 0, such as 10GB.")
        if self.gpu_layers and self.runtime == "native":
            raise ModelError("The native runtime does not use a GPU: leave out --gpu-layers.")
        if self.reasoning not in ("on", "off", "auto"):
            raise ModelError(f"reasoning is {self.reasoning!r}; it must be 'on', 'off' or 'auto'.")
        if self.sampling_defaults not in ("standard", "model"):
            raise ModelError(
                f"sampling_defaults is {self.sampling_defaults!r}; it must be standard or model."
            )
        if self.reasoning_budget < -1:
            raise ModelError(
                f"The reasoning budget is {self.reasoning_budget}; it must be 0 or more, or -1 for "
                "no limit."
            )

    def usual_scales(self) -> dict[int, float]:
        applied = self.adapters if self.applies_adapters else ()
        return {number: adapter.scale for number, adapter in enumerate(applied)}

    def own_templates(self) -> dict[str, str]:
        """Those that replace the model's, if any."""
        given = self.chat_template
        source = read_template(given) if isinstance(given, Path) else given
        return {"default": source} if source else {}

    def defaults_beside(self, recommended: Mapping[str, Any]) -> dict[str, Any]:
        advice = recommended if self.sampling_defaults == "model" else {}
        return {**advice, **self.request_defaults}

    def chat_defaults(self) -> ChatDefaults:
        enabled = None if self.reasoning == "auto" else self.reasoning == "on"
        budget = None if self.reasoning_budget == -1 else self.reasoning_budget
        return ChatDefaults(
            reasoning=Reasoning(enabled=enabled, effort=self.reasoning_effort, budget=budget),
            variables=self.chat_template_kwargs,
            prefill_assistant=self.prefill_assistant,
        )

    def context_for(self, trained: int, usual: int | None = None, is_causal: bool = True) -> int:
        """A recurrent model's memory does not grow with its context, so it gets all of it."""
        wanted = self.context_size
        if wanted is None:
            return (
                trained if trained == NO_LIMIT else min(usual or trained, _LARGEST_DEFAULT_CONTEXT)
            )
        if not 2 <= (wanted := wanted or trained) <= NO_LIMIT:
            raise ModelError(
                f"The context size is {wanted}; it must be from 2 to {NO_LIMIT}, or 0 for the "
                "model's own."
            )
        # An encoder takes no more, since the size may be meant for a chat model beside it.
        return wanted if is_causal else min(wanted, trained)


def named_template(given: str | PathLike[str] | None) -> Path | str | None:
    """A file, or as llama-server has it, the Jinja itself or a format's name."""
    if isinstance(given, PathLike):
        return Path(given)
    if given is None or "{{" in given or "{%" in given:
        return given
    if given.replace("-", "").isalnum() and not Path(given).exists():
        if given == "chatml":
            return _CHATML
        raise ModelError(
            f"There is no file {given}, and of llama-server's built-in templates sayso has only "
            "chatml. Leave out --chat-template to use the model's own."
        )
    return Path(given)


def named_pooling(name: str | None) -> Pooling | None:
    """llama-server is told of a reranker by "rank", where sayso looks at its files."""
    kinds: dict[str | None, Pooling | None] = {"mean": "mean", "cls": "first", "last": "last"}
    if name not in (*kinds, "rank", None):
        raise ModelError(f"pooling is {name!r}; it must be 'mean', 'cls' or 'last'.")
    return kinds.get(name)
