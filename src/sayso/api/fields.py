"""Reading a request's fields, so that each one is applied, refused or reported."""

import difflib
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from sayso.engine.request import Notice
from sayso.errors import RequestError

_MOST_WARNINGS = 32


class Fields(BaseModel):
    model_config = ConfigDict(extra="allow", allow_inf_nan=False, defer_build=True)

    # Fields that we know and do not implement, with the values at which they ask for nothing.
    unsupported: ClassVar[Mapping[str, tuple[Any, ...]]] = {}
    # Fields that have no bearing on the reply.
    inert: ClassVar[frozenset[str]] = frozenset()
    # Other names for fields.
    aliases: ClassVar[Mapping[str, str]] = {}

    @classmethod
    def read(cls, values: Any) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise _explain(error, values) from None

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        given = {k: v for k, v in values.items() if v is not None and k not in cls.inert}
        for name in given.keys() & cls.unsupported.keys():
            if given.pop(name) not in cls.unsupported[name]:
                raise RequestError(f"{name} is not supported.", name, code="unsupported_parameter")
        for alias in (name for name in cls.aliases if name in given):
            name, value = cls.aliases[alias], given.pop(alias)
            if given.setdefault(name, value) != value:
                raise RequestError(f"{alias} and {name} are one setting, but they differ.", alias)
        return given

    def unknown_fields(self) -> tuple[Notice, ...]:
        notices = islice(self._unknown(""), _MOST_WARNINGS)
        return tuple(dict.fromkeys(notices))

    def _unknown(self, path: str) -> Iterator[Notice]:
        for name in self.model_extra or ():
            known = [*type(self).model_fields, *self.aliases, *self.unsupported]
            nearest = difflib.get_close_matches(name[:64].lower(), known, n=1)
            advice = f" Did you mean {nearest[0]}?" if nearest else ""
            yield Notice(
                "unknown_field", f"{path}{name[:64]} is not known, and was ignored.{advice}"
            )
        for name in self.model_fields_set.intersection(type(self).model_fields):
            value = getattr(self, name)
            items = value if isinstance(value, list) else [value]
            if items and isinstance(items[0], Fields):
                for item in items:
                    yield from item._unknown(f"{path}{name}.")


def _explain(error: ValidationError, values: Any) -> RequestError:
    """Of the alternatives in a union, the one that got furthest is taken to be the one meant."""
    problems = [
        (_path(problem["loc"], values, problem["type"] == "missing"), problem)
        for problem in error.errors(include_url=False, include_input=False)[:64]
    ]
    field = problems[0][0][:1]
    path, problem = max(
        (item for item in problems if item[0][:1] == field),
        key=lambda item: (len(item[0]), not item[1]["type"].endswith("_type")),
    )
    if not path:
        return RequestError("The request must be a JSON object.")
    name = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)[1:200]
    if problem["type"] == "missing":
        return RequestError(f"{name} is required.", name)
    return RequestError(f"{name}: {problem['msg'].removeprefix('Value error, ')}.", name)


def _path(location: tuple[int | str, ...], value: Any, is_missing: bool) -> list[int | str]:
    """The steps of a location that are in the request, without pydantic's names for types."""
    path = []
    for step in location:
        in_list = isinstance(value, list) and isinstance(step, int) and step < len(value)
        if in_list or (isinstance(value, dict) and step in value):
            path.append(step)
            value = value[step]
    absent = is_missing and path[-1:] != [location[-1]]
    return [*path, location[-1]] if absent else path or list(location[:1])
