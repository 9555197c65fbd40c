"""The sizes past which a request is refused. docs/limits.md lists them for users."""

BODY_BYTES = 32 << 20
JSON_DEPTH = 200  # the parser's own
REQUESTS = 1024  # running or waiting
CHOICES = 2048  # prompts x n
SAMPLES = 128  # n, or best_of
ALTERNATIVES = 20  # logprobs beside each token
STOPS = 256
STOP_LENGTH = 1024
BANNED_STRINGS = 1024
BREAKERS = 128  # for DRY
BREAKER_LENGTH = 64
TRIMMED_LENGTH = 4 << 20  # characters in a prompt that is to be cut down to the context
GRAMMAR_LENGTH = 512 << 10  # a schema, regex or grammar; or all the tools together
CUSTOM_GRAMMAR_LENGTH = 32 << 10  # of all custom tools; escaping it for JSON multiplies its size
MESSAGES = 16384
TOOLS = 512
STORED_RESPONSE_BYTES = 64 << 20
UNREAD_EVENTS = 8192  # of a stream, beyond what its socket holds
DRAIN_SECONDS = 60
