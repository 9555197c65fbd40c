"""The server's properties, its load, and its chat template."""

from importlib.metadata import version

from sayso.api.fields import Fields, Flat
from sayso.api.fields.chat import ConversationFields
from sayso.dialects.llamacpp.options import LlamaOptions
from sayso.dialects.route import Call, Json, warnings_as_json
from sayso.engine.choice import Choice
from sayso.errors import RequestError


class TemplateBody(Fields):
    chat: Flat[ConversationFields]
    model: str | None = None


async def apply_template(call: Call, body: TemplateBody) -> Json:
    """The prompt that a conversation becomes."""
    model = call.catalog.find(body.model)
    prompt = await call.offload(lambda: model.chat.text(body.chat.conversation()))
    return {"prompt": prompt} | warnings_as_json(body.unknown_fields())


async def properties(call: Call, body: None) -> Json:
    """The model, its template and the default settings."""
    model = call.catalog.find(call.query.get("model"))
    spellings = model.vocabulary.named_spellings
    return {
        "default_generation_settings": {
            "n_ctx": model.traits.context_size,
            "params": LlamaOptions.read({}).settings()
            | dict.fromkeys(("stream", "timings_per_token"), False),
        },
        "n_ctx": model.traits.context_size,  # KoboldCpp's place for it
        "total_slots": model.engine.slots,
        "model_alias": model.name,
        "model_path": model.name,
        "chat_template": model.chat.source or "",
        "chat_template_caps": {},
        "bos_token": spellings.get("bos_token", ""),
        "eos_token": spellings.get("eos_token", ""),
        "modalities": dict.fromkeys(("vision", "video", "audio"), False),
        "endpoint_slots": True,
        "endpoint_props": False,
        "endpoint_metrics": True,
        "build_info": f"sayso-{version('sayso')}",
        "is_sleeping": False,
    }


async def slots(call: Call, body: None) -> list[Json]:
    """One entry for each place in the batch, with counts and never any text."""
    model = call.catalog.find(call.query.get("model"))
    running = model.engine.running()
    if call.query.get("fail_on_no_slot") and len(running) >= model.engine.slots:
        raise RequestError("No slot is free.", status=503)
    entries: list[Json] = [
        {
            "id": id,
            "n_ctx": model.traits.context_size,
            "speculative": model.engine.speculates,
            "is_processing": id < len(running),
        }
        for id in range(model.engine.slots)
    ]
    for entry, task in zip(entries, running, strict=False):
        reused = task.job.reused[task.index // task.request.n]
        computed = min(len(task.tokens) - task.behind, len(task.prompt.tokens))
        entry["n_prompt_tokens"] = task.prompt.length
        entry["n_prompt_tokens_cache"] = reused
        entry["n_prompt_tokens_processed"] = max(0, computed - reused)
        if isinstance(task, Choice):
            remaining = -1 if task.request.max_tokens is None else task.room
            progress = {"has_next_token": True, "n_remain": remaining, "n_decoded": task.generated}
            entry["next_token"] = [progress]
    return entries
