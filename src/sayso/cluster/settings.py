"""What `sayso cluster` is given, and what `args` holds in a Serve config file."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field

from sayso.api.fields import Fields
from sayso.api.fields.defaults import read_default
from sayso.loading.settings import (
    DEFAULT_MODEL,
    LoadSettings,
    Quantization,
    ReasoningChoice,
    SamplingChoice,
)
from sayso.server.access import is_local
from sayso.server.settings import ServerSettings

Positive = Annotated[int, Field(ge=1)]


def _as_word(value: Any) -> Any:
    """YAML reads a bare on or off as a boolean."""
    return ("on" if value else "off") if isinstance(value, bool) else value


def _checked(defaults: dict[str, Any]) -> dict[str, Any]:
    return {name: read_default(name, value, "request_defaults") for name, value in defaults.items()}


class ClusterSettings(Fields, extra="forbid"):
    model: str = DEFAULT_MODEL
    alias: str | None = None
    replicas: Positive = 1
    max_replicas: Positive | None = None  # turns on autoscaling
    threads: Positive = 1  # for each replica, and the CPUs that Ray reserves for it

    context_size: int | None = None
    quantize: Quantization = "q8_0"
    memory: ByteSize | None = None  # for each replica
    kv_memory: ByteSize | None = None
    cache_dir: Path | None = None  # which the replicas on one machine share
    cache_dir_size: ByteSize | None = None
    tokenizer: Path | None = None
    chat_template: Path | None = None
    chat_template_kwargs: dict[str, Any] = Field(default_factory=dict)
    reasoning: Annotated[ReasoningChoice, BeforeValidator(_as_word)] = "auto"
    reasoning_budget: Annotated[int, Field(ge=-1)] = -1
    prefill_assistant: bool = False
    speculation: bool = True
    model_draft: str | None = None
    mmproj: Path | Literal[False] | None = None
    image_max_tokens: Positive | None = None
    token_healing: bool = False
    smartcontext: bool = False
    sampling_defaults: SamplingChoice = "standard"
    request_defaults: Annotated[dict[str, Any], AfterValidator(_checked)] = Field(
        default_factory=dict
    )

    host: str = "127.0.0.1"  # on which Serve listens
    api_keys: tuple[Annotated[str, Field(min_length=1)], ...] = ()
    allowed_origins: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        return [name.strip() for name in (self.alias or "").split(",") if name.strip()]

    @property
    def most_replicas(self) -> int:
        return max(self.replicas, self.max_replicas or 0)

    def for_loading(self) -> LoadSettings:
        names = type(self).model_fields.keys() & LoadSettings.__dataclass_fields__
        return LoadSettings(**{name: getattr(self, name) for name in names})

    def for_server(self, replica: str = "") -> ServerSettings:
        return ServerSettings(
            api_keys=self.api_keys,
            allowed_origins=self.allowed_origins,
            is_loopback=is_local(self.host) and self.host not in ("0.0.0.0", "::"),
            replica=replica,
        )
