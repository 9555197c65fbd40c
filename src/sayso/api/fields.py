"""Reading a request's fields, so that each one is applied, refused or reported."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from sayso.engine.request import Notice
from sayso.errors import RequestError

_MOST_WARNINGS = 32
_OUTRANKED = "\0outranked by "


class Fields(BaseModel):
    model_config = ConfigDict(extra="allow", allow_inf_nan=False, defer_build=True)

    # A class adds to these three tables of its bases.
    # Fields that we know and do not implement, with the values at which they ask for nothing.
    unsupported: ClassVar[Mapping[str, tuple[Any, ...]]] = {}
    # Fields that have no bearing on the reply.
    inert: ClassVar[frozenset[str]] = frozenset()
    # Other names for fields.
    aliases: ClassVar[Mapping[str, str]] = {}
    # Whether names that disagree give a warning, and the first in that table wins, or an error.
    ranks_aliases: ClassVar[bool] = False

    @classmethod
    def __pydantic_init_subclass__(cls, **arguments: Any) -> None:
        family = [base for base in cls.__mro__ if issubclass(base, Fields)]
        cls.inert = frozenset().union(*(base.inert for base in family))
        cls.unsupported = _merged(base.unsupported for base in family)
        cls.aliases = _merged(base.aliases for base in family)

    @classmethod
    def read(cls, values: Any) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise _explain(error, values, cls.aliases) from None

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        given = {k: v for k, v in values.items() if v is not None and k not in cls.inert}
        for name in given.keys() & cls.unsupported.keys():
            if given.pop(name) not in cls.unsupported[name]:
                raise RequestError(f"{name} is not supported.", name, code="unsupported_parameter")
        return given if given.keys().isdisjoint(cls.aliases) else cls._under_own_names(given)

    @classmethod
    def _under_own_names(cls, given: dict[str, Any]) -> dict[str, Any]:
        named: dict[str, Any] = {}
        winners: dict[str, str] = {}
        for spelling in dict.fromkeys(
            [*(alias for alias in cls.aliases if alias in given), *given]
        ):
            name = cls.aliases.get(spelling, spelling)
            if (winner := winners.setdefault(name, spelling)) == spelling:
                named[name] = given[spelling]
            elif given[spelling] != given[winner]:
                if not cls.ranks_aliases:
                    raise RequestError(
                        f"{winner} and {spelling} are one setting, but they differ.", winner
                    )
                named[f"{spelling}{_OUTRANKED}{winner}"] = None
        return named

    def unknown_fields(self) -> tuple[Notice, ...]:
        notices = islice(self._unknown(""), _MOST_WARNINGS)
        return tuple(dict.fromkeys(notices))

    def warnings_as_json(self) -> dict[str, Any]:
        """For a reply that has no report."""
        warnings = [warning._asdict() for warning in self.unknown_fields()]
        return {"sayso": {"warnings": warnings}} if warnings else {}

    def _unknown(self, path: str) -> Iterator[Notice]:
        for name in self.model_extra or ():
            if _OUTRANKED in name:
                loser, _, winner = name[:128].partition(_OUTRANKED)
                yield Notice("fields_differ", f"{loser} and {winner} differ; {winner} was used.")
                continue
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


def _merged(tables: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for table in tables:
        merged |= {name: value for name, value in table.items() if name not in merged}
    return merged


def _explain(error: ValidationError, values: Any, aliases: Mapping[str, str]) -> RequestError:
    """Of the alternatives in a union, the one that got furthest is taken to be the one meant."""
    sent = values if isinstance(values, dict) else {}
    spelled: dict[Any, str] = {
        name: alias for alias, name in reversed([*aliases.items()]) if sent.get(alias) is not None
    }

    def as_sent(location: tuple[int | str, ...]) -> tuple[int | str, ...]:
        return (*(spelled.get(step, step) for step in location[:1]), *location[1:])

    problems = [
        (_path(as_sent(problem["loc"]), values, problem["type"] == "missing"), problem)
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
