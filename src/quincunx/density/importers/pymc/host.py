"""Running an Op's own Python code: now if its inputs are known, else whenever the model runs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
import pytensor
from jax import Array
from pytensor.gradient import NullTypeGradError

from quincunx.density.importers.pymc.graphs import Expression, stabilised, without_compilers
from quincunx.errors import ModelError
from quincunx.host import on_host
from quincunx.probability.arrays import Shape, is_traced

# From some inputs, their values and some outputs, to the values of those.
Evaluate = Callable[[Sequence[Expression], Sequence[Any], Sequence[Expression]], list[Any]]


def wide_type(x: Expression) -> Any:
    """All arithmetic is in 64 bits, whatever `floatX` is. None if `x` is not an array."""
    dtype = np.dtype(x.type.dtype) if hasattr(x.type, "dtype") else np.dtype(object)
    return {"b": np.bool_, "i": np.int64, "u": np.int64, "f": np.float64, "c": np.complex128}.get(
        dtype.kind
    )


def perform(node: Any, inputs: Sequence[Any]) -> list[Any]:
    def declared(x: Expression, value: Any) -> Any:
        is_array = isinstance(value, np.ndarray | np.generic | jax.Array)
        return x.type.filter(np.asarray(value, x.type.dtype)) if is_array else value

    results: list[list[Any]] = [[None] for _ in node.outputs]
    with np.errstate(all="ignore"):
        node.op.prepare_node(node, None, None, "py")
        node.op.perform(node, list(map(declared, node.inputs, inputs)), results)
    return [result for (result,) in results]


def call_back(node: Any, inputs: Sequence[Any], evaluate: Evaluate) -> list[Array]:
    """The outputs of an Op that exists only in Python, with the gradient that it defines."""
    node = node.op.make_node(*(x.type() for x in node.inputs))
    shapes = output_shapes(node, node.outputs, inputs, evaluate)
    types = [jax.ShapeDtypeStruct(shape, wide_type(x)) for x, shape in zip(node.outputs, shapes)]
    free = [at for at, x in enumerate(inputs) if is_traced(x)]

    def whole(values: Sequence[Any]) -> list[Any]:
        return [dict(zip(free, values)).get(at, x) for at, x in enumerate(inputs)]

    def run(*values: Array) -> list[Array]:
        return on_host(lambda *arrays: perform(node, whole(arrays)), types, *values)

    def backward(saved: Any, cotangents: Sequence[Array]) -> tuple[Array | None, ...]:
        values, results = saved
        real = [node.inputs[at] for at in free if wide_type(node.inputs[at]) is np.float64]
        seeds = {x: x.type() for x in node.outputs if wide_type(x) is np.float64}
        given = [value for x, value in zip(node.outputs, cotangents) if x in seeds]
        slopes = evaluate(
            [*node.inputs, *node.outputs, *seeds.values()],
            [*whole(values), *results, *given],
            _gradients(node, real, seeds),
        )
        return tuple(dict(zip(real, slopes)).get(node.inputs[at]) for at in free)

    def forward(*values: Array) -> tuple[list[Array], Any]:
        results = run(*values)
        return results, (values, results)

    function = jax.custom_vjp(run)
    function.defvjp(forward, backward)
    return function(*(inputs[at] for at in free))


def output_shapes(
    node: Any, outputs: Sequence[Expression], inputs: Sequence[Any], evaluate: Evaluate
) -> list[Shape]:
    """By the Op's own rule, or else from a trial run. The node's inputs are placeholders."""
    shapes = evaluate(node.inputs, stand_ins(inputs), stabilised([x.shape for x in outputs]))
    return [tuple(map(int, shape)) for shape in shapes]


def stand_ins(inputs: Sequence[Any]) -> list[Any]:
    return [np.ones(x.shape, x.dtype) if is_traced(x) else x for x in inputs]


def _gradients(node: Any, inputs: list[Expression], seeds: dict[Any, Any]) -> list[Expression]:
    gradient = partial(pytensor.grad, None, known_grads=seeds, disconnected_inputs="ignore")
    try:
        with without_compilers():
            return list(gradient(inputs))
    except (NotImplementedError, NullTypeGradError, AttributeError) as error:
        raise ModelError(
            f"The PyTensor Op {node.op} has no gradient, which Quincunx needs. Define one, or "
            "write the function in JAX and wrap it with pytensor.wrap_jax."
        ) from error
