"""Ranking continuations by how likely the model finds them."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated

from pydantic import Field

import sayso.limits as limits
from sayso.api.fields import Fields
from sayso.api.fields.options import ModelName, Salt
from sayso.api.sizes import build_prompts, check_total
from sayso.dialects.ai00.options import DEFAULT_STATE, Joined, State
from sayso.dialects.route import Call, Json
from sayso.engine.request import Prompt, Request
from sayso.engine.run import Output, Run
from sayso.errors import ContextOverflow


class ChoosesBody(Fields):
    model: ModelName = None
    state: State = DEFAULT_STATE
    input: Joined = ""
    """The text that each choice follows. A list is joined into one."""
    choices: Annotated[list[str], Field(min_length=1, max_length=limits.CHOICES // 2)]
    """The continuations to rank."""
    calibrate: bool = False
    """Take off each choice's score without the input."""
    cache_salt: Salt = ""


async def choose(call: Call, body: ChoosesBody) -> Json:
    """Score each choice after the input. The best comes first."""
    model = await call.hold(body.model)
    lengths: list[int] = []

    def start() -> Run:
        raw = model.raw
        contexts = [raw.encode(body.input, wrap=True, param="input") or raw.document_start()]
        contexts += [raw.document_start()] * body.calibrate
        if len(contexts[0]) > (limit := model.traits.context_size):
            raise ContextOverflow(len(contexts[0]), limit, "input", has_reply=False)
        check_total(len(contexts[0]) * len(body.choices), "choices")

        def after(context: list[int], choice: str) -> Prompt:
            return Prompt(tokens=(*context, *raw.encode(choice, wrap=False, param="choices")))

        prompts: list[Prompt] = []
        for context in contexts:
            prompts += build_prompts(model, body.choices, partial(after, context), "choices", False)
        lengths.extend(each.length - len(contexts[0]) for each in prompts[: len(body.choices)])
        request = Request(
            prompts=tuple(prompts),
            max_tokens=0,
            prompt_logprobs=0,
            salt=body.cache_salt,
            warnings=body.unknown_fields(),
            prompt_param="input",
        )
        return model.start(request)

    reply = await (await call.start(start)).reply()
    count = len(lengths)
    scores = [_score(reply.choices[index::count], length) for index, length in enumerate(lengths)]
    order = sorted(range(count), key=lambda index: (scores[index] is None, scores[index]))
    data = [
        {
            "object": "choice",
            "index": index,
            "rank": rank,
            "choice": body.choices[index],
            "perplexity": scores[index],
        }
        for rank, index in enumerate(order)
    ]
    return {"object": "list", "model": model.name, "data": data, "sayso": reply.report.as_json()}


def _score(outputs: Sequence[Output], length: int) -> float | None:
    """ai00 calls the mean surprise a perplexity, and divides the baseline's by one token more."""
    if length == 0:
        return None
    surprise, *baseline = (
        -sum(score.logprob for score in (output.prompt_scores or ())[-length:])
        for output in outputs
    )
    return surprise / length - sum(baseline) / (length + 1)
