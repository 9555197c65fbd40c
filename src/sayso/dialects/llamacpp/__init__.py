"""llama-server's own API. It shares /tokenize, /detokenize and /health with OpenAI's dialect."""

from functools import partial

from sayso.api.fields import Fields, Flat
from sayso.api.fields.embedding import EmbeddingFields
from sayso.api.fields.options import ModelName
from sayso.dialects.llamacpp import adapters, completion, information, models
from sayso.dialects.openai import completions
from sayso.dialects.openai.chat import ChatBody
from sayso.dialects.openai.errors import error_body as openai_error
from sayso.dialects.route import Call, Json, Route


class EmbeddingBody(Fields):
    aliases = {"content": "input"}
    unsupported = {"embd_normalize": (2,), "encoding_format": ("float",)}

    embedding: Flat[EmbeddingFields]
    model: ModelName = None


async def embed(call: Call, body: EmbeddingBody) -> list[Json]:
    """Embed one or more texts."""
    model = await call.hold(body.model, purpose="embed")
    run = await call.start(lambda: body.embedding.start(model, body.unknown_fields()))
    report = await run.job.finished()
    rows = await call.offload(lambda: body.embedding.vectors(model, run.job).tolist())
    items = [{"index": index, "embedding": [row]} for index, row in enumerate(rows)]
    return [items[0] | {"sayso": report.as_json()}, *items[1:]]


def routes(has_slots: bool = True) -> list[Route]:
    own = partial(Route, error=completion.error_body)
    return [
        own("POST", "/completion", completion.complete, completion.CompletionBody),
        own("POST", "/completions", completion.complete, completion.CompletionBody),
        *(
            Route(
                "POST",
                path,
                completions.complete,
                completion.OpenAIShapedBody,
                error=openai_error,
                chosen_by=lambda values: values.get("oai_compat") is True,
            )
            for path in ("/completion", "/completions")
        ),
        own("POST", "/infill", completion.complete, completion.InfillBody),
        own("POST", "/embedding", embed, EmbeddingBody),
        own("POST", "/embeddings", embed, EmbeddingBody),
        own("POST", "/apply-template", information.apply_template, information.TemplateBody),
        *(
            own(
                "POST",
                f"{base}/chat/completions/input_tokens",
                information.count_chat_tokens,
                ChatBody,
            )
            for base in ("/v1", "")
        ),
        own("POST", "/models/load", models.load, models.ModelBody),
        own("POST", "/models/unload", models.unload, models.ModelBody),
        own("GET", "/lora-adapters", adapters.list_adapters),
        own("POST", "/lora-adapters", adapters.set_scales, adapters.ScalesBody),
        own("GET", "/props", information.properties(has_slots)),
        own("GET", "/slots", information.slots if has_slots else information.no_slots),
    ]
