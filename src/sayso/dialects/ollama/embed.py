"""POST /api/embed, and the older /api/embeddings."""

from dataclasses import replace

from sayso.api.fields import Flat
from sayso.api.fields.embedding import EmbeddingFields
from sayso.api.fields.pooled import as_its_authors_cut
from sayso.api.fields.texts import MixedTexts
from sayso.dialects.ollama.options import Context, ModelRequest, OllamaOptions
from sayso.dialects.ollama.replies import figures
from sayso.dialects.route import Call, Json
from sayso.loading.loaded import LoadedModel
from sayso.prompts.fitting import Fit


class _Embedding(EmbeddingFields):
    input: MixedTexts = ""
    window: Flat[Context]

    def context_size(self, model: LoadedModel) -> int:
        return self.window.size(model)

    def fit(self, model: LoadedModel) -> Fit | None:
        if (asked := super().fit(model)) or not self.window.truncate:
            return asked
        fit = Fit.beside_reply(self.context_size(model), 0, 1)
        return as_its_authors_cut(model, replace(fit, drops_newest=True))


class EmbedBody(ModelRequest):
    # Clients send one set of options with every request.
    inert = frozenset({*OllamaOptions.places, *OllamaOptions.aliases}) - {*_Embedding.places}

    embedding: Flat[_Embedding]


class _OneText(_Embedding):
    aliases = {"prompt": "input"}

    input: str = ""
    """The text to embed."""


class OlderEmbedBody(EmbedBody):
    embedding: Flat[_OneText]


async def embed(call: Call, body: EmbedBody) -> Json:
    """Embed one or more texts."""
    if not (fields := body.embedding).input:
        return {"model": await body.only_load(call, purpose="embed"), "embeddings": []}
    model = await call.hold(body.model, purpose="embed", keep_alive=body.keep_alive)
    warnings = body.unknown_fields() + fields.window.warnings(model)
    run = await call.start(lambda: fields.start(model, warnings))
    report = await run.job.finished()
    rows = await call.offload(lambda: fields.vectors(model, run.job).tolist())
    return {"model": model.name, "embeddings": rows} | figures(call, report)


async def embed_one(call: Call, body: OlderEmbedBody) -> Json:
    """Embed one text."""
    reply = await embed(call, body)
    return {"embedding": next(iter(reply.pop("embeddings")), []), **reply}
