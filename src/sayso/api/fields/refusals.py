"""Turning pydantic's errors into one that names the field as the client sent it."""

from collections.abc import Callable, Mapping
from typing import Any

from pydantic import ValidationError

from sayso.errors import RequestError

Location = tuple[int | str, ...]


def explain(
    error: ValidationError,
    values: Any,
    aliases: Mapping[str, str],
    without_groups: Callable[[Location], Location],
) -> RequestError:
    """Of the alternatives in a union, the one that got furthest is taken to be the one meant."""
    sent = values if isinstance(values, dict) else {}
    spelled: dict[Any, str] = {
        name: alias for alias, name in reversed([*aliases.items()]) if sent.get(alias) is not None
    }

    def as_sent(location: Location) -> Location:
        location = without_groups(location)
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


def _path(location: Location, value: Any, is_missing: bool) -> list[int | str]:
    """The steps of a location that are in the request, without pydantic's names for types."""
    path = []
    for step in location:
        in_list = isinstance(value, list) and isinstance(step, int) and step < len(value)
        if in_list or (isinstance(value, dict) and step in value):
            path.append(step)
            value = value[step]
    absent = is_missing and path[-1:] != [location[-1]]
    return [*path, location[-1]] if absent else path or list(location[:1])
