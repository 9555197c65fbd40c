"""POST /api/chat"""

from typing import Annotated

from pydantic import Field

import sayso.limits as limits
from sayso.api.fields import Flat, messages
from sayso.api.fields.tools import ToolFields
from sayso.api.generation import Generation
from sayso.dialects.ollama.options import Images, TextRequest, after_images
from sayso.dialects.ollama.replies import Replies
from sayso.dialects.route import Call, Json, Stream, begin
from sayso.loading.loaded import LoadedModel


class _FunctionCall(messages.FunctionCall):
    inert = frozenset({"index"})


class _PastCall(messages.PastCall):
    function: _FunctionCall


class Message(messages.Message):
    aliases = {"thinking": "reasoning_content", "tool_name": "name"}

    content: messages.Content = ""
    tool_calls: list[_PastCall] = []  # type: ignore[assignment]
    images: Images = []

    def plain(self, number: int) -> Json:
        plain = super().plain(number)
        return plain | {"content": after_images(self.images, plain["content"])}


class ChatBody(TextRequest):
    messages: Annotated[list[Message], Field(max_length=limits.MESSAGES)] = []
    """The conversation. A final assistant message is continued. With none, the model is only
    loaded."""
    system: str = ""
    """For a chat that has no system message."""
    calling: Flat[ToolFields]

    def generation(self, model: LoadedModel) -> Generation:
        plain = [message.plain(number) for number, message in enumerate(self.messages)]
        if self.system and plain[0]["role"] != "system":
            plain.insert(0, {"role": "system", "content": self.system})
        return self.generation_of(model, self.calling.added_to(self.conversation(plain)))


async def answer(call: Call, body: ChatBody) -> Json | Stream:
    """Answer a conversation."""
    replies = Replies(call, body, _shape)
    if not body.messages:
        return await replies.only_load()
    model = await replies.hold()
    return await replies.deliver(model, await begin(call, body, model))


def _shape(text: str, reasoning: str, calls: list[Json]) -> Json:
    optional = {"thinking": reasoning, "tool_calls": calls}
    given = {name: part for name, part in optional.items() if part}
    return {"message": {"role": "assistant", "content": text, **given}}
