import pytest

from sayso import RequestError
from sayso.api.fields.chat import ConversationFields
from sayso.prompts.chat import ChatPrompts
from sayso.prompts.raw import RawPrompts
from sayso.prompts.template import ChatTemplate
from sayso.prompts.tools import native_format
from sayso.text.lexicon import PlainLexicon
from sayso.text.vocabulary import Conventions, Vocabulary
from tests.models.conversations import CHATS, SPECIAL_TOKENS, fingerprint
from tests.models.families import references
from tests.support.data import shared

TEMPLATES = references()["templates"]


class Bytes(PlainLexicon):
    def __init__(self):
        self.pieces = [*(bytes([byte]) for byte in range(256)), b"<s>", b"</s>"]
        self.added, self.controls = {"<s>": 256, "</s>": 257}, frozenset({256, 257})

    def encode_plain(self, text):
        return list(text.encode())


def source_of(name):
    return shared(f"data/templates/{name}.jinja").read_text()


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_request_gets_the_prompt_or_the_refusal_that_transformers_gives(name):
    source = source_of(name)
    vocabulary = Vocabulary(Bytes(), Conventions(named={"bos": 256, "eos": 257}))
    prompts = ChatPrompts(vocabulary, RawPrompts(vocabulary, 8192), {"default": source})

    def rendered(chat):
        try:
            if "tools" in chat and native_format(source) is None:
                # A request would show this model its tools as plain messages instead.
                variables = {"tools": chat["tools"], "add_generation_prompt": True}
                text = ChatTemplate(source, SPECIAL_TOKENS).render(chat["messages"], variables)
            else:
                text = prompts.text(ConversationFields.read(chat).conversation())
        except RequestError:
            return None
        return fingerprint(text)

    assert {key: rendered(chat) for key, chat in CHATS.items()} == TEMPLATES[name]


def test_the_templates_with_tools_of_their_own_are_recognized():
    generic = {name.split("-")[0] for name in TEMPLATES if not native_format(source_of(name))}

    assert generic == {"deepseek", "google", "llama", "microsoft"}
