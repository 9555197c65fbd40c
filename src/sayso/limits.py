"""The sizes past which a request is refused. docs/limits.md lists them for users."""

BODY_BYTES = 32 << 20
CHOICES = 2048  # prompts x n
SAMPLES = 128  # n, or best_of
ALTERNATIVES = 20  # logprobs beside each token
STOPS = 256
STOP_LENGTH = 1024
GRAMMAR_LENGTH = 512 << 10  # a schema, regex or grammar; or all the tools together
MESSAGES = 16384
TOOLS = 512
STORED_RESPONSE_BYTES = 64 << 20
