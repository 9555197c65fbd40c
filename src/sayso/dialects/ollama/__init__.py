"""Ollama's API."""

from functools import partial

from sayso.dialects.ollama import chat, embed, generate, models, pull
from sayso.dialects.ollama.replies import error_body
from sayso.dialects.route import Route


def routes() -> list[Route]:
    own = partial(Route, error=error_body)
    return [
        own("POST", "/api/chat", chat.answer, chat.ChatBody),
        own("POST", "/api/generate", generate.generate, generate.GenerateBody),
        own("POST", "/api/embed", embed.embed, embed.EmbedBody),
        own("POST", "/api/embeddings", embed.embed_one, embed.OlderEmbedBody),
        own("GET", "/api/tags", models.list_models),
        own("GET", "/api/ps", models.list_loaded),
        own("POST", "/api/show", models.show_model, models.ShowBody),
        own("POST", "/api/pull", pull.Puller().pull, pull.PullBody),
        own("GET", "/api/version", models.show_version),
        own("DELETE", "/api/delete", models.refuse_to_manage),
        *(
            own("POST", path, models.refuse_to_manage)
            for path in ("/api/create", "/api/copy", "/api/push", "/api/blobs/{digest}")
        ),
    ]
