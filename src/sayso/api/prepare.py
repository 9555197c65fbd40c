"""From a generation to a run: render, tokenize and fit its prompt, and give it to the engine."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from sayso.api.generation import Generation, Infill, Text
from sayso.api.sizes import build_prompts, check_total
from sayso.engine.request import Prompt, Request
from sayso.engine.run import Run
from sayso.errors import RequestError
from sayso.loading.loaded import LoadedModel
from sayso.prompts.chat import Turn
from sayso.prompts.conversation import Conversation
from sayso.prompts.infill import infill_context, infill_ends, infill_tokens


def start(model: LoadedModel, generation: Generation) -> Run:
    if generation.adapters:
        model = model.with_scales(generation.adapters)
    request, given = _without_prompts(model, generation), generation.prompt
    if isinstance(given, Conversation):
        with _blaming(generation.prompt_param):
            turn = _turn(model, generation, given)
            _check_size(generation, (turn.prompt,))
            return model.start(turn.request(request), turn.new_parser)
    if any(isinstance(text, Infill) and text.ends_with_gap for text in given):
        request = replace(request, stop_tokens=request.stop_tokens | infill_ends(model.vocabulary))
    build, has_reply = partial(_prompt, model, generation), generation.limits.max_tokens != 0
    prompts = build_prompts(model, given, build, generation.prompt_param, has_reply)
    _check_size(generation, prompts)
    return model.start(replace(request, prompts=prompts))


def count_tokens(model: LoadedModel, generation: Generation) -> int:
    """Of a conversation's prompt. Unless it is to be cut, it may be longer than the context."""
    conversation = generation.prompt
    assert isinstance(conversation, Conversation)
    with _blaming(generation.prompt_param):
        if generation.fit:
            return _turn(model, generation, conversation).prompt.length
        return len(model.chat.tokens(conversation, generation.add_special_tokens))


def _check_size(generation: Generation, prompts: tuple[Prompt, ...]) -> None:
    tokens = generation.n * sum(prompt.length for prompt in prompts)
    check_total(tokens, generation.prompt_param, generation.prompt_logprobs)


@contextmanager
def _blaming(param: str) -> Iterator[None]:
    """For a dialect whose messages have another name."""
    try:
        yield
    except RequestError as error:
        if error.param == "messages":
            error.param = param
        raise


def _turn(model: LoadedModel, generation: Generation, conversation: Conversation) -> Turn:
    return model.chat.build(
        conversation,
        generation.constraint,
        wrap=generation.add_special_tokens,
        heal=generation.heal,
        fit=generation.fit,
    )


def _prompt(model: LoadedModel, generation: Generation, text: Text) -> Prompt:
    if isinstance(text, Prompt):
        return text
    if isinstance(text, Infill):
        for part in (text.prefix, text.suffix, "".join(content for _, content in text.files)):
            model.raw.refuse_if_far_too_long(part, generation.prompt_param)
        middle = infill_tokens(model.vocabulary, text.prefix, text.suffix, text.param)
        return Prompt(tokens=(*infill_context(model.vocabulary, text.files), *middle))
    return model.raw.build(
        text, wrap=generation.add_special_tokens, heal=generation.heal, fit=generation.fit
    )


def _without_prompts(model: LoadedModel, generation: Generation) -> Request:
    sampling, limits = generation.sampling, generation.limits
    return Request(
        prompts=(),
        prompt_param=generation.prompt_param,
        n=generation.n,
        seed=sampling.seed,
        stages=sampling.stages,
        bias=sampling.bias,
        banned_phrases=sampling.banned_phrases,
        grammar=generation.constraint,
        context_size=limits.context_size,
        max_tokens=limits.max_tokens,
        min_tokens=limits.min_tokens,
        stops=limits.stops,
        stop_tokens=limits.stop_tokens,
        ignore_end=limits.ignore_end,
        keep_stop=limits.keep_stop,
        shown_controls=model.vocabulary.controls if generation.show_controls else frozenset(),
        logprobs=generation.logprobs,
        prompt_logprobs=generation.prompt_logprobs,
        salt=generation.salt,
        cache_prompt=generation.cache_prompt,
        warnings=generation.warnings,
    )
