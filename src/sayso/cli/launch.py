"""A server's command, which takes the launch line of the server that it replaces."""

import logging
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from typer import BadParameter, Context

from sayso.api.fields.defaults import read_default
from sayso.cli.help import GroupedCommand
from sayso.cli.peer_flags import BY_NAME, Accepted, Default, Refused, Same, Variable
from sayso.cli.sources import Given, from_arguments, from_config, from_environment
from sayso.errors import SaysoError

_log = logging.getLogger("sayso")

_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_LEFT_TO_THE_REQUEST = {"max_tokens": ("-1", "-2"), "seed": ("-1", "4294967295")}


@dataclass
class Launch:
    """What the peers' flags ask for, where sayso has no flag of its own."""

    request_defaults: dict[str, Any] = field(default_factory=dict)
    ignored: dict[str, list[str]] = field(default_factory=dict)  # by the reason

    def log_ignored(self) -> None:
        groups = [f"{', '.join(labels)} ({reason})" for reason, labels in self.ignored.items()]
        if groups:
            _log.warning("Accepted, with no effect: %s.", "; ".join(groups))


def launch_of(context: Context) -> Launch:
    launch: Launch = context.meta[__name__]
    return launch


class ServerCommand(GroupedCommand):
    """A flag goes before its SAYSO_ variable, that before llama-server's, and that before the file.

    The parser knows the first two. The others reach it as the command's defaults.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = [p for p in self.get_params(ctx) if p.param_type_name == "option"]
        self._own: dict[str, Any] = {n: p for p in options for n in (*p.opts, *p.secondary_opts)}
        takes_value = {name: not option.is_flag for name, option in self._own.items()}
        line = list(from_arguments(args, takes_value))
        given = {item.flag: item.value for item in line if isinstance(item, Given)}
        if asked := given.keys() & {"--help", "-h", "--usage", "--help-peers", "--version"}:
            return super().parse_args(ctx, [str(min(map(str, asked))).replace("usage", "help")])

        ctx.meta[__name__] = launch = Launch()
        config = given.get("--config") or os.environ.get("SAYSO_CONFIG")
        from_file = from_config(Path(config).expanduser(), takes_value) if config else ()
        ctx.default_map = {}
        for source in (from_file, from_environment(os.environ)):
            ctx.default_map |= self._as_defaults(ctx, self._own_flags(source, launch))
        flags = self._own_flags((item for item in line if isinstance(item, Given)), launch)
        written = [part for f in flags for part in (f.flag, f.value) if part is not None]
        return super().parse_args(ctx, [*written, *(i for i in line if isinstance(i, str))])

    def _own_flags(self, source: Iterable[Given], launch: Launch) -> list[Given]:
        """The rest take effect here."""
        flags, defaults = [], dict[str, Any]()
        for given in source:
            if given.flag in self._own:
                flags.append(given)
                continue
            match (
                BY_NAME[given.flag].effect
                if given.flag
                else Accepted("sayso reads no such variable")
            ):
                case Same(flag, value) if flag in self._own:
                    flags.append(Given(flag, value or given.value, given.label))
                case Same():
                    raise SaysoError(f"{given.label} is not supported by sayso {self.name}.")
                case Default() as default:
                    defaults[default.field] = _default(default, given, defaults.get(default.field))
                case Variable(name, value):
                    os.environ[name] = value or given.value or ""
                case Accepted(reason) if reason:
                    launch.ignored.setdefault(reason, []).append(given.label)
                case Refused(reason, unless) if given.value not in unless:
                    raise SaysoError(f"{given.label} is not supported: {reason}.")
        merged = launch.request_defaults | defaults
        launch.request_defaults = {name: v for name, v in merged.items() if v is not None}
        return flags

    def _as_defaults(self, ctx: Any, flags: list[Given]) -> dict[str, Any]:
        defaults: dict[str, Any] = {}
        for flag, value, label in flags:
            option = self._own[flag or ""]
            try:  # the parser would blame a flag, which the user did not give
                if not option.is_flag:
                    option.process_value(ctx, [value] if option.multiple else value)
            except BadParameter as error:
                raise SaysoError(
                    f"{label}: {error.message.removeprefix('Value error, ')}"
                ) from None
            # In a file, a list of models is as good as one.
            if option.multiple or (option.name == "model" and self.name == "serve"):
                defaults.setdefault(option.name if option.multiple else "models", []).append(value)
            elif option.name in defaults:
                raise SaysoError(f"{label} gives {option.opts[0]} a second value.")
            else:
                defaults[option.name] = flag in option.opts if option.is_flag else value
        return defaults


def _default(default: Default, given: Given, earlier: Any) -> Any:
    """None leaves the field to the request and its route."""
    value: Any = default.value if given.value is None else given.value
    if value in _LEFT_TO_THE_REQUEST.get(default.field, ()):
        return None
    if default.form == "file":
        try:
            value = Path(value).read_text("utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise SaysoError(f"{given.label}: cannot read {value} ({error}).") from error
    elif default.form == "item":
        text = re.sub(r"\\([nrt'\"\\])", lambda m: _ESCAPES.get(m[1], m[1]), value)
        is_none = not text or (text, default.field) == ("none", "dry_sequence_breakers")
        value = [*(earlier or ()), *[text] * (not is_none)]
    elif default.form == "bias":
        if not (bias := re.fullmatch(r"(\d+)([-+].+)", value)):
            raise SaysoError(f"{given.label} is {value!r}; it must look like 15043+1 or 15043-1.")
        value = (earlier or {}) | {bias[1]: "-100" if bias[2] == "-inf" else bias[2]}
    return read_default(default.field, value, given.label)
