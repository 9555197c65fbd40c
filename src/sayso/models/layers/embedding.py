"""The two ends of a model: from tokens to states, and from states to logits."""

from sayso._kernels import Index
from sayso.models.graph import Buffer
from sayso.models.layers.linear import updates_of
from sayso.models.module import Module
from sayso.weights.tensor import Tensor

CLASSIFIERS = ("score.weight", "cls.output.weight")  # loading/rerankers.py reads them


def embed(
    model: Module,
    width: int | None,
    scale: float = 1.0,
    exact: bool = False,
    role: str = "hidden",
    image_scale: float = 1.0,
) -> Buffer:
    """Returns the residual stream, or a copy of its start under another `role`."""
    graph, table = model.graph, model.tensor("token_embd.weight", None, width)
    graph.vocabulary_size, graph.width = table.shape
    hidden = graph.buffer(role, graph.width)
    matrix = graph.once("token_embd", lambda: graph.matrix(table, exact))
    updates = [
        adapter.of_table(graph, "token_embd.weight", *table.shape)
        for adapter in model.adapters_of("token_embd.weight")
    ]
    graph.program.embed(matrix, hidden.id, scale, updates=updates)
    if graph.takes_images:
        graph.program.receive_rows(hidden.id, image_scale)
    return hidden


def add_rows(model: Module, table: Tensor, hidden: Buffer, by: Index) -> None:
    matrix = model.graph.matrix(table, exact=True)  # only looked up, so Q8_0 would save no time
    model.graph.program.embed(matrix, hidden.id, by=by, accumulate=True)


def unembed(
    model: Module, states: Buffer, exact: bool = False, scale: float = 1.0, cap: float = 0.0
) -> None:
    graph = model.graph
    graph.program.emit_states(states.id)
    is_tied = "output.weight" not in model and model.settings.get("tie_word_embeddings", None, True)
    if _has_no_head(model, is_tied):
        return
    name = "token_embd" if is_tied else "output"
    table = model.tensor(f"{name}.weight", graph.vocabulary_size, graph.width)
    matrix = graph.once(name, lambda: graph.matrix(table, exact))
    updates = updates_of(model, "output", (graph.vocabulary_size, graph.width), exact)
    graph.program.project(states.id, None, matrix, scale=scale, cap=cap, updates=updates)
    graph.generates = True


def _has_no_head(model: Module, is_tied: bool) -> bool:
    """A classifier's head took its place, or the file has the base model, whose names are bare."""
    if "output.weight" in model:
        return False
    is_bare = model.raw("token_embd.weight").name.startswith("embed_tokens.")
    return (is_bare and not is_tied) or any(name in model for name in CLASSIFIERS)
