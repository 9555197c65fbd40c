"""A request to /v1/responses."""

from dataclasses import replace
from functools import cached_property
from typing import Literal

from pydantic import Field

import sayso.limits as limits
from sayso.api.fields import Fields, Flat
from sayso.api.fields.chat import Effort, TemplateFields, Verbosity
from sayso.api.fields.constraints import NamedSchema, only_one
from sayso.api.fields.options import Alternatives, Options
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


class TextSettings(Fields):
    format: TextFormat | None = None
    verbosity: Verbosity = None

    def constraint(self) -> Grammar | None:
        if self.format is None or self.format.type == "text":
            return None
        return json_schema(self.format.definition, "text.format")


class Reasoning(Fields):
    aliases = {"generate_summary": "summary"}

    effort: Effort = None
    summary: Literal["none", "auto", "concise", "detailed"] | None = Field(
        default=None, description="For a chat template that has such a setting."
    )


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

    model: str | None = None
    input: Items
    instructions: str | None = None
    previous_response_id: str | None = None
    tools: Tools = []
    tool_choice: ToolChoice = "auto"
    parallel_tool_calls: bool = True
    text: TextSettings = TextSettings()
    reasoning: Reasoning | None = None
    include: list[Includable] = []
    top_logprobs: Alternatives = 0
    metadata: dict[str, str] = {}
    store: bool = True
    stream: bool = False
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
