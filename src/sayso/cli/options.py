"""The flags that several commands have. Other servers' names for them work too."""

import re
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import ByteSize, TypeAdapter, ValidationError
from pydantic_core import from_json
from typer import BadParameter, Option

from sayso.cli.help import show_peer_flags, show_version
from sayso.errors import SaysoError
from sayso.loading.adapters import AdapterSource
from sayso.loading.settings import SamplingChoice
from sayso.server.settings import as_url
from sayso.weights.locate import without_host

MODEL_HELP = "A GGUF file, a folder of safetensors, or a hub id (owner/name[:Q8_0])."
OPEN_TO_ALL = "Anyone who can reach %s may use this server: set --api-key."

_LAYER_WORDS = {"all": -1, "auto": -1}


def _size(text: str) -> int:
    try:
        return int(TypeAdapter(ByteSize).validate_python(text))
    except ValidationError:
        raise BadParameter(f"{text!r} is not a size such as 512MiB or 2GB.") from None


def _folder(text: str) -> Path:
    if not text:  # an unset shell variable, which Path would take for the current folder
        raise BadParameter("it is empty, and must name a folder.")
    try:
        return Path(text).expanduser().absolute()
    except RuntimeError:
        raise BadParameter(f"{text!r} begins with the home of no known user.") from None


def _layers(text: str | int) -> int:
    try:
        return _LAYER_WORDS.get(str(text).lower()) or int(text)
    except ValueError:
        raise BadParameter(f"{text!r} is not a number, all or auto.") from None


_Model, _Resources, _Replies, _Server = (
    partial(Option, rich_help_panel=group) for group in ("Model", "Resources", "Replies", "Server")
)

Alias = Annotated[
    list[str] | None,
    _Model("--alias", "-a", metavar="NAMES", help="Its names, with commas. Once for each model."),
]
ContextSize = Annotated[
    int | None,
    _Model(
        *("--context-size", "-c", "--ctx-size", "--contextsize"),
        metavar="N",
        help="Tokens in a prompt and its reply. 0: the model's.",
    ),
]
Quantize = Annotated[
    Literal["q8_0", "none"],
    _Model(case_sensitive=False, metavar="q8_0|none", help="What to do with safetensors. [q8_0]"),
]
Tokenizer = Annotated[
    Path | None, _Model(metavar="FILE", help="A tokenizer.json, or an RWKV World vocabulary.")
]
ChatTemplate = Annotated[
    str | None,
    _Model(
        *("--chat-template", "--chat-template-file"),
        metavar="FILE",
        help="Jinja to use instead of the model's template.",
    ),
]
ModelDraft = Annotated[
    str | None,
    _Model(
        *("--model-draft", "-md", "--spec-draft-model", "--draftmodel"),
        metavar="MODEL",
        help="A small model with the same vocabulary, for speed.",
    ),
]
Mmproj = Annotated[
    Path | None,
    _Model("--mmproj", "-mm", metavar="FILE", help="A GGUF vision encoder. [found by itself]"),
]
NoMmproj = Annotated[bool, Option("--no-mmproj", hidden=True)]
ImageMaxTokens = Annotated[int | None, _Model(metavar="N", help="For one image. [the model's]")]
Lora = Annotated[
    list[str] | None,
    _Model(metavar="[NAME=]PATH[:X]", help="A PEFT folder or GGUF adapter, and its scale."),
]
LoraInitWithoutApply = Annotated[bool, Option("--lora-init-without-apply", hidden=True)]
Pooling = Annotated[
    Literal["mean", "cls", "last", "rank"] | None,
    _Model(case_sensitive=False, metavar="mean|cls|last", help="For embeddings. [the model's]"),
]
ModelsDir = Annotated[
    Path | None, _Model(metavar="DIR", help="List its models, and load each when it is asked for.")
]
AllowDownload = Annotated[
    list[str] | None, _Model(metavar="IDS", help="Hub ids that clients may pull: 'owner/*'.")
]

ModelsMax = Annotated[
    int | None, _Resources(min=0, metavar="N", help="Models in memory at once. 0: any number. [4]")
]
SleepIdleSeconds = Annotated[
    float, _Resources(metavar="N", help="Unload a model that is idle for so long. [never]")
]
Threads = Annotated[
    int | None, _Resources("--threads", "-t", metavar="N", help="Threads. [one for each core]")
]
Memory = Annotated[
    int | None,
    _Resources(parser=_size, metavar="SIZE", help="For the process, such as 16GB. [what is free]"),
]
KvMemory = Annotated[
    int | None,
    _Resources(parser=_size, metavar="SIZE", help="For each model's cache. [2GiB, or one context]"),
]
CacheDir = Annotated[
    Path | None,
    _Resources(parser=_folder, metavar="DIR", help="Keep prefixes here, across restarts. [off]"),
]
CacheDirSize = Annotated[
    int | None, _Resources(parser=_size, metavar="SIZE", help="For all that it holds. [10GiB]")
]
Parallel = Annotated[
    int | None, _Resources("--parallel", "-np", metavar="N", help="Choices that run at once. [64]")
]
Runtime = Annotated[
    Literal["auto", "native", "llamacpp"],
    _Resources(case_sensitive=False, metavar="NAME", help="native, llamacpp or auto. [auto]"),
]
GpuLayers = Annotated[
    int,
    _Resources(
        *("--gpu-layers", "-ngl", "--n-gpu-layers", "--gpulayers"),
        parser=_layers,
        metavar="N|all",
        help="Layers to put on a GPU, through libllama.",
    ),
]
Speculation = Annotated[bool, _Resources(help="Draft no tokens. Replies are the same either way.")]

SamplingDefaults = Annotated[
    SamplingChoice,
    _Replies(
        case_sensitive=False, metavar="WHOSE", help="standard, or model for what it recommends."
    ),
]
ChatTemplateKwargs = Annotated[
    str | None,
    _Replies(
        *("--chat-template-kwargs", "--default-chat-template-kwargs"),
        metavar="JSON",
        help="Variables for the chat template.",
    ),
]
Reasoning = Annotated[
    Literal["on", "off", "auto"],
    _Replies(
        *("--reasoning", "-rea"),
        case_sensitive=False,
        metavar="on|off|auto",
        help="Whether the model reasons. [auto: its template]",
    ),
]
ReasoningBudget = Annotated[
    int, _Replies(min=-1, metavar="N", help="Close the reasoning after N tokens. [-1: never]")
]
PrefillAssistant = Annotated[bool, _Replies(help="Continue a chat's final assistant message.")]
TokenHealing = Annotated[
    bool, _Replies("--token-healing", help="Heal prompts, unless a request says otherwise.")
]
SmartContext = Annotated[
    bool, _Replies("--smartcontext", help="Trim in large steps, so a long chat keeps its cache.")
]

Host = Annotated[str, _Server(metavar="ADDRESS", help="Where to listen. [127.0.0.1]")]
Port = Annotated[int, _Server(min=0, max=65535, metavar="N", help="0 takes any free one. [8000]")]
ApiKey = Annotated[
    list[str] | None,
    _Server("--api-key", "--password", metavar="KEYS", help="What clients must send, with commas."),
]
ApiKeyFile = Annotated[
    Path | None, _Server(metavar="FILE", help="A key on each line. # starts a line of comment.")
]
AllowOrigin = Annotated[
    list[str] | None,
    _Server(metavar="SITE", help="Whose pages may call, beside localhost's; or *."),
]
MaxRequests = Annotated[
    int, _Server(min=1, metavar="N", help="That may run or wait. Further ones get a 429.")
]
WebUi = Annotated[bool, _Server(help="Leave out the playground.")]
LogFormat = Annotated[
    Literal["text", "json"],
    _Server(case_sensitive=False, metavar="text|json", help="One line for each request. [text]"),
]
ControllerAddress = Annotated[
    str | None, _Server(metavar="URL", help="A FastChat controller with which to register.")
]

_Action = partial(Option, is_eager=True, allow_from_autoenv=False)
Config = Annotated[
    Path | None, Option(metavar="FILE", help="TOML with these names. Also variables: SAYSO_PORT.")
]
PeerHelp = Annotated[
    bool,
    _Action(
        "--help-peers",
        callback=show_peer_flags,
        help="List --temp, -n, --mmproj and other servers' flags.",
    ),
]
Version = Annotated[bool, _Action("--version", callback=show_version, help="Show the version.")]


def split_commas(values: list[str] | None) -> list[str]:
    return [part.strip() for value in values or () for part in value.split(",") if part.strip()]


def read_adapters(given: list[str] | None, scale: float = 1.0) -> tuple[AdapterSource, ...]:
    """Commas divide them, except in a path that exists."""
    each = [
        part for v in given or () for part in ([v] if v and Path(v).exists() else split_commas([v]))
    ]
    if given and not each:
        raise SaysoError("--lora is empty.")
    return tuple(AdapterSource.read(part, scale) for part in each)


def read_mmproj(path: Path | None, is_unwanted: bool) -> Path | Literal[False] | None:
    return False if is_unwanted else path and path.expanduser().absolute()


def read_variables(text: str | None) -> dict[str, Any]:
    advice = """such as '{"enable_thinking": false}'"""
    try:
        variables = from_json(text or "{}", allow_inf_nan=False)
    except ValueError as error:
        raise SaysoError(f"--chat-template-kwargs is not JSON {advice}: {error}.") from None
    if not isinstance(variables, dict):
        raise SaysoError(f"--chat-template-kwargs must be a JSON object, {advice}.")
    return variables


def read_keys(given: list[str] | None, file: Path | None) -> tuple[str, ...]:
    """A source that is named but empty is an error, since the server would then be open."""
    keys = split_commas(given)
    if given and not keys:
        raise SaysoError("--api-key is empty.")
    if file is not None:
        try:
            lines = file.read_text(encoding="utf-8-sig").splitlines()
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or "it is not UTF-8"
            raise SaysoError(f"Cannot read the keys in {file}: {cause}.") from error
        if not (listed := [k for line in lines if (k := line.strip()) and k[0] != "#"]):
            raise SaysoError(f"{file} has no keys.")
        keys += listed
    return tuple(keys)


def read_downloads(given: list[str] | None) -> tuple[str, ...]:
    patterns = tuple(without_host(pattern) for pattern in split_commas(given))
    for pattern in patterns:
        if not re.fullmatch(r"\*|[\w.*-]+/[\w.*-]+", pattern):
            raise SaysoError(
                f"--allow-download has {pattern!r}: give owner/name, 'owner/*' or '*'."
            )
    return patterns


def read_origins(given: list[str] | None) -> tuple[str, ...]:
    """A bare host stands for both of its schemes."""
    origins: list[str] = []
    for origin in split_commas(given):
        origins.append(origin if origin in ("*", "null") else as_url(origin, "--allow-origin"))
        if "://" in origins[-1] and "://" not in origin:
            origins.append(f"https://{origin}")
    return tuple(origins)
