"""Reading a model's hyperparameters under either format's names."""

from collections.abc import Mapping
from typing import Any, TypeVar

from sayso.errors import ModelError, UnsupportedModel
from sayso.weights.checkpoint import Checkpoint

Value = TypeVar("Value")

# GGUF keys that change nothing in the graph, or that the tensors' shapes repeat.
_DESCRIPTIVE = {
    "pooling_type",
    "classifier.output_labels",
    "vocab_size",
    "feed_forward_length",
    "expert_feed_forward_length",
    "expert_shared_feed_forward_length",
    "expert_shared_count",
    "leading_dense_block_count",
    "moe_latent_size",
    "attention.value_length",
    "attention.value_length_swa",
    "rope.scaling.finetuned",
    "rope.scaling.original_context_length",
}
_LARGEST_FLOAT = 3.4e38


class Settings:
    """Each method takes the key in config.json, then the key in GGUF after the architecture."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.is_gguf = checkpoint.format == "gguf"
        prefix = f"{checkpoint.architecture}." if self.is_gguf else ""
        self._values = _flatten(
            {
                key.removeprefix(prefix): value
                for key, value in checkpoint.settings.items()
                if key.startswith(prefix)
            }
        )
        self._read = set(_DESCRIPTIVE)

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def under(self, section: str) -> list[str]:
        """The keys within a section, however deep."""
        prefix = f"{section}."
        return [key.removeprefix(prefix) for key in self._values if key.startswith(prefix)]

    def lift(self, section: str, defaults: Mapping[str, Any]) -> None:
        """Read a section of config.json, if there is one, as if it were the whole."""
        if not self.is_gguf:
            inner = self._values.get(section)
            inner = inner if isinstance(inner, dict) else {}
            self._values = _flatten({**defaults, **self._values, **inner})

    def assume(self, config: str | None, gguf: str | None, value: Any) -> None:
        """A family's own default for a setting that shared code reads."""
        if key := gguf if self.is_gguf else config:
            self._values |= _flatten({key: self.get(config, gguf, value)})

    def get(self, config: str | None, gguf: str | None = None, default: Any = None) -> Any:
        key = (gguf if self.is_gguf else config) or ""
        self._read.add(key)
        value = self._values.get(key)
        return default if value is None else value

    def count(self, config: str | None, gguf: str | None = None, default: int | None = None) -> int:
        value = self.get(config, gguf, default)
        if isinstance(value, list):
            raise UnsupportedModel(f"A {self._name(config, gguf)} for each layer is not supported.")
        if type(value) is not int or not 0 < value < 2**31:
            raise self._invalid(config, gguf, value, "a positive whole number")
        return value

    def most(self, config: str | None, gguf: str | None, default: int) -> int:
        """A count that may be listed for each layer, with 0 where it does not apply."""
        values = self.get(config, gguf, default)
        if not isinstance(values, list):
            return self.count(config, gguf, default)
        if not all(type(value) is int for value in values) or max(values, default=0) < 1:
            raise self._invalid(config, gguf, values, "a whole number for each layer")
        return int(max(values))

    def size(self, config: str | None, gguf: str | None = None, default: int = 0) -> int:
        """A count that may be zero."""
        return self.count(config, gguf, default) if self.get(config, gguf, default) else 0

    def number(
        self, config: str | None, gguf: str | None = None, default: float | None = None
    ) -> float:
        value = self.get(config, gguf, default)
        if not _is_positive(value):
            raise self._invalid(config, gguf, value, "a positive number")
        return float(value)

    def numbers(self, config: str, count: int) -> list[float]:
        values = self.get(config)
        if not (
            isinstance(values, list) and len(values) == count and all(map(_is_positive, values))
        ):
            raise self._invalid(config, None, values, f"{count} positive numbers")
        return [float(value) for value in values]

    def choose(
        self, config: str | None, gguf: str | None, options: Mapping[Any, Value], default: Any
    ) -> Value:
        value = self.get(config, gguf, default)
        if isinstance(value, list | dict) or value not in options:
            raise UnsupportedModel(f"{self._name(config, gguf)} = {value!r} is not supported.")
        return options[value]

    def each_layer(
        self,
        options: Mapping[Any, Value],
        by_rule: list[Value],
        config: str | None = "layer_types",
        gguf: str | None = None,
    ) -> list[Value]:
        """Newer files list each layer's kind, which overrides any rule."""
        if (kinds := self.get(config, gguf)) is None:
            return by_rule
        name, further = self._name(config, gguf), self.size(None, "nextn_predict_layers")
        if not isinstance(kinds, list) or len(kinds) != len(by_rule) + further:
            raise ModelError(f"The model's {name} does not have one entry for each layer.")
        for kind in kinds:
            if isinstance(kind, list | dict) or kind not in options:
                raise UnsupportedModel(f"The layer type {kind!r} in {name} is not supported.")
        return [options[kind] for kind in kinds[: len(by_rule)]]

    def require(self, config: str | None, gguf: str | None, *allowed: Any) -> None:
        """Refuse a setting that would change the maths in a way that we do not implement."""
        self.choose(config, gguf, dict.fromkeys(allowed), allowed[0])

    def refuse_unread(self) -> None:
        """A GGUF key under the architecture is there to be acted on, unlike much of config.json."""
        if self.is_gguf:
            for key in sorted(self._values.keys() - self._read):
                # A count or size of 0 means "none", but false may turn off something that we do.
                if (value := self._values[key]) != 0 or value is False:
                    raise UnsupportedModel(f"{key} = {value!r} is not supported.")

    def quantization(self, allowed: str) -> str | None:
        """How the safetensors are already quantized. Any other way is refused."""
        if self.get("quantization_config") is None:
            return None
        if (method := self.get("quantization_config.quant_method")) != allowed:
            raise UnsupportedModel(f"Weights quantized with {method} are not supported; GGUF is.")
        return allowed

    def _name(self, config: str | None, gguf: str | None) -> str:
        return str(gguf if self.is_gguf else config)

    def _invalid(self, config: str | None, gguf: str | None, value: Any, kind: str) -> ModelError:
        found = "missing" if value is None else repr(value)
        return ModelError(f"The model's {self._name(config, gguf)} is {found}; it must be {kind}.")


def _is_positive(value: Any) -> bool:
    return type(value) in (int, float) and 0 < value < _LARGEST_FLOAT


def _flatten(values: Mapping[str, Any]) -> dict[str, Any]:
    """Make nested settings available as `outer.inner` too."""
    flat = dict(values)
    for outer, value in values.items():
        if isinstance(value, dict):
            flat |= {f"{outer}.{inner}": item for inner, item in _flatten(value).items()}
    return flat
