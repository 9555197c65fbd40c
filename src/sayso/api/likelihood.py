"""How likely a model finds some texts, after a prompt."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import BeforeValidator, Field

import sayso.limits as limits
from sayso.api.fields.adapters import AdapterScales, by_id
from sayso.api.fields.base import Fields
from sayso.api.fields.limits import listed
from sayso.api.fields.options import Alternatives, Salt
from sayso.api.pending import Pending
from sayso.api.sizes import build_prompts, check_repeated, check_total
from sayso.cache.prefixes import common_prefix
from sayso.engine.report import Report
from sayso.engine.request import Prompt, Request
from sayso.engine.run import Output, collect
from sayso.errors import RequestError
from sayso.loading.loaded import LoadedModel
from sayso.text.transcript import Token


@dataclass(frozen=True, slots=True)
class Likelihood:
    logprob: float  # the sum of its tokens', in natural logarithms
    is_greedy: bool  # whether each token is the model's first choice
    tokens: Sequence[Token]
    report: Report  # of the whole call


_Text = Annotated[str, Field(min_length=1)]


class LikelihoodFields(Fields):
    prompt: str
    continuations: Annotated[
        list[_Text], Field(min_length=1, max_length=limits.CHOICES), BeforeValidator(listed)
    ]
    logprobs: Alternatives = 0
    add_special_tokens: bool = True
    lora: AdapterScales = []
    cache_salt: Salt = ""
    cache_prompt: bool = True

    def start(self, model: LoadedModel) -> Pending[list[Likelihood]]:
        """A token that spans the prompt's end counts as a part of the continuation."""
        check_repeated(self.prompt, len(self.continuations), "prompt")
        opening = model.vocabulary.conventions.prefix if self.add_special_tokens else ()
        known = model.raw.encode(self.prompt, wrap=False)
        counts: list[int] = []

        def build(text: str) -> Prompt:
            tokens = model.raw.encode(self.prompt + text, wrap=False, param="continuations")
            shared = common_prefix(known, tokens)
            counts.append(len(tokens) - shared)
            before = opening or ([] if shared else model.raw.document_start())
            if not (before or shared):
                message = "The model has no token to begin a text with, so it needs a prompt."
                raise RequestError(message, "prompt")
            return Prompt(tokens=(*before, *tokens))

        prompts = build_prompts(model, self.continuations, build, "continuations", False)
        check_total(sum(prompt.length for prompt in prompts), "continuations", self.logprobs)
        request = Request(
            prompts=prompts,
            max_tokens=0,
            prompt_logprobs=self.logprobs,
            salt=self.cache_salt,
            cache_prompt=self.cache_prompt,
        )
        run = (model.with_scales(by_id(self.lora)) if self.lora else model).start(request)

        def likelihood(choice: Output, report: Report) -> Likelihood:
            ids = prompts[choice.index].tokens
            first = len(ids) - counts[choice.index]
            scores = (choice.prompt_scores or ())[first - 1 :]
            tokens = list(map(Token, ids[first:], model.vocabulary.spell(ids)[first:], scores))
            is_greedy = all(score.rank == 1 for score in scores)
            return Likelihood(sum(score.logprob for score in scores), is_greedy, tokens, report)

        def result() -> list[Likelihood]:
            reply = collect(run)
            return [likelihood(choice, reply.report) for choice in reply.choices]

        return Pending([run.job], result)
