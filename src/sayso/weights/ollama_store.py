"""The models that Ollama has downloaded: a manifest for each name, which points to a GGUF file."""

import re
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from sayso.weights.locate import Found

_KIND = "application/vnd.ollama.image."
_USUAL_PLACE = re.compile(r"\Aregistry\.ollama\.ai/(library/)?")


class _Layer(BaseModel):
    kind: str = Field(alias="mediaType")
    digest: str = Field(pattern=r"^sha256[:-][0-9a-f]{64}$")


class _Manifest(BaseModel):
    layers: list[_Layer]


def is_ollama_store(folder: Path) -> bool:
    return (folder / "manifests").is_dir() and (folder / "blobs").is_dir()


def stored_models(folder: Path) -> Iterator[Found]:
    """Each has the name that `ollama list` shows."""
    manifests = folder / "manifests"
    for path in sorted(manifests.glob("*/*/*/*")):  # host, owner, model, tag
        place = _USUAL_PLACE.sub("", path.parent.relative_to(manifests).as_posix())
        if (name := f"{place}:{path.name}").isprintable() and (digest := _weights_in(path)):
            yield Found((name,), folder / "blobs" / digest.replace(":", "-"))


def _weights_in(manifest: Path) -> str | None:
    try:
        layers = _Manifest.model_validate_json(manifest.read_bytes()).layers
    except (OSError, ValidationError):
        return None
    digests = {layer.kind.removeprefix(_KIND): layer.digest for layer in layers}
    # Without its adapter, it would be another model under this one's name.
    return None if "adapter" in digests else digests.get("model")
