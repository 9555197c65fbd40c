"""Reading a request's fields, so that each one is applied, refused or reported."""

import difflib
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import BaseModel, ConfigDict, GetCoreSchemaHandler, ValidationError, model_validator
from pydantic_core import CoreSchema

from sayso.api.fields.docstrings import docstring_of
from sayso.api.fields.refusals import Location, explain
from sayso.engine.request import Notice
from sayso.errors import RequestError

_MOST_WARNINGS = 32
_OUTRANKED = "\0outranked by "
_NOT_A_GROUP = "\0"  # follows a client's field that has the name of one of our groups
_FLAT = object()

Neutral = Mapping[str, tuple[Any, ...]]
_Group = TypeVar("_Group")
# A group of fields that has an attribute to itself, but on the wire lies among its owner's fields.
Flat = Annotated[_Group, _FLAT]


class Fields(BaseModel):
    """A body, an object in one, or a group. A subclass changes some defaults or meanings.

    The docstring under a field describes it to users, on the API page and in the docs.
    """

    model_config = ConfigDict(extra="allow", allow_inf_nan=False, defer_build=True)

    # A class adds to these three tables of its base and of its groups.
    # Fields that we know and do not implement, with the values at which they ask for nothing.
    unsupported: ClassVar[Neutral] = {}
    # Fields that have no bearing on the reply.
    inert: ClassVar[frozenset[str]] = frozenset()
    # Other names for fields.
    aliases: ClassVar[Mapping[str, str]] = {}
    # Whether names that disagree give a warning, and the first in that table wins, or an error.
    ranks_aliases: ClassVar[bool] = False

    groups: ClassVar[Mapping[str, type["Fields"]]] = {}
    # Each field's name on the wire, with the group that has it, or None if it is our own.
    places: ClassVar[Mapping[str, str | None]] = {}
    _declared: ClassVar[Mapping[str, Any]] = {}

    @classmethod
    def __pydantic_init_subclass__(cls, **arguments: Any) -> None:
        groups: dict[str, Any] = {}
        places: dict[str, str | None] = {}
        for name, field in cls.model_fields.items():
            if _FLAT in field.metadata:
                groups[name] = field.annotation
                places |= dict.fromkeys(groups[name].places, name)
            else:
                places[field.alias or name] = None
        cls.groups, cls.places = groups, places
        cls._declared = dict(vars(cls))
        # A group that a subclass has replaced must not leave its tables behind.
        sources = [base._declared for base in cls.__mro__ if issubclass(base, Fields)]
        sources += map(vars, groups.values())
        cls.inert = frozenset().union(*(source.get("inert", ()) for source in sources))
        cls.unsupported = _merged(source.get("unsupported", {}) for source in sources)
        cls.aliases = _merged(source.get("aliases", {}) for source in sources)
        cls.ranks_aliases = any(source.get("ranks_aliases") for source in sources)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        schema = handler(source)
        _fail_fast(handler.resolve_ref_schema(schema))
        return schema

    @classmethod
    def unwrapped(cls, values: Any) -> Any:
        """For a body that keeps some of its fields in an object: all of them, side by side."""
        return values

    @classmethod
    def read(cls, values: Any) -> Self:
        values = cls.unwrapped(values)
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise explain(error, values, cls.aliases, cls._without_groups) from None

    @classmethod
    def description_of(cls, name: str) -> str | None:
        """Of a field on the wire. It is written once, and holds where a subclass redefines it."""
        if group := cls.places.get(name):
            return cls.groups[group].description_of(name)
        found = (
            docstring_of(base, own) or field.description
            for base in cls.__mro__
            if issubclass(base, Fields)
            for own, field in base.model_fields.items()
            if (field.alias or own) == name
        )
        return next(filter(None, found), None)

    @classmethod
    def _without_groups(cls, location: Location) -> Location:
        group = cls.groups.get(str(location[0])) if location else None
        return group._without_groups(location[1:]) if group else location

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        given = {k: v for k, v in values.items() if v is not None and k not in cls.inert}
        for name in given.keys() & cls.unsupported.keys():
            if given.pop(name) not in cls.unsupported[name]:
                raise RequestError(f"{name} is not supported.", name, code="unsupported_parameter")
        if not given.keys().isdisjoint(cls.aliases):
            given = cls._under_own_names(given)
        return cls._in_groups(given) if cls.groups else given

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

    @classmethod
    def _in_groups(cls, given: dict[str, Any]) -> dict[str, Any]:
        nested: dict[str, Any] = {group: {} for group in cls.groups}
        for name, value in given.items():
            if group := cls.places.get(name):
                nested[group][name] = value
            else:
                nested[name + _NOT_A_GROUP if name in cls.groups else name] = value
        return nested

    def has(self, name: str) -> bool:
        """Whether the client sent this field."""
        group = self.places[name]
        return getattr(self, group).has(name) if group else name in self.model_fields_set

    def change(self, name: str, change: Callable[[Any], Any]) -> None:
        """Replace a field's value, in whichever group it is."""
        if group := self.places[name]:
            getattr(self, group).change(name, change)
        else:
            setattr(self, name, change(getattr(self, name)))

    def unknown_names(self) -> list[str]:
        return [name.removesuffix(_NOT_A_GROUP) for name in self.model_extra or ()]

    def unknown_fields(self) -> tuple[Notice, ...]:
        notices = islice(self._unknown(""), _MOST_WARNINGS)
        return tuple(dict.fromkeys(notices))

    def _unknown(self, path: str) -> Iterator[Notice]:
        for name in self.unknown_names():
            if _OUTRANKED in name:
                loser, _, winner = name[:128].partition(_OUTRANKED)
                yield Notice("fields_differ", f"{loser} and {winner} differ; {winner} was used.")
                continue
            known = [*self.places, *self.aliases, *self.unsupported]
            nearest = difflib.get_close_matches(name[:64].lower(), known, n=1)
            advice = f" Did you mean {nearest[0]}?" if nearest else ""
            yield Notice(
                "unknown_field", f"{path}{name[:64]} is not known, and was ignored.{advice}"
            )
        for name, value in self.__dict__.items():
            items = value if isinstance(value, list) else [value]
            if items and isinstance(items[0], Fields):
                for item in items:
                    yield from item._unknown(path if name in self.groups else f"{path}{name}.")


def _merged(tables: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for table in tables:
        merged |= {name: value for name, value in table.items() if name not in merged}
    return merged


def _fail_fast(schema: Any) -> None:
    """Stop every list and map at its first bad item. An error for each would take gigabytes."""
    if isinstance(schema, list | tuple):
        for item in schema:
            _fail_fast(item)
    elif isinstance(schema, dict):
        kind = schema.get("type")
        if kind in ("list", "tuple", "set", "frozenset", "dict"):
            schema["fail_fast"] = True
        data = ("default", "metadata") if isinstance(kind, str) else ()
        _fail_fast([part for key, part in schema.items() if key not in data])
