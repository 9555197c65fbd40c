"""sayso inspect"""

import json
from dataclasses import asdict
from typing import Annotated, Any

from typer import Argument, Option, echo

from sayso.cli import options
from sayso.cli.terminal import inert
from sayso.loading.budget import in_words
from sayso.loading.inspection import Inspection, inspect_model
from sayso.loading.settings import DEFAULT_MODEL, LoadSettings, named_template
from sayso.prompts.chat import FormatSummary


def inspect(
    model: Annotated[str, Argument(metavar="[MODEL]", help=options.MODEL_HELP)] = DEFAULT_MODEL,
    context_size: options.ContextSize = None,
    quantize: options.Quantize = "q8_0",
    model_draft: options.ModelDraft = None,
    mmproj: options.Mmproj = None,
    no_mmproj: options.NoMmproj = False,
    image_max_tokens: options.ImageMaxTokens = None,
    lora: options.Lora = None,
    memory: options.Memory = None,
    kv_memory: options.KvMemory = None,
    runtime: options.Runtime = "auto",
    gpu_layers: options.GpuLayers = 0,
    tokenizer: options.Tokenizer = None,
    chat_template: options.ChatTemplate = None,
    as_json: Annotated[
        bool, Option("--json", help="Print one JSON object, with the whole chat template.")
    ] = False,
) -> None:
    """Describe a model, and what serving it would take, without loading its weights."""
    settings = LoadSettings(
        context_size=context_size,
        quantize=quantize,
        model_draft=model_draft,
        mmproj=options.read_mmproj(mmproj, no_mmproj),
        image_max_tokens=image_max_tokens,
        adapters=options.read_adapters(lora),
        memory=memory,
        kv_memory=kv_memory,
        tokenizer=tokenizer,
        chat_template=named_template(chat_template),
        runtime=runtime,
        gpu_layers=gpu_layers,
    )
    found = inspect_model(model, settings)
    if as_json:
        facts = asdict(found)
        needs = facts.pop("needs")
        needs["chat_format"] = (format := found.needs.chat_format) and format._asdict()
        echo(json.dumps(facts | needs, indent=2))
        return
    for label, words in _lines(found).items():
        echo(f"{label:14}{inert(words)}")


def _lines(found: Inspection) -> dict[str, str]:
    needs = found.needs
    lines = {
        "Model": f"{found.name} ({found.format})",
        "Architecture": f"{found.architecture}, {found.parameters:,} parameters",
        "Weights": found.weight_types + ", quantized to Q8_0 at load" * found.quantized_at_load,
        "Runtime": f"{needs.runtime or 'none'}: {needs.reason}",
    }
    if needs.runtime is None:
        return lines
    trained = f" (trained for {needs.trained_context})" if needs.trained_context else ""
    return lines | {
        "Context": f"{needs.context_size} tokens{trained}" if needs.context_size else "no limit",
        "Template": _template(needs.chat_template),
        **_format(needs.chat_format),
        **({"Images": "yes"} if needs.sees_images else {}),
        "Sampling": _sampling(found.recommended_sampling),
        **_memory(found),
    }


def _memory(found: Inspection) -> dict[str, str]:
    needs = found.needs
    if needs.shortage:
        return {"Memory": needs.shortage}
    least, most = needs.least_memory or 0, needs.most_memory or 0
    cache = (
        f" and {in_words(needs.kv_bytes)} of cache for one full context" if needs.kv_bytes else ""
    )
    words = f"{in_words(least)}, with {in_words(found.weight_bytes)} of weights{cache}"
    return {"Memory": words + f"; up to {in_words(most)} as the cache fills" * (most > least)}


def _sampling(recommended: dict[str, Any]) -> str:
    listed = ", ".join(f"{name} {value}" for name, value in recommended.items())
    return f"recommends {listed}" if listed else "recommends none"


def _template(source: str | None) -> str:
    if source is None:
        return "none: chats need --chat-template FILE"
    return f"{len(source)} characters of Jinja"


def _format(summary: FormatSummary | None) -> dict[str, str]:
    if summary is None:
        return {}
    origin = "sayso's generic format, not the template's own: " * summary.is_generic
    return {"Tool calls": origin + summary.calls, "Reasoning": summary.reasoning}
