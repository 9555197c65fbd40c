import pytest

from sayso.api.fields.chat import ConversationFields
from sayso.prompts.chat import ChatPrompts
from sayso.prompts.raw import RawPrompts
from sayso.prompts.template import ChatTemplate
from sayso.text.vocabulary import Conventions, Vocabulary
from tests.models.conversations import CHATS, SPECIAL_TOKENS, fingerprint
from tests.models.families import references
from tests.support.data import shared
from tests.text.templates import Bytes

TEMPLATES = references()["templates"]
WITHOUT_TOOLS = ("deepseek", "google", "llama", "microsoft")  # sayso describes the tools for them
FITTED = {("mistralai-Mistral-Nemo-Instruct-2407", "tool result")}  # it drops the system message


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_request_gets_the_prompt_that_transformers_gives_and_one_where_it_refuses(name):
    source = shared(f"data/templates/{name}.jinja").read_text()
    vocabulary = Vocabulary(Bytes(), Conventions(named={"bos": 256, "eos": 257}))
    prompts = ChatPrompts(vocabulary, RawPrompts(vocabulary, 8192), {"default": source})

    for key, chat in CHATS.items():
        conversation = ConversationFields.read(chat).conversation()
        text, expected = prompts.text(conversation), TEMPLATES[name][key]
        if (name, key) in FITTED:
            assert "Be brief." in text and "roles_fitted" in str(
                prompts.build(conversation).warnings
            )
        elif expected and "tools" in chat and name.startswith(WITHOUT_TOOLS):
            assert "Get the weather" in text
            variables = {"tools": chat["tools"], "add_generation_prompt": True}
            as_is = ChatTemplate(source, SPECIAL_TOKENS).render(chat["messages"], variables)
            assert fingerprint(as_is) == expected
        elif expected:
            assert fingerprint(text) == expected, key
