"""OpenAI's API, with vLLM's extra fields and routes."""

from sayso.dialects.openai import chat, completions, embeddings, models, responses, tokens
from sayso.dialects.route import Route


def routes() -> list[Route]:
    stored = responses.Responses()
    return [
        Route("POST", "/v1/completions", completions.complete, completions.CompletionBody),
        Route("POST", "/v1/chat/completions", chat.answer, chat.ChatBody),
        Route("POST", "/v1/embeddings", embeddings.embed, embeddings.EmbeddingBody),
        Route("POST", "/v1/responses", stored.create, responses.ResponsesBody),
        Route("GET", "/v1/responses/{id}", stored.retrieve),
        Route("DELETE", "/v1/responses/{id}", stored.delete),
        Route("GET", "/v1/models", models.list_models),
        Route("GET", "/v1/models/{id:path}", models.show_model),
        Route("GET", "/health", models.health),
        Route("POST", "/tokenize", tokens.tokenize, tokens.TokenizeBody),
        Route("POST", "/detokenize", tokens.detokenize, tokens.DetokenizeBody),
        Route("GET", "/tokenizer_info", tokens.tokenizer_info),
    ]
