"""A FastChat model worker."""

from functools import partial

from sayso.dialects.fastchat import generate, worker
from sayso.dialects.openai.embeddings import EmbeddingBody
from sayso.dialects.route import Route


def routes() -> list[Route]:
    own = partial(Route, "POST", error=generate.error_body)
    return [
        own("/worker_generate", generate.generate, generate.GenerateBody),
        own(
            "/worker_generate_stream",
            generate.stream,
            generate.GenerateBody,
            error=generate.error_frame,
        ),
        own("/worker_get_status", worker.status),
        own(
            "/worker_get_conv_template",
            worker.conversation_template,
            worker.ModelBody,
            may_be_empty=True,
        ),
        own("/worker_get_embeddings", worker.embed, EmbeddingBody),
        own("/model_details", worker.details, worker.ModelBody, may_be_empty=True),
        own("/count_token", worker.count_tokens, worker.PromptBody),
        own("/api/v1/token_check", worker.check_tokens, worker.TokenCheckBody),
    ]
