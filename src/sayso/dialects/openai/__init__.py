"""OpenAI's API, with vLLM's extra fields and routes."""

from functools import partial

from sayso.dialects.openai import chat, completions, embeddings, models, responses, tokens
from sayso.dialects.openai.errors import error_body
from sayso.dialects.route import Route


def routes() -> list[Route]:
    own = partial(Route, error=error_body)
    stored = responses.Responses()
    found = [
        own("POST", "/v1/completions", completions.complete, completions.CompletionBody),
        own("POST", "/v1/embeddings", embeddings.embed, embeddings.EmbeddingBody),
        own("GET", "/v1/responses/{id}", stored.retrieve),
        own("DELETE", "/v1/responses/{id}", stored.delete),
        own("GET", "/v1/models/{id:path}", models.show_model),
        own("POST", "/tokenize", tokens.tokenize, tokens.TokenizeBody),
        own("POST", "/detokenize", tokens.detokenize, tokens.DetokenizeBody),
        own("GET", "/tokenizer_info", tokens.tokenizer_info),
    ]
    for base in ("/v1", ""):  # as llama-server has them
        found[:0] = [
            own("POST", f"{base}/chat/completions", chat.answer, chat.ChatBody),
            own("POST", f"{base}/responses", stored.create, responses.ResponsesBody),
            own("POST", f"{base}/responses/input_tokens", stored.count, responses.InputTokensBody),
            own("GET", f"{base}/models", models.list_models),
            own("GET", f"{base}/health", models.health, is_public=True),
        ]
    return found
