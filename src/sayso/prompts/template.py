"""Chat templates, rendered as transformers renders them."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, TemplateSyntaxError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import SandboxedEnvironment

from sayso.errors import ModelError, RequestError
from sayso.text.lexicon import SHIELD


class _GenerationBlock(Extension):
    """`{% generation %}` marks the assistant's text for training, and renders as its body."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **layout: Any) -> str:
    """Jinja's own filter escapes HTML and sorts keys."""
    value = list(value) if isinstance(value, Iterator) else value
    text = json.dumps(value, ensure_ascii=ensure_ascii, **layout)
    return text.replace(json.dumps(SHIELD)[1:-1], SHIELD) if ensure_ascii else text


# Some templates append to lists. They are only ever given copies.
_ENVIRONMENT = SandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationBlock]
)
_ENVIRONMENT.filters["tojson"] = _to_json
_FUNCTIONS: dict[str, Callable[[str], str]] = {
    "raise_exception": _raise_exception,
    "strftime_now": lambda layout: datetime.now().strftime(layout),
}


class ChatTemplate:
    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None:
        self.source = source
        try:
            tree = _ENVIRONMENT.parse(source)
            self.names = frozenset(name.name for name in tree.find_all(nodes.Name))
            self._template: Template = _ENVIRONMENT.from_string(
                tree, {**_FUNCTIONS, **special_tokens}
            )
        except TemplateSyntaxError as error:
            raise ModelError(
                f"The chat template has an error in line {error.lineno}: {error.message}"
            ) from error

    def render(self, messages: Sequence[Mapping[str, Any]], variables: Mapping[str, Any]) -> str:
        given = {"tools": None, **variables, "messages": messages}
        if {"functions", "datetime"} <= self.names:  # FireFunction's template asks for these
            functions = [tool["function"] for tool in given["tools"] or ()]
            today = datetime.now().strftime("%b %d %Y")
            given = {"functions": _to_json(functions, indent=2), "datetime": today} | given
        try:
            return self._template.render(given)
        except (TemplateError, TypeError, ValueError, LookupError, ArithmeticError) as error:
            raise RequestError(
                f"The model's chat template refuses these messages: {error}", "messages"
            ) from error
