"""A request to /v1/responses."""

from dataclasses import replace
from functools import cached_property
from typing import Literal

import sayso.limits as limits
from sayso.api.fields import Fields, Flat
from sayso.api.fields.chat import Effort, TemplateFields, Verbosity
from sayso.api.fields.constraints import NamedSchema, only_one
from sayso.api.fields.options import Alternatives, ModelName, Options
from sayso.api.fields.requests import BOOKKEEPING
from sayso.api.generation import Generation
from sayso.dialects.openai.responses.items import HostedItem, Items, ToolsItem
from sayso.dialects.openai.responses.tools import NOT_HOSTED, HostedTool, Toolbox, ToolChoice, Tools
from sayso.dialects.pacing import Pacing
from sayso.dialects.route import Json, left_out
from sayso.errors import RequestError
from sayso.loading.loaded import LoadedModel
from sayso.sampling.grammar import Grammar, json_schema

_LOGPROBS = "message.output_text.logprobs"
Includable = Literal[
    "message.output_text.logprobs",
    # The rest are parts of items that sayso never makes.
    "reasoning.encrypted_content",
    "code_interpreter_call.outputs",
    "computer_call_output.output.image_url",
    "file_search_call.results",
    "message.input_image.image_url",
    "web_search_call.action.sources",
    "web_search_call.results",
]


class TextFormat(NamedSchema):
    type: Literal["text", "json_object", "json_schema"]
    """Free text, any JSON object, or JSON that fits `schema`."""


class TextSettings(Fields):
    format: TextFormat | None = None
    """Hold the reply to JSON, as `response_format` does."""
    verbosity: Verbosity = None

    def constraint(self) -> Grammar | None:
        if self.format is None or self.format.type == "text":
            return None
        return json_schema(self.format.definition, "text.format")


class Reasoning(Fields):
    aliases = {"generate_summary": "summary"}

    effort: Effort = None
    summary: Literal["none", "auto", "concise", "detailed"] | None = None
    """For a chat template that has such a setting."""


class ResponsesBody(Fields):
    unsupported = {
        "n": (1,),
        "prompt_logprobs": (),
        "background": (False,),
        "conversation": (),
        "prompt": (),
        "max_tool_calls": (),
    }
    inert = BOOKKEEPING - {"metadata"} | {"stream_options", "client_metadata"}
    aliases = {"max_output_tokens": "max_tokens"}

    model: ModelName = None
    input: Items
    """A text, or items."""
    instructions: str | None = None
    """The system prompt. A later response does not inherit it."""
    previous_response_id: str | None = None
    """A stored response, whose history comes before `input`."""
    tools: Tools = []
    """The tools that the model is shown."""
    tool_choice: ToolChoice = "auto"
    """Whether the reply may, must or must not call a tool, or which. It is enforced."""
    parallel_tool_calls: bool = True
    """`false` allows at most one call in a reply."""
    text: TextSettings = TextSettings()
    """The format and the verbosity of the reply."""
    reasoning: Reasoning | None = None
    """The effort and the summary of reasoning."""
    include: list[Includable] = []
    """`message.output_text.logprobs` returns logprobs. OpenAI's other values have no effect."""
    top_logprobs: Alternatives = 0
    """Return logprobs, with so many alternatives for each token."""
    metadata: dict[str, str] = {}
    """Kept with the response, and returned with it."""
    store: bool = True
    """Keep the response in memory, to be fetched or followed later."""
    stream: bool = False
    """Send the reply in pieces, which join to exactly the unstreamed text."""
    pacing: Flat[Pacing]
    rendering: Flat[TemplateFields]
    options: Flat[Options]

    @cached_property
    def toolbox(self) -> Toolbox:
        added = [
            (f"input[{number}].tools", item.tools)
            for number, item in enumerate(self.input)
            if isinstance(item, ToolsItem)
        ]
        return Toolbox([("tools", self.tools), *added])

    def generation(self, model: LoadedModel, history: list[Json]) -> Generation:
        """`history` is the input as messages, after those of any earlier response."""
        system = [{"role": "system", "content": self.instructions}] if self.instructions else []
        if not 0 < len(messages := system + history) <= limits.MESSAGES:
            raise RequestError(f"input must amount to 1 to {limits.MESSAGES} messages.", "input")
        reasoning = self.reasoning or Reasoning()
        summary = None if reasoning.summary == "none" else reasoning.summary
        conversation = self.toolbox.added_to(
            self.rendering.conversation(messages, reasoning.effort, summary, self.text.verbosity),
            self.tool_choice,
            self.parallel_tool_calls,
        )
        hosted = [item.type for item in self.input if isinstance(item, HostedItem)]
        warnings = self.toolbox.warnings + left_out("item_left_out", "Items", hosted, NOT_HOSTED)
        generation = self.options.generation(model, conversation, self.unknown_fields() + warnings)
        return replace(
            generation,
            prompt_param="input",
            constraint=only_one(generation.constraint, self.text.constraint()),
            logprobs=self.top_logprobs if self.top_logprobs or _LOGPROBS in self.include else None,
        )

    def echo(self) -> Json:
        """The settings that a response repeats."""
        own = {"instructions", "previous_response_id", "tool_choice", "parallel_tool_calls"}
        own |= {"metadata", "store", "text", "reasoning"}
        offered = (tool for tool in self.tools if not isinstance(tool, HostedTool))
        return self.model_dump(include=own, by_alias=True) | {
            "tools": [tool.model_dump() for tool in offered],
            "truncation": self.options.fitting.truncation,
            "temperature": self.options.sampling.temperature,
            "top_p": self.options.sampling.top_p,
            "max_output_tokens": self.options.ending.max_tokens,
        }


class InputTokensBody(ResponsesBody):
    input: Items = []
