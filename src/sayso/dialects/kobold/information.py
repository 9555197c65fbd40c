"""What the server is, how it is doing, and its tokenizer."""

import time

from sayso.api.fields import Fields, Flat
from sayso.api.fields.chat import OptionalConversation
from sayso.api.fields.limits import TokenIds
from sayso.dialects.kobold.watch import Watcher
from sayso.dialects.route import Call, Json, per_second, warnings_as_json
from sayso.engine.report import Report
from sayso.engine.rules import check_tokens
from sayso.errors import RequestError, SaysoError

# Clients switch features on by these numbers, so they are those of the API that we follow.
_KOBOLDCPP_VERSION = "1.115.1"
_API_VERSION = "1.2.5"
_ABSENT = (
    *("txt2img", "audio", "transcribe", "multiplayer", "websearch", "tts", "music"),
    *("savedata", "router", "guidance", "mcp"),
)
_STOP_REASONS = {"end_token": 1, "constraint_complete": 1, "stop_string": 2, "stop_token": 2}

FIXED = {
    "/info/version": {"result": _API_VERSION},
    "/config/max_length": {"value": 1024},
    "/config/soft_prompt": {"value": ""},
    "/config/soft_prompts_list": {"values": []},
}


class CountBody(Fields):
    prompt: str | None = None
    """The text to tokenize, if there are no `messages`."""
    chat: Flat[OptionalConversation]
    special: bool = True
    """Add the tokenizer's BOS and the like to a `prompt`."""


class IdsBody(Fields):
    ids: TokenIds
    """The tokens to turn into text."""
    special: bool = True
    """Show control tokens in the text."""


async def model_name(call: Call, body: None) -> Json:
    """The model's name."""
    listed = await call.catalog.find()
    return {"result": f"koboldcpp/{listed.name.rpartition('/')[2]}"}


async def context_length(call: Call, body: None) -> Json:
    """The context size."""
    try:
        profile = await call.catalog.profile(await call.catalog.find())
    except SaysoError:  # this route needs no key, so it must not show names or paths
        message = "There is no model yet for requests that name none."
        raise RequestError(message, code="model_required") from None
    return {"value": profile.context_size}


async def version(call: Call, body: None) -> Json:
    """The KoboldCpp release that these routes follow, and which of its features there are."""
    try:
        sees = (await call.catalog.profile(await call.catalog.find())).text.sees
    except SaysoError:
        sees = False
    return {
        "result": "KoboldCpp",
        "version": _KOBOLDCPP_VERSION,
        "protected": call.needs_key,
        **dict.fromkeys(("llm", "embeddings", "jinja"), True),
        **dict.fromkeys(_ABSENT, False),
        "vision": sees,
        "admin": 0,
    }


async def count_tokens(call: Call, body: CountBody) -> Json:
    """Tokenize a prompt or a conversation."""
    model = await call.hold()

    def count() -> Json:
        if body.prompt is not None:
            text, ids = body.prompt, model.vocabulary.encode(body.prompt, wrap=body.special)
        elif body.chat.messages:
            conversation = body.chat.conversation()
            text, ids = model.chat.text(conversation), model.chat.tokens(conversation)
        else:
            raise RequestError("prompt is required.", "prompt")
        return {"value": len(ids), "ids": ids, "prompt": text}

    return await call.offload(count) | warnings_as_json(body.unknown_fields())


async def detokenize(call: Call, body: IdsBody) -> Json:
    """The text of some tokens."""
    model = await call.hold()
    check_tokens(body.ids, model.traits.vocabulary_size, "ids")
    hidden = () if body.special else model.vocabulary.controls
    text = await call.offload(
        lambda: model.vocabulary.decode([id for id in body.ids if id not in hidden])
    )
    return {"result": text, "success": True} | warnings_as_json(body.unknown_fields())


def performance(watcher: Watcher, call: Call) -> Json:
    now, engines = time.monotonic(), [model.engine for model in call.catalog.pool.in_memory()]
    running = len({task.job for engine in engines for task in engine.running()})
    unfinished = sum(engine.unfinished() for engine in engines)
    others = ("total_img_gens", "total_tts_gens", "total_transcribe_gens", "hordeexitcounter")
    return {
        **_figures(watcher.last),
        "queue": max(0, unfinished - running),
        "idle": int(unfinished == 0),
        "uptime": now - watcher.began,
        "idletime": 0 if watcher.running() else now - watcher.last_active,
        "quiet": True,
        "total_gens": watcher.count,
        **dict.fromkeys(others, 0),
    }


def _figures(report: Report | None) -> Json:
    phases = {
        "process": (report.processed, report.prompt_ms) if report else (0, 0),
        "eval": (report.generated, report.generation_ms) if report else (0, 0),
    }
    figures = {
        "last_input_count": report.prompt if report else 0,
        "last_token_count": report.generated if report else 0,
        "last_seed": report.seed if report else -1,
        "last_draft_success": report.accepted if report else 0,
        "last_draft_failed": report.drafted - report.accepted if report else 0,
        "stop_reason": _STOP_REASONS.get(report.stops[0].cause, 0) if report else -1,
    }
    return figures | {
        f"last_{phase}{key}": value
        for phase, (count, ms) in phases.items()
        for key, value in (
            ("", ms / max(count, 1)),
            ("_time", ms / 1000),
            ("_speed", per_second(count, ms)),
        )
    }
