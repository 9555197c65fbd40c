"""A body for each route that takes one. It also serves at that route's other paths."""

from sayso.dialects.route import Json

_QUESTION = "Why is the sky blue?"
_CHAT = {"messages": [{"role": "user", "content": _QUESTION}]}
_TEXT = {"prompt": "The sky is blue because"}
_SHORT = {"max_tokens": 32}
_INPUT = {"input": "The sky is blue."}
_TEXTS = ["Bread needs yeast.", "Air scatters blue light most."]
_IDS = [504, 6376, 314]
_MODEL = {"model": "my-model"}

EXAMPLES: dict[str, Json] = {
    "/v1/chat/completions": _CHAT | _SHORT | {"temperature": 0},
    "/v1/completions": _TEXT | _SHORT,
    "/v1/responses": {"input": _QUESTION, "max_output_tokens": 32},
    "/v1/responses/input_tokens": {"input": _QUESTION},
    "/v1/embeddings": _INPUT,
    "/tokenize": _TEXT,
    "/detokenize": {"tokens": _IDS},
    "/v1/rerank": {"query": _QUESTION, "documents": _TEXTS, "top_n": 1},
    "/v2/rerank": {"query": _QUESTION, "documents": _TEXTS, "top_n": 1},
    "/v1/score": {"text_1": _QUESTION, "text_2": _TEXTS},
    # Anthropic's
    "/v1/messages": _CHAT | _SHORT,
    "/v1/messages/count_tokens": _CHAT,
    # Ollama's
    "/api/chat": _CHAT | {"options": {"num_predict": 32}},
    "/api/generate": {"prompt": _QUESTION, "options": {"num_predict": 32}},
    "/api/embed": _INPUT,
    "/api/embeddings": _TEXT,
    "/api/show": _MODEL,
    "/api/pull": _MODEL,
    # KoboldCpp's
    "/api/v1/generate": _TEXT | {"max_length": 32},
    "/api/extra/generate/stream": _TEXT | {"max_length": 32, "genkey": "story-1"},
    "/api/extra/generate/check": {"genkey": "story-1"},
    "/api/extra/last_logprobs": {"genkey": "story-1"},
    "/api/extra/abort": {"genkey": "story-1"},
    "/api/extra/tokencount": _TEXT,
    "/api/extra/detokenize": {"ids": _IDS},
    # llama-server's
    "/completion": _TEXT | {"n_predict": 32},
    "/infill": {"input_prefix": "def add(a, b):\n", "input_suffix": "\n", "n_predict": 32},
    "/embedding": {"content": "The sky is blue."},
    "/apply-template": _CHAT,
    "/v1/chat/completions/input_tokens": _CHAT,
    "/models/load": _MODEL,
    "/models/unload": _MODEL,
    "/lora-adapters": {"lora": [{"id": 0, "scale": 0.5}]},
    # ai00's
    "/api/oai/completions": _TEXT | _SHORT,
    "/api/oai/chat/completions": _CHAT | _SHORT,
    "/api/oai/chooses": {"input": "The sky is", "choices": [" blue", " loud"]},
    "/api/oai/embeddings": _INPUT,
    # FastChat's
    "/worker_generate": _TEXT | {"max_new_tokens": 32},
    "/worker_generate_stream": _TEXT | {"max_new_tokens": 32},
    "/worker_get_conv_template": {},
    "/worker_get_embeddings": _INPUT,
    "/model_details": {},
    "/count_token": _TEXT,
    "/api/v1/token_check": {"prompts": [_TEXT | _SHORT]},
}
