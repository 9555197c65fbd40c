"""Help that fits two screens: a line for each flag, in groups."""

import textwrap
from importlib.metadata import version
from typing import Any

from typer import Exit, echo
from typer.core import TyperCommand

from sayso.cli.peer_flags import FLAGS, Accepted, Default, Effect, Refused, Same, Variable

_WIDTH, _FLAG_WIDTH = 80, 28


class GroupedCommand(TyperCommand):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        parameters: list[Any] = [p for p in self.params if not getattr(p, "hidden", False)]
        arguments = [p for p in parameters if p.param_type_name == "argument"]
        usage = " ".join(argument.metavar for argument in arguments)
        lines = [f"Usage: {ctx.command_path} {usage} [FLAGS]", *_wrapped(self.help or "")]
        for argument in arguments:
            lines += _wrapped(f"{argument.metavar.strip('[].')}: {argument.help}")
        groups: dict[str, list[str]] = {}
        for option in parameters:
            if option not in arguments:
                entry = _wrapped(option.help or "", f"  {_spelling(option):{_FLAG_WIDTH - 3}} ")
                groups.setdefault(option.rich_help_panel or "Other", []).extend(entry)
        for title, entries in groups.items():
            lines += [f"{title}:", *entries]
        formatter.write("\n".join(lines))


def _spelling(option: Any) -> str:
    """Its short name and its first long one. A switch that is on shows how to turn it off."""
    names = option.secondary_opts if option.is_flag and option.default is True else option.opts
    short = [name for name in names if len(name) == 2]
    return " ".join(filter(None, [", ".join([*short, names[0]]), option.metavar]))


def _wrapped(text: str, label: str = "") -> list[str]:
    indent = " " * min(len(label), _FLAG_WIDTH)
    return textwrap.wrap(
        text, _WIDTH, initial_indent=label, subsequent_indent=indent, break_on_hyphens=False
    )


def show_version(is_asked: bool) -> None:
    if is_asked:
        echo(f"sayso {version('sayso')}")
        raise Exit


def show_peer_flags(is_asked: bool) -> None:
    if not is_asked:
        return
    groups: dict[str, list[str]] = {}
    for flag in FLAGS:
        title, meaning = _describe(flag.effect)
        words = [", ".join(flag.names), *flag.values, *(f"${name}" for name in flag.variables)]
        groups.setdefault(title, []).append(f"  {' '.join(words)}{meaning}")
    echo("\n\n".join("\n".join([f"{title}:", *rows]) for title, rows in groups.items()))
    raise Exit


def _describe(effect: Effect) -> tuple[str, str]:
    match effect:
        case Same(name, value) | Variable(name, value):
            return "Applied", f"  =  {name} {value or ''}".rstrip()
        case Default(field):
            return "Applied, as the default of a request's field", f"  =  {field}"
        case Accepted(reason):
            return f"Accepted, since {reason or 'sayso does so anyway'}", ""
        case Refused(reason, unless):
            exception = f" unless {' or '.join(unless)}" if unless else ""
            return f"Refused{exception} ({reason})", ""
