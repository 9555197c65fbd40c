"""What is being served, in Ollama's shapes."""

import json
import math
import time
from contextlib import suppress
from importlib.metadata import version
from typing import Any

from sayso.api.fields import Fields
from sayso.api.fields.options import ModelName
from sayso.dialects.ollama.options import OllamaOptions
from sayso.dialects.route import Call, Json, timestamp, warnings_as_json
from sayso.errors import ModelError, RequestError
from sayso.loading.card import Card
from sayso.loading.listed import Header
from sayso.loading.profile import Profile

# Clients choose features by it. Codex wants at least this one, for the Responses API.
_API_VERSION = "0.13.4"
_NEVER = "2262-01-01T00:00:00Z"  # clients that count in nanoseconds can go no further
_PARAMETERS = {
    **{name: name for name in ("temperature", "top_k", "top_p", "min_p", "seed")},
    "repetition_penalty": "repeat_penalty",
    "max_tokens": "num_predict",
}


class AboutModel(Fields):
    aliases = {"name": "model"}

    @classmethod
    def unwrapped(cls, values: Any) -> Any:
        """Ollama's Go client sends both names, and leaves one of them empty."""
        if not isinstance(values, dict):
            return values
        return values | {key: None for key in ("name", "model") if values.get(key) == ""}


class ShowBody(AboutModel):
    unsupported = {"system": ("",), "template": ("",), "options": ({},)}
    inert = frozenset({"verbose"})

    model: ModelName = None


async def list_models(call: Call, body: None) -> Json:
    """List the models, but for any whose files cannot be read."""
    entries = []
    for listed in await call.catalog.listing():
        with suppress(ModelError):
            card = (await call.catalog.header(listed)).card
            entries += [_entry(name, card) for name in (listed.name, *listed.adapter_names)]
    return {"models": entries}


async def list_loaded(call: Call, body: None) -> Json:
    """List the models that are in memory."""
    pool, entries = call.catalog.pool, []
    for listed in call.catalog.models:
        if (model := listed.model) and pool.status(listed) == "loaded":
            left = pool.seconds_left(listed)
            expiry = timestamp(time.time() + left) if left < math.inf else _NEVER
            entries.append(
                _entry(model.name, model.card)
                | {"size": model.memory, "size_vram": 0, "expires_at": expiry}
                | {"context_length": model.traits.context_size}
            )
    return {"models": entries}


async def show_model(call: Call, body: ShowBody) -> Json:
    """A model's template, default settings and abilities. It does not load the model."""
    listed = await call.catalog.find(body.model)
    header, profile = await call.catalog.header(listed), await call.catalog.profile(listed)
    card, capabilities = header.card, _capabilities(profile)
    # Continue looks in the template for the name of Ollama's variable.
    infill = "{# A prompt with a .Suffix is filled in the middle. #}" * ("insert" in capabilities)
    return {
        "modified_at": timestamp(card.modified_at),
        "modelfile": "",
        "template": (profile.text.template or "{{ .Prompt }}") + infill,
        "parameters": _parameters(header, profile),
        "details": _details(card),
        "capabilities": capabilities,
        "model_info": {
            "general.architecture": card.architecture,
            "general.basename": listed.name,
            "general.parameter_count": card.parameters,
            f"{card.architecture}.context_length": profile.context_size,
            f"{card.architecture}.embedding_length": profile.width,
        },
    } | warnings_as_json(body.unknown_fields())


async def show_version(call: Call, body: None) -> Json:
    """The version of Ollama whose clients work here, and sayso's own."""
    return {"version": _API_VERSION, "sayso": {"version": version("sayso")}}


async def refuse_to_manage(call: Call, body: None) -> None:
    """Refused: a request cannot change the models' files."""
    raise RequestError(
        "sayso does not create, copy, push or delete models: it serves the files that its "
        "operator names.",
        code="unsupported_route",
    )


def _entry(name: str, card: Card) -> Json:
    return {
        "name": name,
        "model": name,
        "modified_at": timestamp(card.modified_at),
        "size": card.file_bytes,
        "digest": card.digest,
        "details": _details(card),
    }


def _details(card: Card) -> Json:
    count = card.parameters
    return {
        "parent_model": "",
        "format": card.format,
        "family": card.architecture,
        "families": [card.architecture],
        "parameter_size": f"{count / 1e9:.1f}B" if count >= 1e9 else f"{count / 1e6:.2f}M",
        "quantization_level": "".join(card.weight_types[:1]),
    }


def _capabilities(profile: Profile) -> list[str]:
    if profile.purpose != "generate":  # Ollama has no word for a reranker
        return ["embedding"] * (profile.purpose == "embed")
    has = {
        "completion": True,
        "tools": profile.text.template,
        "thinking": profile.text.reasons,
        "vision": profile.text.sees,
        "insert": profile.text.fills_gaps,
    }
    return [name for name, is_there in has.items() if is_there]


def _parameters(header: Header, profile: Profile) -> str:
    """The lines of a Modelfile, for what a request gets if it says nothing."""
    usual = OllamaOptions.read(dict(header.request_defaults))
    values = {**dict(usual.sampling), **dict(usual.ending), "seed": usual.seed}
    lines = [("num_ctx", profile.context_size)]
    lines += [(own, values[name]) for name, own in _PARAMETERS.items() if values[name] is not None]
    lines += [("stop", stop) for stop in values["stop"]]
    return "\n".join(f"{name:<30} {json.dumps(value, ensure_ascii=False)}" for name, value in lines)
