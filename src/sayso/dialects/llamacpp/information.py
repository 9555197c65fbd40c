"""The server's properties, its load, and its chat template."""

from importlib.metadata import version

from sayso.api.fields import Fields, Flat
from sayso.api.fields.chat import ConversationFields
from sayso.api.fields.options import ModelName
from sayso.api.prepare import count_tokens
from sayso.dialects.llamacpp.options import LlamaOptions
from sayso.dialects.openai.chat import ChatBody
from sayso.dialects.route import Call, Handler, Json, warnings_as_json
from sayso.engine.choice import Choice
from sayso.errors import RequestError
from sayso.loading.listed import Header
from sayso.loading.profile import Profile


class TemplateBody(Fields):
    chat: Flat[ConversationFields]
    model: ModelName = None


async def apply_template(call: Call, body: TemplateBody) -> Json:
    """The prompt that a conversation becomes."""
    model = await call.hold(body.model)
    prompt = await call.offload(lambda: model.chat.text(body.chat.conversation()))
    return {"prompt": prompt} | warnings_as_json(body.unknown_fields())


async def count_chat_tokens(call: Call, body: ChatBody) -> Json:
    """The number of tokens in the prompt that this chat request would get."""
    model = await call.hold(body.delivery.model)
    count = await call.offload(lambda: count_tokens(model, body.generation(model)))
    return {"object": "response.input_tokens", "input_tokens": count} | warnings_as_json(
        body.unknown_fields()
    )


def properties(has_slots: bool) -> Handler:
    async def show(call: Call, body: None) -> Json:
        """The model, its template and the default settings."""
        listed = await call.catalog.find(call.query.get("model"))
        header, profile = await call.catalog.header(listed), await call.catalog.profile(listed)
        return _properties(header, profile) | {
            "model_alias": listed.name,
            "is_sleeping": call.catalog.pool.status(listed) != "loaded",
            "endpoint_slots": has_slots,
        }

    return show


def _properties(header: Header, profile: Profile) -> Json:
    spellings = profile.text.spellings
    defaults = LlamaOptions.read(dict(header.request_defaults))
    return {
        "default_generation_settings": {
            "n_ctx": profile.context_size,
            "params": defaults.settings(defaults.seed)
            | dict.fromkeys(("stream", "timings_per_token"), False),
        },
        "recommended_sampling": header.recommended_sampling,
        "n_ctx": profile.context_size,  # KoboldCpp's place for it
        "total_slots": profile.slots,
        "model_path": header.file_name,
        "chat_template": profile.text.template or "",
        "chat_template_caps": {},
        "bos_token": spellings.get("bos_token", ""),
        "eos_token": spellings.get("eos_token", ""),
        "modalities": {"vision": profile.text.sees, "video": False, "audio": False},
        "endpoint_props": False,
        "endpoint_metrics": True,
        "build_info": f"sayso-{version('sayso')}",
    }


async def no_slots(call: Call, body: None) -> None:
    """Switched off."""
    raise RequestError("This server was started with --no-slots.", status=501)


async def slots(call: Call, body: None) -> list[Json]:
    """One entry for each place in the batch, with counts and never any text."""
    if not (model := (await call.catalog.find(call.query.get("model"))).model):
        return []  # monitors poll this, and must not keep a model awake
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
