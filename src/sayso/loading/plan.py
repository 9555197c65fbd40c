"""A model that has been checked and measured, but whose weights have not been read."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sayso._kernels import Processor
from sayso.engine.adapters import Applied
from sayso.engine.drafts.drafter import Drafter
from sayso.loading.budget import Footprint
from sayso.loading.vision import VisionSource
from sayso.models.graph import Graph
from sayso.models.readout import Readout
from sayso.models.vision.encoder import NoVision, VisionEncoder
from sayso.runtimes.protocol import Runtime
from sayso.text.vocabulary import Vocabulary

_ON_LIBLLAMA = NoVision("they need sayso's own kernels, and it runs on libllama.")
Progress = Callable[[float], None]  # is told the share of the weights that has been read


@dataclass(frozen=True, slots=True, kw_only=True)
class Started:
    runtime: Runtime[Any]
    vocabulary: Vocabulary
    processor: Processor  # for sampling
    kernels: str  # what computes the steps
    reason: str  # why this runtime
    readout: Readout
    was_quantized: bool = False
    vision_source: VisionSource | None = None
    gpu_layers: int = 0
    drafter: Drafter | None = None
    draft_name: str = ""
    adapters: tuple[Applied, ...] = ()  # all of them, each at its own scale


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    runtime: str
    reason: str
    trained_context: int
    readout: Readout
    vocabulary: Vocabulary | None  # None if only libllama can read it
    footprint: Footprint
    start: Callable[[int, Progress], Started]  # with so many bytes of cache
    vision: VisionEncoder | NoVision = _ON_LIBLLAMA
    graph: Graph | None = None  # if it runs on our own kernels
