"""Where settings come from: the command line, llama-server's variables, and a config file."""

import difflib
import json
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from sayso.cli.peer_flags import BY_NAME, BY_VARIABLE, OPTIONAL_VALUES, Default
from sayso.errors import SaysoError

# Whether each of a command's own flags takes a value.
OwnFlags = Mapping[str, bool]

_SWITCHED = dict.fromkeys(("1", "true", "on", "enabled", "yes"), True)
_SWITCHED |= dict.fromkeys(("0", "false", "off", "disabled", "no"), False)
_FILES = {"--api-key-file", "--tokenizer", "--log-file", "--grammar-file", "--json-schema-file"}
_FILES |= {"--chat-template-file", "--models-dir", "--cache-dir", "--mmproj"}
_ON_OR_OFF = {"--reasoning", "--flash-attn", "--fit", "--log-colors"}
_NO_SETTINGS = {"--config", "--help", "--usage", "--help-peers", "--version"}
_MAYBE_FILES = {"--model", "--model-path", "--chat-template"}
_MAYBE_FILES |= {"--model-draft", "--spec-draft-model", "--draftmodel"}


class Given(NamedTuple):
    flag: str | None  # None for a variable that we do not know
    value: str | None
    label: str  # as the user wrote it


def from_arguments(arguments: Sequence[str], own: OwnFlags) -> Iterator[Given | str]:
    """What is not a known flag stays a word, for the parser to take or to refuse."""
    words = list(arguments)
    while words:
        if (word := words.pop(0)) == "--":
            yield from (word, *words)
            return
        written, equals, attached = word.partition("=")
        flag = written.replace("_", "-") if written.startswith("--") else written
        if flag not in own and flag not in BY_NAME:
            if re.fullmatch(r"-[a-zA-Z][a-zA-Z-]+", flag):  # the parser would read -ctx as -c tx
                raise SaysoError(f"{written} is not a flag.{_advice(flag, [*own, *BY_NAME])}")
            yield word
            continue
        wanted = ("VALUE",) * own[flag] if flag in own else BY_NAME[flag].values
        if equals and not wanted:
            raise SaysoError(f"{written} takes no value.")
        values = [attached] if equals else []
        for shape in wanted[len(values) :]:
            if pattern := OPTIONAL_VALUES.get(shape):
                while words and re.fullmatch(pattern, words[0]):
                    values.append(words.pop(0))
            elif words:
                values.append(words.pop(0))
            else:
                raise SaysoError(f"{written} needs a value.")
        # Older versions of llama-server take FILE SCALE, and newer ones FILE:SCALE.
        kept = values if flag == "--lora-scaled" else values[:1]
        yield Given(flag, ":".join(kept) if kept else None, written)


def from_environment(environment: Mapping[str, str]) -> Iterator[Given]:
    for name, value in sorted(environment.items()):
        if not value or not (name in BY_VARIABLE or name.startswith("LLAMA_ARG_")):
            continue
        opposite = re.sub("^LLAMA_ARG_(NO_)?", lambda m: "LLAMA_ARG_" + "NO_" * (not m[1]), name)
        flag = BY_VARIABLE.get(name)
        if flag and flag.values:
            yield Given(flag.names[0], value, name)
        elif not flag:
            yield Given(None, None, name)
        elif (is_on := _SWITCHED.get(value.strip().lower())) is None:
            raise SaysoError(f"{name} is {value!r}; it must be 1 or 0, true or false, on or off.")
        elif meant := flag if is_on else BY_VARIABLE.get(opposite):
            yield Given(meant.names[0], None, name)


def from_config(path: Path, own: OwnFlags) -> Iterator[Given]:
    """A key is a long flag without its dashes. A path is taken from the file's own folder."""
    takes_value = {name: bool(flag.values) for name, flag in BY_NAME.items()} | dict(own)
    known = [name for name in takes_value if name.startswith("--") and name not in _NO_SETTINGS]
    written: dict[str, str] = {}
    for key, setting in _read_toml(path).items():
        flag, label = "--" + key.strip().lower().replace("_", "-"), f"{key} in {path}"
        if isinstance(setting, dict) and not flag.endswith(("-kwargs", "-schema")):
            raise SaysoError(
                f"{path} has the table [{key}], but sayso's settings stand at the top, under the "
                'names of its flags: model = "model.gguf", port = 8000.'
            )
        if flag not in known:
            advice = _advice(flag[2:], [name[2:] for name in known])
            raise SaysoError(f"{label} is not a setting.{advice}")
        if written.setdefault(flag, key) != key:
            raise SaysoError(f"{label} repeats {written[flag]}.")
        if setting == []:
            raise SaysoError(f"{label} is empty.")
        effect = BY_NAME[flag].effect if flag in BY_NAME else None
        if isinstance(setting, list) and isinstance(effect, Default) and effect.form == "value":
            if effect.field != "samplers":
                raise SaysoError(f"{label} takes one value.")
            setting = ";".join(map(str, setting))
        if takes_value[flag]:
            if isinstance(setting, bool) and flag not in _ON_OR_OFF:
                raise SaysoError(f"{label} needs a value, not true or false.")
            for item in setting if isinstance(setting, list) else [setting]:
                yield Given(flag, _as_argument(flag, item, path.parent), label)
        elif (is_on := _SWITCHED.get(str(setting).strip().lower())) is None:
            raise SaysoError(f"{label} must be true or false.")
        elif is_on:
            yield Given(flag, None, label)
        elif (opposite := f"--no-{flag[2:]}".replace("--no-no-", "--")) in known:
            yield Given(opposite, None, label)


def _advice(name: str, known: Sequence[str]) -> str:
    nearest = difflib.get_close_matches(name, known, n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        if not (text := path.read_text("utf-8-sig")).strip():
            raise SaysoError(f"{path} is empty.")  # it may have lost a key
        return tomllib.loads(text)
    except OSError as error:
        raise SaysoError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise SaysoError(f"{path} must be saved as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise SaysoError(f"{path} is not TOML: {error}.") from error


def _as_argument(flag: str, value: Any, folder: Path) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if not isinstance(value, str):
        return json.dumps(value, default=str)
    if value and flag in ("--lora", "--lora-scaled"):
        return ",".join(_adapter_in(folder, part.strip()) for part in value.split(","))
    if value and flag in _FILES | _MAYBE_FILES:
        with suppress(OSError, RuntimeError):  # a template can be too long for a name
            if (beside := folder / Path(value).expanduser()).exists() or flag in _FILES:
                return str(beside)
    return value


def _adapter_in(folder: Path, given: str) -> str:
    name, equals, path = ("", "", given) if (folder / given).exists() else given.rpartition("=")
    return f"{name}{equals}{folder / Path(path).expanduser()}"
