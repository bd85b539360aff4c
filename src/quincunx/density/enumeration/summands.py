"""Taking a term apart, where it is a sum of arrays whose elements each depend on a few labels."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jax import Array

from quincunx.density.enumeration.dependence import Dependence
from quincunx.density.enumeration.evaluation import bind
from quincunx.density.enumeration.graph import Operation, Value, call, operations_behind
from quincunx.density.enumeration.labels import Entangled

_REARRANGEMENTS = ("concatenate", "reshape", "rev", "squeeze", "stack", "transpose")
_SUMS = (*_REARRANGEMENTS, "add", "broadcast_in_dim", "cumsum", "neg", "reduce_sum", "slice", "sub")


def summands(term: Value, dependence: Dependence) -> Iterator[Value]:
    """Arrays whose elements have the same total as the term's. Some may still be entangled."""
    pending: list[tuple[Value, Value | None]] = [(term, None)]  # With any weights.
    separable = _separable(term, dependence)
    while pending:
        value, weights = pending.pop()
        operation = value.operation if value.is_labelled else None
        if 0 in value.shape:
            continue
        if operation and weights is None and operation.name in _REARRANGEMENTS:
            pending += [(x, None) for x in operation.inputs]
        elif operation and (positions := separable.get(operation)):
            parts = [operation.inputs[position] for position in positions]
            pending += zip(parts, _weights_of_inputs(operation, positions, weights))
        else:
            yield value if weights is None else call(_weighted, weights, value)[0]


def _separable(term: Value, dependence: Dependence) -> dict[Operation, list[int]]:
    """The linear operations at or after which different labels are added, with `_linear_inputs`.

    Other sums stay whole, lest the -inf of one part hide the NaN of another.
    """
    found: dict[Operation, list[int]] = {}
    for operation in operations_behind([term], lambda x: not x.is_labelled):
        if positions := _linear_inputs(operation):
            (result,) = operation.outputs
            is_entangled = isinstance(dependence.slots(result), Entangled)
            follows_one = any(operation.inputs[at].operation in found for at in positions)
            if is_entangled or follows_one or dependence.routes[result].splits:
                found[operation] = positions
    return found


def _linear_inputs(operation: Operation) -> list[int]:
    """The positions of inputs that an operation is linear in, if those hold all its labels."""
    labelled = [position for position, x in enumerate(operation.inputs) if x.is_labelled]
    name, everything = operation.name, list(range(len(operation.inputs)))
    if not jnp.issubdtype(operation.outputs[0].dtype, jnp.floating):
        return []
    if operation.depth:
        return everything if name == "reduce_sum" else []
    if name in _SUMS:
        return everything
    if name == "select_n" and 0 not in labelled:
        return everything[1:]
    is_scaling = name in ("mul", "dot_general") or (name, labelled) == ("div", [0])
    same_type = operation.inputs[labelled[0]].dtype == operation.outputs[0].dtype
    return labelled if is_scaling and same_type and len(labelled) == 1 else []


def _weights_of_inputs(
    operation: Operation, positions: list[int], weights: Value | None
) -> list[Value]:
    (result,) = operation.outputs
    others = [at for at in range(len(operation.inputs)) if at not in positions]
    linear = [operation.inputs[at] for at in positions]

    def transposed(weights: Array, *fixed: Array) -> list[Array]:
        def function(*parts: Array) -> Array:
            arrays = dict(zip([*others, *positions], [*fixed, *parts]))
            return jnp.broadcast_to(
                _apply(operation, *map(arrays.get, sorted(arrays))), result.shape
            )

        types = (jax.ShapeDtypeStruct(x.shape, x.dtype) for x in linear)
        return list(jax.linear_transpose(function, *types)(weights))

    weights = weights or call(lambda: jnp.ones(result.shape, result.dtype))[0]
    return call(transposed, weights, *(operation.inputs[at] for at in others))


def _apply(operation: Operation, *arrays: Array | None) -> Array:
    if operation.depth:
        return jnp.sum(arrays[0], [operation.depth + axis for axis in operation.params["axes"]])
    if operation.name == "select_n":  # A stacked one may have scalars among its cases.
        arrays = tuple(jnp.broadcast_arrays(*arrays))
    return bind(operation, *arrays)[0]


def _weighted(weights: Array, value: Array) -> Array:
    """A weight of zero may stand for a mask, which hides even NaN."""
    return weights * jnp.where(weights == 0.0, 0.0, value)
