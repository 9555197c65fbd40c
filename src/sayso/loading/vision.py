"""Finding a model's vision encoder, and checking that it fits the model.

One that nobody named and that cannot be run costs the model only its images, whose 400 says why.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import PIL

from sayso._kernels import Processor
from sayso.engine.image_worker import KEPT_BYTES
from sayso.errors import EngineError, ModelError
from sayso.loading.settings import LoadSettings
from sayso.models.graph import Graph
from sayso.models.vision.encoder import NoVision, VisionEncoder
from sayso.models.vision.registry import Family, describe_encoder, encoder_within, family_of
from sayso.text.vocabulary import Vocabulary
from sayso.weights.checkpoint import Checkpoint
from sayso.weights.discover import projector_beside
from sayso.weights.gguf import read_gguf
from sayso.weights.tensor import Bytes, Indices, Tensor


class VisionSource(NamedTuple):
    family: Family
    checkpoint: Checkpoint
    facts: tuple[object, ...]  # what decides an image's rows, beside the weights


def find_vision(model: Checkpoint, settings: LoadSettings) -> VisionSource | NoVision:
    if settings.mmproj is False:
        return NoVision("it was loaded with --no-mmproj.")
    try:
        is_gguf = model.format == "gguf"
        path = settings.mmproj or (projector_beside(model.files[0]) if is_gguf else None)
        if not (found := _read_projector(path) if path else encoder_within(model)):
            advice = " If it has a projector, name that with --mmproj." * is_gguf
            return NoVision(NoVision().reason + advice)
        chosen = settings.quantize, settings.image_max_tokens, PIL.__version__
        facts = sorted(found.settings.items()), *chosen
        return VisionSource(family_of(found, model.architecture), found, facts)
    except ModelError as error:
        return _failed(error, settings)


def plan_vision(
    source: VisionSource | NoVision,
    graph: Graph,
    vocabulary: Vocabulary,
    processor: Processor,
    settings: LoadSettings,
) -> VisionEncoder | NoVision:
    if isinstance(source, NoVision):
        return source
    quantizes, max_tokens = settings.quantize == "q8_0", settings.image_max_tokens
    try:
        if not graph.generates:
            raise ModelError("The model generates no text.")
        files = _while_unchanged(source.checkpoint)
        encoder = describe_encoder(
            source.family, files, processor, quantizes, graph.width, max_tokens
        )
        for token in (encoder.token, encoder.closing):
            if token not in vocabulary.added:
                raise ModelError(f"The vocabulary has no token {token}.")
    except ModelError as error:
        return _failed(error, settings)
    graph.largest_tile = encoder.max_tokens
    return encoder


def vision_bytes(vision: VisionEncoder | NoVision) -> int:
    """Set aside in the budget, though none of it is taken before the first image."""
    if isinstance(vision, NoVision):
        return 0
    return sum(stage.memory for stage in vision.stages) + KEPT_BYTES


def _read_projector(path: Path) -> Checkpoint:
    if (projector := read_gguf(path)).architecture != "clip":
        raise ModelError(f"{path.name} is not a projector.")
    return projector


def _while_unchanged(encoder: Checkpoint) -> Checkpoint:
    """Its weights are read at the first image, when its files may have been replaced."""

    def stamps() -> list[tuple[int, int] | None]:
        stats = (path.stat() if path.exists() else None for path in encoder.files)
        return [stat and (stat.st_size, stat.st_mtime_ns) for stat in stats]

    at_load = stamps()

    def guarded(tensor: Tensor) -> Callable[[Indices], Bytes]:
        def read(rows: Indices) -> Bytes:
            if stamps() != at_load:
                raise EngineError("The vision encoder's file has changed: load the model again.")
            return tensor.read(rows)

        return read

    tensors = {name: replace(each, read=guarded(each)) for name, each in encoder.tensors.items()}
    return replace(encoder, tensors=tensors)


def _failed(error: ModelError, settings: LoadSettings) -> NoVision:
    if settings.mmproj:
        raise ModelError(f"--mmproj cannot be used. {error}") from error
    return NoVision(f"its vision encoder cannot be used. {error}")
