"""What the servers are asked to do: one function per workload builds one round from fresh text."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace

from bench import candidates
from bench.calls import Call, Unit
from bench.prose import Prose

SAMPLING = {"temperature": 0.9, "top_p": 0.95, "top_k": 40, "min_p": 0}

# Every field is bounded, so that even a model of random weights finishes its object.
REVIEW_FIELDS = {
    "topic": {"type": "string", "enum": ["syntax", "types", "functions", "classes", "other"]},
    "level": {"type": "string", "enum": ["beginner", "intermediate", "expert"]},
    "tone": {"type": "string", "enum": ["formal", "neutral", "casual"]},
    "clarity": {"type": "integer", "minimum": 0, "maximum": 100},
    "title": {"type": "string", "maxLength": 40},
}
REVIEW_SCHEMA = {
    "type": "object",
    "properties": REVIEW_FIELDS,
    "required": list(REVIEW_FIELDS),
    "additionalProperties": False,
}

# Each question, and what it is about in one round after another.
QUESTIONS = {
    "Write a Python function that {}.": "checks whether a number is prime|merges two sorted lists|"
    "counts the words in a file|reverses a linked list|finds the median of a list|"
    "flattens a nested list|converts Roman numerals|removes duplicates from a list",
    "Explain {}.": "why the sky is blue|how vaccines work|what causes the seasons|"
    "what inflation is|how a fridge stays cold|why ships float|how bees make honey|"
    "what causes the tides",
    "Give me a recipe for {}.": "pancakes|tomato soup|banana bread|fried rice|a Greek salad|"
    "scrambled eggs|apple crumble|lentil curry",
    "{} Work it out step by step.": "What is 17 times 23?|What is 15% of 240?|"
    "A train covers 180 km in 2.5 hours. How fast is it?|What is 3/4 plus 5/6?|"
    "Solve 3x + 7 = 31.|Five pens cost $8. What do 12 cost?|What is the mean of 4, 9, 11 and 20?|"
    "A room is 4.5 m by 6 m. What is its area?",
}


@dataclass(frozen=True, slots=True)
class Round:
    calls: tuple[Call, ...]
    users: int = 1
    untimed: tuple[Call, ...] = ()


@dataclass(frozen=True, slots=True)
class Workload:
    name: str
    build: Callable[[Prose], Round]
    unit: Unit
    context: int
    candidates: tuple[str, ...]
    rounds: int = 3
    # Small and random models repeat themselves, which would flatter drafts.
    drafts: bool = False

    @property
    def needs_echo(self) -> bool:
        """llama-server cannot score a prompt, so such a workload has another peer."""
        return self.unit is Unit.CHOICES

    @property
    def uses_draft_model(self) -> bool:
        return any(map(candidates.needs_draft, self.candidates))


def _sampling(prompt: str) -> dict[str, object]:
    return {**SAMPLING, "seed": zlib.crc32(prompt.encode()) >> 1}


def completion(prose: Prose, prompt: str, tokens: int, n: int = 1, **fields: object) -> Call:
    body = {"prompt": prompt, "max_tokens": tokens, "n": n, "ignore_eos": True}
    return Call(
        body=body | _sampling(prompt) | fields,
        prompt_tokens=prose.count_tokens(prompt),
        output_tokens=tokens * n,
    )


def warm_up(prose: Prose) -> Call:
    """Touches the weights and wakes the threads before anything is timed."""
    return Call(body={"prompt": prose.passage(64), "max_tokens": 8})


def decode(prose: Prose) -> Round:
    return Round((completion(prose, prose.passage(30), 256),))


def stream(prose: Prose) -> Round:
    options = {"include_usage": True}
    return Round((completion(prose, prose.passage(30), 256, stream=True, stream_options=options),))


def deep(prose: Prose) -> Round:
    prompt = prose.passage(4000)
    call = completion(prose, prompt, 64)
    # A server needs the last prompt token's logits again, and may recompute a few more.
    cached = replace(call, cached_tokens=call.prompt_tokens - 16)
    return Round((cached,), untimed=(completion(prose, prompt, 1),))


def prefill(prose: Prose) -> Round:
    return Round((completion(prose, prose.passage(2000), 1),))


def crowd(prose: Prose) -> Round:
    return Round(tuple(completion(prose, prose.passage(200), 96) for _ in range(16)), users=16)


def shared(prose: Prose) -> Round:
    preamble = prose.passage(1000)
    prompts = [f"{preamble}\n\n{prose.passage(12)}" for _ in range(16)]
    return Round(tuple(completion(prose, prompt, 32) for prompt in prompts), users=16)


def fanout(prose: Prose) -> Round:
    return Round((completion(prose, prose.passage(500), 64, n=8),))


def logprobs(prose: Prose) -> Round:
    call = completion(prose, prose.passage(30), 128, top_k=0, logprobs=5)
    # llama-server lists no entry for a token that ends inside a character.
    return Round((replace(call, logprobs=96),))


def schema(prose: Prose) -> Round:
    return Round(tuple(_review(prose.passage(40)) for _ in range(8)))


def _review(passage: str) -> Call:
    question = f"{passage}\n\nDescribe this text as JSON: {', '.join(REVIEW_FIELDS)}."
    json_schema = {"name": "review", "schema": REVIEW_SCHEMA, "strict": True}
    body = {
        "messages": [{"role": "user", "content": question}],
        "response_format": {"type": "json_schema", "json_schema": json_schema},
        "max_tokens": 512,
    }
    return Call(
        path="/v1/chat/completions",
        body=body | _sampling(question),
        json_fields=tuple(REVIEW_FIELDS),
    )


def edit(prose: Prose) -> Round:
    passage = prose.passage(200)
    opening = " ".join(passage.split()[:16])
    return Round((completion(prose, f"{passage}\n\n{opening}", 160, temperature=0),))


def agent(prose: Prose) -> Round:
    """The replies in the history are fixed text, so that both servers get the same requests."""
    history = [("system", prose.passage(1200))]
    calls = []
    for turn in range(1, 7):
        if turn == 3:
            calls.append(replace(_chat(prose, [("user", prose.passage(20))], 8), is_counted=False))
        if turn == 5:
            history[5] = ("user", "Continue.")  # the user's third message
        history.append(("user", prose.passage(150)))
        calls.append(_chat(prose, history, 24))
        history.append(("assistant", prose.passage(24)))
    return Round(tuple(calls))


def _chat(prose: Prose, history: list[tuple[str, str]], tokens: int) -> Call:
    messages = [{"role": role, "content": content} for role, content in history]
    body = {"messages": messages, "max_tokens": tokens, "ignore_eos": True}
    return Call(
        path="/v1/chat/completions",
        body=body | _sampling(history[-1][1]),
        prompt_tokens=sum(prose.count_tokens(content) for _, content in history),
        output_tokens=tokens,
    )


def answers(prose: Prose) -> Round:
    """For a trained model, whose replies are as hard to foretell as users' are."""
    calls = []
    for form, subjects in QUESTIONS.items():
        question = form.format(prose.pick(subjects.split("|")))
        body = {"messages": [{"role": "user", "content": question}], "max_tokens": 96}
        sampling = _sampling(question) | {"temperature": 0.7}
        calls.append(Call(path="/v1/chat/completions", body=body | sampling, output_tokens=1))
    return Round(tuple(calls))


def score(prose: Prose) -> Round:
    context = prose.passage(1000)
    return Round(tuple(_scored(prose, f"{context} {prose.passage(8)}") for _ in range(4)))


def _scored(prose: Prose, prompt: str) -> Call:
    # One string per request and one token out: llama-cpp-python takes no batches or token ids,
    # and reads `max_tokens` 0 as no limit.
    body = {"prompt": prompt, "echo": True, "logprobs": 1, "max_tokens": 1, "temperature": 0}
    tokens = prose.count_tokens(prompt)
    return Call(body=body, prompt_tokens=tokens, logprobs=tokens)


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("decode", decode, Unit.OUTPUT_TOKENS, 1024, candidates.ONE_USER),
        Workload("stream", stream, Unit.OUTPUT_TOKENS, 1024, candidates.ONE_USER),
        Workload("deep", deep, Unit.OUTPUT_TOKENS, 4608, candidates.DEEP),
        Workload("prefill", prefill, Unit.PROMPT_TOKENS, 2560, candidates.PREFILL),
        Workload("crowd", crowd, Unit.OUTPUT_TOKENS, 1024, candidates.CROWD),
        Workload("shared", shared, Unit.OUTPUT_TOKENS, 1280, candidates.SHARED),
        Workload("fanout", fanout, Unit.OUTPUT_TOKENS, 1024, candidates.FANOUT),
        Workload("logprobs", logprobs, Unit.OUTPUT_TOKENS, 1024, candidates.ONE_USER),
        Workload("schema", schema, Unit.OBJECTS, 1024, candidates.ONE_USER),
        Workload("edit", edit, Unit.OUTPUT_TOKENS, 1024, candidates.EDIT, drafts=True),
        Workload("agent", agent, Unit.TURNS, 2816, candidates.AGENT),
        Workload("answers", answers, Unit.OUTPUT_TOKENS, 1024, candidates.ANSWERS, drafts=True),
        # One round takes this peer minutes.
        Workload("score", score, Unit.CHOICES, 1280, candidates.SCORE, rounds=1),
    )
}
