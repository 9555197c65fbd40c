"""The flags that several commands have. Other servers' names for them work too."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import ByteSize, TypeAdapter, ValidationError
from pydantic_core import from_json
from typer import BadParameter, Option

from sayso.errors import SaysoError
from sayso.server.settings import as_url

MODEL_HELP = "A GGUF file, a folder of safetensors, or a hub id (owner/name[:QUANTIZATION])."
OPEN_TO_ALL = "Anyone who can reach %s may use this server: set --api-key."

_LAYER_WORDS = {"all": -1, "auto": -1}


def _size(text: str) -> int:
    try:
        return int(TypeAdapter(ByteSize).validate_python(text))
    except ValidationError:
        raise BadParameter(f"{text!r} is not a size such as 512MiB or 2GB.") from None


def _layers(text: str | int) -> int:
    try:
        return _LAYER_WORDS.get(str(text).lower()) or int(text)
    except ValueError:
        raise BadParameter(f"{text!r} is not a number, all or auto.") from None


ContextSize = Annotated[
    int | None,
    Option(
        "--context-size",
        "-c",
        "--ctx-size",
        "--contextsize",
        help="Tokens in a prompt and its reply.",
        show_default="the model's, at most 32768",
    ),
]
Threads = Annotated[int | None, Option("--threads", "-t", show_default="one per core")]
Quantize = Annotated[
    Literal["q8_0", "none"],
    Option(case_sensitive=False, help="What to do with safetensors. GGUF is run as it is."),
]
Memory = Annotated[
    int | None,
    Option(
        parser=_size,
        metavar="SIZE",
        help="The most that the whole process may take, such as 16GB.",
        show_default="what the machine has free",
    ),
]
KvMemory = Annotated[
    int | None,
    Option(
        parser=_size,
        metavar="SIZE",
        help="The most that each model's cache may take, such as 512MiB.",
        show_default="2GiB, or one full context if that is more",
    ),
]
Runtime = Annotated[
    Literal["auto", "native", "llamacpp"],
    Option(case_sensitive=False, help="auto takes native wherever it can run the model."),
]
GpuLayers = Annotated[
    int,
    Option(
        "--gpu-layers",
        "-ngl",
        "--n-gpu-layers",
        "--gpulayers",
        parser=_layers,
        metavar="N|all",
        help="Layers to put on a GPU, through libllama.",
    ),
]
Tokenizer = Annotated[
    Path | None,
    Option(help="A tokenizer.json or RWKV World vocabulary to use instead of the model's."),
]
ChatTemplate = Annotated[
    Path | None,
    Option(
        "--chat-template",
        "--chat-template-file",
        help="A Jinja file to use instead of the model's template.",
    ),
]
ChatTemplateKwargs = Annotated[
    str | None,
    Option(
        "--chat-template-kwargs",
        "--default-chat-template-kwargs",
        metavar="JSON",
        help="An object of variables for the chat template. A request's own take precedence.",
    ),
]
Reasoning = Annotated[
    Literal["on", "off", "auto"],
    Option(
        "--reasoning",
        "-rea",
        case_sensitive=False,
        help="Whether the model reasons, unless a request says. auto leaves it to the template.",
    ),
]
ReasoningBudget = Annotated[
    int,
    Option(
        min=-1,
        metavar="N",
        help="Close the reasoning after this many tokens, unless a request says. -1: never.",
    ),
]
PrefillAssistant = Annotated[
    bool, Option(help="Continue a chat's final assistant message, instead of starting a new turn.")
]
Speculation = Annotated[
    bool, Option(help="Check guesses at the next tokens in the same step. Replies do not change.")
]
TokenHealing = Annotated[
    bool, Option("--token-healing", help="Heal prompts unless a request says otherwise.")
]
SmartContext = Annotated[
    bool,
    Option("--smartcontext", help="Trim in large steps, so that a long chat keeps its cache."),
]
Parallel = Annotated[
    int | None,
    Option("--parallel", "-np", help="Choices that run at once.", show_default="up to 64"),
]

Host = Annotated[str, Option(help="The address to listen on.")]
Port = Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")]
ApiKey = Annotated[
    list[str] | None,
    Option("--api-key", "--password", help="A key that clients must send; several with commas."),
]
ApiKeyFile = Annotated[Path | None, Option(help="A file of such keys, one on each line.")]
AllowOrigin = Annotated[
    list[str] | None,
    Option(help="A site whose pages may use the server, or *. Those on localhost always may."),
]
MaxRequests = Annotated[
    int, Option(min=1, help="Requests that may run or wait. Further ones get a 429.")
]
LogFormat = Annotated[Literal["text", "json"], Option(case_sensitive=False)]


def split_commas(values: list[str] | None) -> list[str]:
    return [part.strip() for value in values or () for part in value.split(",") if part.strip()]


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
        if not (listed := [line.strip() for line in lines if line.strip()]):
            raise SaysoError(f"{file} has no keys.")
        keys += listed
    return tuple(keys)


def read_origins(given: list[str] | None) -> tuple[str, ...]:
    """A bare host stands for both of its schemes."""
    origins: list[str] = []
    for origin in split_commas(given):
        origins.append(origin if origin in ("*", "null") else as_url(origin, "--allow-origin"))
        if "://" in origins[-1] and "://" not in origin:
            origins.append(f"https://{origin}")
    return tuple(origins)
