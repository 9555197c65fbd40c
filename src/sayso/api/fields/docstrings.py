"""The docstrings under fields. pydantic can read them too, but at import, which slows a start."""

import ast
import inspect
import sys
from functools import cache
from itertools import pairwise


def docstring_of(owner: type, attribute: str) -> str | None:
    return _in_module(owner.__module__).get((owner.__name__, attribute))


@cache
def _in_module(name: str) -> dict[tuple[str, str], str]:
    found = {}
    for owner in ast.walk(ast.parse(inspect.getsource(sys.modules[name]))):
        if isinstance(owner, ast.ClassDef):
            for statements in pairwise(owner.body):
                match statements:
                    case ast.AnnAssign(ast.Name(attribute)), ast.Expr(ast.Constant(str(text))):
                        found[owner.name, attribute] = " ".join(text.split())
    return found
