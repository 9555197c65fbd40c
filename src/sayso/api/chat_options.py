"""Answering a conversation."""

from dataclasses import replace
from functools import partial

from sayso.api.messages import ConversationFields
from sayso.api.options import Alternatives, Options
from sayso.engine.request import Notice
from sayso.engine.run import Run
from sayso.errors import RequestError
from sayso.loading.loaded import LoadedModel
from sayso.text.reply_parser import ReplyParser


class ChatOptions(Options, ConversationFields):
    logprobs: bool = False
    top_logprobs: Alternatives = 0

    def start(self, model: LoadedModel, warnings: tuple[Notice, ...] = ()) -> Run:
        if self.top_logprobs and not self.logprobs:
            raise RequestError("top_logprobs needs logprobs to be true.", "top_logprobs")
        request = self.request(model, [])
        turn = model.chat.build(
            self.conversation(),
            request.grammar,
            wrap=self.add_special_tokens,
            heal=self.heals(model),
            fit=self.fit(model),
        )
        request = replace(
            request,
            prompts=(turn.prompt,),
            grammar=turn.grammar,
            stops=request.stops + model.vocabulary.conventions.chat_stops,
            logprobs=self.top_logprobs if self.logprobs else None,
            shown_controls=request.shown_controls | turn.shown_controls,
            warnings=request.warnings + warnings,
            prompt_param="messages",
        )
        return model.start(request, partial(ReplyParser, turn.thinking, turn.calls))
