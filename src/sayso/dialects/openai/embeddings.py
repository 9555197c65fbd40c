"""POST /v1/embeddings"""

from base64 import b64encode
from typing import Literal

from sayso.api.fields import Fields, Flat
from sayso.api.fields.embedding import EmbeddingFields
from sayso.api.fields.options import ModelName
from sayso.api.fields.requests import BOOKKEEPING
from sayso.dialects.route import Call, Json


class EmbeddingBody(Fields):
    inert = BOOKKEEPING

    embedding: Flat[EmbeddingFields]
    model: ModelName = None
    encoding_format: Literal["float", "base64"] = "float"
    """Each vector as numbers, or as little-endian float32 in base64."""


async def embed(call: Call, body: EmbeddingBody) -> Json:
    """Embed one or more texts."""
    model = await call.hold(body.model, purpose="embed")
    run = await call.start(lambda: body.embedding.start(model, body.unknown_fields()))
    report = await run.job.finished()

    def encode() -> list[Json]:
        rows = body.embedding.vectors(model, run.job).astype("<f4")
        packed = body.encoding_format == "base64"
        encoded = [b64encode(row.tobytes()).decode() if packed else row.tolist() for row in rows]
        return [
            {"object": "embedding", "index": i, "embedding": row} for i, row in enumerate(encoded)
        ]

    return {
        "object": "list",
        "model": model.name,
        "data": await call.offload(encode),
        "usage": {"prompt_tokens": report.prompt, "total_tokens": report.prompt},
        "sayso": report.as_json(),
    }
