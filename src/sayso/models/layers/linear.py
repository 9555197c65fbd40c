"""Products with a weight matrix."""

from sayso._kernels import Activation
from sayso.models.adapter import Update
from sayso.models.graph import Buffer
from sayso.models.module import Module, Vector

ACTIVATIONS = {
    "silu": Activation.silu,
    "relu2": Activation.relu_squared,
    "gelu": Activation.gelu,
    "gelu_new": Activation.gelu_tanh,
    "gelu_pytorch_tanh": Activation.gelu_tanh,
}


def linear(
    module: Module,
    name: str,
    source: Buffer,
    out: Buffer | int,
    activation: Activation = Activation.identity,
    *,
    up: str | None = None,
    gate: Buffer | None = None,
    bias: Vector | None = None,
    exact: bool = False,
    heads: int = 1,
) -> Buffer:
    """activation(weight x + bias), times the projection `up` and the buffer `gate` if given.

    `out` is a buffer, or the width of one that is this projection's own. With `heads`, each part of
    the result comes from its own part of the source.
    """
    graph = module.graph
    target = graph.buffer(name, out) if isinstance(out, int) else out
    shape = target.width, source.width // heads
    if f"{name}.input_min" in module:
        gate = _clipped(module, up, source, graph.buffer(up, target.width)) if up else gate
        return _clipped(module, name, source, target, activation, gate)

    def matrix(name: str) -> int:
        return graph.matrix(module.tensor(f"{name}.weight", *shape), exact)

    graph.program.project(
        source.id,
        target.id,
        matrix(name),
        module.bias(name, target.width) if bias is None else bias,
        activation,
        up=matrix(up) if up else None,
        up_bias=module.bias(up, target.width) if up else None,
        gate=gate.id if gate else None,
        accumulate=target.accumulates,
        scale=target.scale,
        heads=heads,
        updates=updates_of(module, name, shape, exact) if heads == 1 else (),
        up_updates=updates_of(module, up, shape, exact) if up else (),
    )
    return target


def _clipped(
    module: Module,
    name: str,
    source: Buffer,
    target: Buffer,
    activation: Activation = Activation.identity,
    gate: Buffer | None = None,
) -> Buffer:
    """A product that was trained with bounds on what goes in and on what comes out."""
    graph, program = module.graph, module.graph.program

    def bounds(side: str) -> tuple[float, float]:
        low, high = (module.vector(f"{name}.{side}_{end}", 1)[0] for end in ("min", "max"))
        return float(low), float(high)

    inputs, outputs = graph.buffer("clipped", source.width), graph.buffer("to clip", target.width)
    matrix = graph.matrix(module.tensor(f"{name}.weight", target.width, source.width))
    program.clamp(source.id, inputs.id, *bounds("input"))
    program.project(inputs.id, outputs.id, matrix)
    program.clamp(outputs.id, target.id, *bounds("output"), activation, gate.id if gate else None)
    return target


def updates_of(module: Module, name: str, shape: tuple[int, int], exact: bool) -> list[Update]:
    """What the model's adapters add to a product's matrix."""
    return [
        adapter.of_product(module.graph, f"{module.prefix}{name}.weight", shape, exact)
        for adapter in module.adapters_of(f"{name}.weight")
    ]
