"""Adding to a model's plan what drafts for it: a smaller model, or its own MTP head."""

import logging
from collections.abc import Callable
from dataclasses import replace

from sayso._kernels import Program
from sayso.engine.drafts.drafter import Drafter
from sayso.engine.drafts.readers import HEAD_BACKLOG, MOST_GUESSES, HeadReader, ModelReader, Reader
from sayso.errors import ModelError
from sayso.loading.budget import Footprint
from sayso.loading.metadata import check_metadata
from sayso.loading.native import processor_for, quantizes, read_matrices
from sayso.loading.plan import Plan, Progress, Started
from sayso.loading.runtimes import plan_runtime
from sayso.loading.settings import LoadSettings
from sayso.loading.vocabularies import read_vocabulary
from sayso.models import mtp
from sayso.models.graph import Graph
from sayso.models.registry import describe
from sayso.runtimes import native
from sayso.runtimes.native import NativeRuntime
from sayso.runtimes.protocol import LARGEST_GUESSING_BATCH
from sayso.text.vocabulary import Vocabulary
from sayso.weights.checkpoint import Checkpoint
from sayso.weights.locate import locate

_log = logging.getLogger("sayso")

_CONTEXT_SIZE = 4096  # beyond it, a draft's attention costs more than the further context tells it
_USUAL_LENGTH = 512


def plan_with_draft(checkpoint: Checkpoint, settings: LoadSettings) -> Plan:
    if settings.model_draft is None or not settings.speculation:
        if settings.model_draft is not None:
            _log.warning("The draft model is not loaded, because of --no-speculation.")
        plan = plan_runtime(checkpoint, settings)
        try:
            return _with_head(plan, settings) if settings.speculation else plan
        except (ModelError, ValueError) as error:  # nobody has asked for it
            _log.warning("The model's MTP head is left out: %s", error)
            return plan
    name, draft = locate(settings.model_draft)
    is_head = mtp.is_head_alone(draft)
    plan = plan_runtime(mtp.joined(checkpoint, draft) if is_head else checkpoint, settings)
    try:
        if plan.graph and not plan.graph.generates:
            raise ModelError("The model only makes embeddings.")
        if is_head and not (plan.graph and plan.graph.describe_head):
            raise ModelError("It is an MTP head that sayso's kernels cannot run with this model.")
        return _with_head(plan, settings) if is_head else _with_model(plan, name, draft, settings)
    except (ModelError, ValueError) as error:
        raise ModelError(f"{name} cannot be its draft model. {error}") from error


def _with_head(plan: Plan, settings: LoadSettings) -> Plan:
    if not plan.graph or not plan.graph.describe_head:
        return plan
    graph = _new_graph(plan, plan.graph.quantizes, settings)
    plan.graph.describe_head(graph)

    def reader(started: Started, cache_bytes: int) -> Reader:
        assert isinstance(started.runtime, NativeRuntime)
        head = NativeRuntime(graph, cache_bytes, (), LARGEST_GUESSING_BATCH, reuses=False)
        return HeadReader(head, started.runtime)

    backlogs = LARGEST_GUESSING_BATCH * HEAD_BACKLOG * graph.width * 4
    return _joined(plan, graph, "its MTP head", reader, backlogs)


def _with_model(plan: Plan, name: str, draft: Checkpoint, settings: LoadSettings) -> Plan:
    check_metadata(draft)
    graph = _new_graph(plan, quantizes(draft, settings), settings)
    describe(draft, graph)
    if not graph.generates:
        raise ModelError("It only makes embeddings.")
    brings_none = draft.architecture.startswith("rwkv")
    vocabulary = read_vocabulary(draft, settings.tokenizer if brings_none else None)
    if plan.vocabulary:
        _compare(plan.vocabulary, vocabulary)
    unchecked = None if plan.vocabulary else vocabulary  # until libllama has read the model's

    def reader(started: Started, cache_bytes: int) -> Reader:
        if unchecked:
            _compare(started.vocabulary, unchecked)
        ends = started.vocabulary.message_ends()
        return ModelReader(NativeRuntime(graph, cache_bytes, ends, LARGEST_GUESSING_BATCH))

    return _joined(plan, graph, name, reader)


def _new_graph(plan: Plan, quantizes: bool, settings: LoadSettings) -> Graph:
    longest = min(plan.footprint.context_size + MOST_GUESSES, _CONTEXT_SIZE)
    program = Program(processor_for(settings))
    return Graph(program, quantizes, lambda trained, usual, _: min(usual or trained, longest))


def _compare(ours: Vocabulary, draft: Vocabulary) -> None:
    """Models of one family may differ in their added tokens, and in the spare rows after them."""
    added = {*ours.added.values(), *draft.added.values()}
    for token, pieces in enumerate(zip(ours.pieces, draft.pieces, strict=False)):
        if pieces[0] != pieces[1] and all(pieces) and token not in added:
            wanted, found = (piece.decode(errors="backslashreplace") for piece in pieces)
            raise ModelError(
                f"The draft has another vocabulary: token {token} is {found!r} in it, but "
                f"{wanted!r} in the model. Take a smaller model of the same family."
            )


def _joined(
    plan: Plan, graph: Graph, name: str, reader: Callable[[Started, int], Reader], scratch: int = 0
) -> Plan:
    own, start_own = plan.footprint, plan.start
    layout, rows = native.cache_layout(graph), native.max_rows(graph)

    def cache_for(length: int) -> int:
        longest = min(length + MOST_GUESSES, graph.context_size)
        return layout.sequence_blocks(longest, rows) * layout.block_bytes

    least = cache_for(own.context_size)
    further = LARGEST_GUESSING_BATCH * cache_for(min(own.context_size, _USUAL_LENGTH))
    both: Footprint = replace(
        own,
        weights=own.weights + graph.program.weight_bytes,
        scratch=own.scratch + native.scratch_bytes(graph, LARGEST_GUESSING_BATCH) + scratch,
        cache_for=lambda length: own.cache_for(length) + cache_for(length),
        usual_cache=max(own.usual_cache, own.least_cache) + least + further,
    )

    def start(cache_bytes: int, progress: Progress) -> Started:
        spare = min(cache_bytes, both.usual_cache) - both.least_cache
        share = least + further * spare // (both.usual_cache - both.least_cache)
        first = own.weights / both.weights
        started = start_own(cache_bytes - share, lambda done: progress(first * done))
        read_matrices(graph, lambda done: progress(first + (1 - first) * done))
        special = started.vocabulary.added.values()
        drafter = Drafter(reader(started, share), started.processor, special)
        return replace(started, drafter=drafter, draft_name=name)

    return replace(plan, footprint=both, start=start)
