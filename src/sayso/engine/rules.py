"""A request checked against a model, and made ready once for all of its choices."""

import math
from collections.abc import Collection

from sayso.engine.job import Job
from sayso.engine.request import Prompt, Request
from sayso.errors import ContextOverflow, RequestError
from sayso.runtimes.protocol import Traits
from sayso.sampling.constraint import Compiler
from sayso.sampling.cost import Cost
from sayso.sampling.grammar import after_text
from sayso.sampling.sampler import Sampler
from sayso.text.phrases import Phrases
from sayso.text.stops import Stops
from sayso.text.vocabulary import Vocabulary


def check_tokens(tokens: Collection[int], size: int, param: str) -> None:
    for token in (min(tokens), max(tokens)) if tokens else ():
        if not 0 <= token < size:
            raise RequestError(
                f"The token id {token} in {param} is outside the vocabulary (0 to {size - 1}).",
                param,
            )


def _holding_healed_text(request: Request, vocabulary: Vocabulary) -> set[int]:
    return {
        token
        for healed in {prompt.healed for prompt in request.prompts if prompt.healed}
        for token in vocabulary.encode_fragment(healed)
    }


class Rules:
    def __init__(
        self, job: Job, vocabulary: Vocabulary, traits: Traits, compiler: Compiler
    ) -> None:
        self.job = job
        self.request = request = job.request
        self.vocabulary = vocabulary
        self.context_size = job.context_size
        self.vocabulary_size = size = traits.vocabulary_size
        if not traits.generates and not request.pooling:
            raise RequestError("This model only embeds or reranks; it cannot generate.", "model")
        check_tokens(request.bias, size, "logit_bias")
        check_tokens(request.stop_tokens, size, "stop_token_ids")
        for prompt in request.prompts:
            self._check(prompt, size)
        bias = dict(request.bias)
        self.phrases = Phrases(request.banned_phrases) if any(request.banned_phrases) else None
        if self.phrases:
            # Healed text is the prompt's, and a control token's spelling is not in the text.
            spared = vocabulary.controls | _holding_healed_text(request, vocabulary)
            bias |= dict.fromkeys(self.phrases.inside(vocabulary.pieces[:size]) - spared, -math.inf)
        if len(bias) == size and max(bias.values()) == -math.inf:
            raise RequestError("Every token is banned.", "logit_bias", code="no_token_allowed")

        self.sampler = Sampler(request.stages, bias)
        self.stops = Stops(stop.encode() for stop in request.stops)
        self.ends = frozenset() if request.ignore_end else vocabulary.ends
        self.hidden = vocabulary.controls - request.shown_controls
        # A hidden control token leaves no text in which its spelling could be found.
        self.spelled_stops = {
            token: stop
            for stop in request.stops
            if (token := vocabulary.added.get(stop)) in self.hidden
        }
        early_ends = self.ends | request.stop_tokens | self.spelled_stops.keys()
        self.early_ends = [token for token in early_ends if token is not None and token < size]

        grammars = {
            healed: after_text(healed, request.grammar) if healed else request.grammar
            for healed in {prompt.healed for prompt in request.prompts}
        }
        self.constraint_cost = Cost()
        self.constraints = {
            healed: compiler.compile(grammar) for healed, grammar in grammars.items() if grammar
        }

    def _check(self, prompt: Prompt, size: int) -> None:
        param, wanted = self.request.prompt_param, self.request.max_tokens
        if not prompt.tokens:
            raise RequestError(f"The {param} has no tokens.", param)
        if prompt.images and self.request.prompt_logprobs is not None:
            raise RequestError("A prompt with images cannot be scored.", "prompt_logprobs")
        room = self.context_size - prompt.length
        if room < (wanted != 0):
            raise ContextOverflow(prompt.length, self.context_size, param)
        check_tokens(prompt.tokens, size, param)
        if wanted is not None and wanted > room:
            self.job.warn(
                "max_tokens_lowered",
                f"{self.context_size} context - {prompt.length} in the prompt leaves room for "
                f"{room} of the {wanted} tokens asked for.",
            )
