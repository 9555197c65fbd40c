"""`sayso check`: a client that tries any OpenAI-compatible server for known faults."""
