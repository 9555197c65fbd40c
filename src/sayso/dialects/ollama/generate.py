"""POST /api/generate"""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, TypeAdapter, ValidationError

import sayso.limits as limits
from sayso.api.fields.limits import TokenIds
from sayso.api.generation import Generation, Infill
from sayso.dialects.ollama.options import Images, TextRequest, after_images
from sayso.dialects.ollama.replies import Replies
from sayso.dialects.route import Call, Json, Stream, begin
from sayso.engine.rules import check_tokens
from sayso.engine.run import Output
from sayso.errors import RequestError
from sayso.loading.loaded import LoadedModel

# A `context` is the tokens of the turns so far, written as JSON. The prompt's own tokens would not
# do: a template renders a chat as a whole, and a long one is cut between its turns.
Turns = list[tuple[Literal["system", "user", "assistant"], str]]
_TURNS: TypeAdapter[Turns] = TypeAdapter(
    Annotated[Turns, Field(max_length=limits.MESSAGES, fail_fast=True)]
)


def _only_the_prompt(template: str) -> str:
    if template and not re.fullmatch(r"\{\{-? *\.Prompt *-?\}\}", template.strip()):
        raise ValueError("sayso does not run Go templates: lay the prompt out, and send it as raw")
    return template


class GenerateBody(TextRequest):
    unsupported = dict.fromkeys(("width", "height", "steps"), (0,))

    prompt: str = ""
    """The user's message, or with `raw` the text to continue. With none, the model is only
    loaded."""
    suffix: str = ""
    """The text after a gap that is to be filled."""
    system: str = ""
    """The system prompt."""
    raw: bool = False
    """Use no chat template."""
    template: Annotated[str, AfterValidator(_only_the_prompt)] = ""
    """Only `{{ .Prompt }}` is taken, which is the same as `raw`."""
    context: TokenIds = []
    """From an earlier reply, to follow it. It does not hold that request's images."""
    images: Images = []

    def is_chat(self, model: LoadedModel) -> bool:
        return bool(model.chat.source) and not (self.raw or self.template or self.suffix)

    def generation(self, model: LoadedModel) -> Generation:
        if self.is_chat(model):
            messages = [{"role": role, "content": text} for role, text in self._turns(model)]
            messages[-1]["content"] = after_images(self.images, self.prompt)
            return self.generation_of(model, self.conversation(messages))
        for name in ("system", "context", "think", "images"):
            if getattr(self, name):
                raise RequestError(
                    f"{name} needs the model's chat template, so it does not go with raw, "
                    "template or suffix, or with a model that has none.",
                    name,
                )
        text = Infill(prefix=self.prompt, suffix=self.suffix) if self.suffix else self.prompt
        return self.generation_of(model, (text,))

    def context_after(self, model: LoadedModel, reply: Output) -> Json:
        if not self.is_chat(model):
            return {}
        text = _TURNS.dump_json([*self._turns(model), ("assistant", reply.text)]).decode()
        return {"context": model.vocabulary.encode(text, wrap=False, controls=False)}

    def _turns(self, model: LoadedModel) -> Turns:
        check_tokens(self.context, model.traits.vocabulary_size, "context")
        try:
            turns = _TURNS.validate_json(model.vocabulary.decode(self.context) or "[]")
        except ValidationError:
            message = "context must be one that sayso gave for this model, whole and unchanged."
            raise RequestError(message, "context") from None
        if self.system:
            turns = [("system", self.system), *(turn for turn in turns if turn[0] != "system")]
        return [*turns, ("user", self.prompt)]


async def generate(call: Call, body: GenerateBody) -> Json | Stream:
    """Answer a prompt, continue a raw one, or fill the gap before a suffix."""
    replies = Replies(call, body, _shape)
    if not (body.prompt or body.suffix or body.images):
        return await replies.only_load()
    model = await replies.hold()
    run = await begin(call, body, model)
    return await replies.deliver(model, run, lambda reply: body.context_after(model, reply))


def _shape(text: str, reasoning: str, calls: list[Json]) -> Json:
    return {"response": text} | ({"thinking": reasoning} if reasoning else {})
