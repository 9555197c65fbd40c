"""Planning and starting a model on our own kernels."""

from sayso._kernels import Processor, Program
from sayso.engine.adapters import Applied
from sayso.loading.adapters import check_architecture, open_adapters
from sayso.loading.budget import Footprint
from sayso.loading.disk import cache_folder, identity
from sayso.loading.plan import Plan, Progress, Started
from sayso.loading.readouts import read_readout
from sayso.loading.rerankers import refuse_adapted_head
from sayso.loading.settings import LoadSettings
from sayso.loading.vision import VisionSource, find_vision, plan_vision, vision_bytes
from sayso.loading.vocabularies import read_vocabulary
from sayso.models.graph import Graph
from sayso.models.registry import describe
from sayso.models.vision.encoder import VisionEncoder
from sayso.runtimes import native
from sayso.runtimes.machine import default_threads
from sayso.runtimes.processor import instruction_set, shared_processor
from sayso.weights.checkpoint import Checkpoint

_USUAL_CACHE_BYTES = 2 << 30
_USUAL_CHECKPOINTS = 32


def quantizes(checkpoint: Checkpoint, settings: LoadSettings) -> bool:
    return settings.quantize == "q8_0" and checkpoint.format == "safetensors"


def processor_for(settings: LoadSettings) -> Processor:
    return shared_processor(instruction_set(), settings.threads or default_threads())


def read_matrices(graph: Graph, progress: Progress) -> None:
    done, total = 0, graph.bytes_to_read
    for size in graph.read_matrices():
        progress((done := done + size) / total)


def plan_native(checkpoint: Checkpoint, settings: LoadSettings) -> Plan:
    isa, threads = instruction_set(), settings.threads or default_threads()
    processor = processor_for(settings)
    graph = Graph(Program(processor), quantizes(checkpoint, settings), settings.context_for)
    adapters = open_adapters(settings.adapters, settings.quantize == "q8_0")
    found = find_vision(checkpoint, settings)
    graph.takes_images = isinstance(found, VisionSource)
    describe(checkpoint, graph, adapters)
    vocabulary = read_vocabulary(checkpoint, settings.tokenizer)
    readout = read_readout(checkpoint, settings, vocabulary, graph.width, graph.generates)
    for adapter in adapters:
        check_architecture(adapter, checkpoint)
        if readout.purpose == "rerank":
            refuse_adapted_head(adapter)
    vision = plan_vision(found, graph, vocabulary, processor, settings)
    has_checkpoints = native.cache_layout(graph).checkpoint_blocks
    boundaries = vocabulary.message_ends() if has_checkpoints else frozenset()
    vision_source = None
    if isinstance(vision, VisionEncoder) and isinstance(found, VisionSource):
        # The next question about an image goes on from its end.
        vision_source, boundaries = found, boundaries | {vocabulary.added[vision.closing]}

    def start(cache_bytes: int, progress: Progress) -> Started:
        folder = cache_folder(settings) if graph.causal else None
        disk = (folder, identity(checkpoint, graph, vision_source)) if folder else None
        read_matrices(graph, progress)
        return Started(
            runtime=native.NativeRuntime(graph, cache_bytes, boundaries, disk=disk),
            vocabulary=vocabulary,
            processor=processor,
            kernels=f"{isa} kernels on {threads} threads",
            reason="native runtime, as it is the faster one on a CPU",
            readout=readout,
            vision_source=vision_source,
            was_quantized=graph.quantizes,
            adapters=tuple(
                Applied(number, source.scale, source.name, adapters[number].digest())
                for number, source in enumerate(settings.adapters)
            ),
        )

    return Plan(
        runtime="native",
        reason="sayso's own kernels run this model.",
        trained_context=graph.trained_context,
        readout=readout,
        vocabulary=vocabulary,
        footprint=_footprint(graph, vision_bytes(vision)),
        vision=vision,
        start=start,
        graph=graph,
    )


def _footprint(graph: Graph, for_images: int) -> Footprint:
    layout, rows = native.cache_layout(graph), native.max_rows(graph)

    def cache_for(length: int) -> int:
        return layout.sequence_blocks(length, rows) * layout.block_bytes

    one = cache_for(graph.context_size)
    checkpoints = _USUAL_CHECKPOINTS * layout.checkpoint_blocks * layout.block_bytes
    usual = min(max(_USUAL_CACHE_BYTES, one + checkpoints), 4 * native.MAX_SEQUENCES * one)
    # An encoder keeps nothing, so it needs only a page to spare for each text of a step.
    for_a_step = cache_for(rows) + native.MAX_SEQUENCES * layout.block_bytes
    return Footprint(
        weights=graph.program.weight_bytes,
        scratch=native.scratch_bytes(graph) + for_images,
        context_size=graph.context_size,
        cache_for=cache_for,
        usual_cache=usual if graph.causal else for_a_step,
    )
