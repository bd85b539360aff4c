"""Taking a term apart, where it is a sum of arrays whose elements each depend on a few labels."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jax import Array

from quincunx.dataflow import Step, Value
from quincunx.density.enumeration.dependence import Dependence
from quincunx.density.enumeration.graph import call, steps_back_to
from quincunx.density.enumeration.labels import Entangled

_REARRANGEMENTS = ("concatenate", "reshape", "rev", "squeeze", "stack", "transpose")
_SUMS = (*_REARRANGEMENTS, "add", "broadcast_in_dim", "cumsum", "neg", "reduce_sum", "slice", "sub")


def summands(term: Value, dependence: Dependence) -> Iterator[Value]:
    """Arrays whose elements have the same total as the term's. Some may still be entangled."""
    pending: list[tuple[Value, Value | None]] = [(term, None)]  # With any weights.
    separable = _separable(term, dependence)
    while pending:
        value, weights = pending.pop()
        step = value.step if value.is_marked else None
        if 0 in value.shape:
            continue
        if step and weights is None and step.name in _REARRANGEMENTS:
            pending += [(x, None) for x in step.args]
        elif step and (positions := separable.get(step)):
            parts = [step.args[position] for position in positions]
            pending += zip(parts, _weights_of_inputs(step, positions, weights))
        else:
            yield value if weights is None else call(_weighted, weights, value)[0]


def _separable(term: Value, dependence: Dependence) -> dict[Step, list[int]]:
    """The linear operations at or after which different labels are added, with `_linear_inputs`.

    Other sums stay whole, lest the -inf of one part hide the NaN of another.
    """
    found: dict[Step, list[int]] = {}
    for step in steps_back_to(lambda x: not x.is_marked, [term]):
        if positions := _linear_inputs(step):
            (result,) = step.results
            is_entangled = isinstance(dependence.slots(result), Entangled)
            follows_one = any(step.args[at].step in found for at in positions)
            if is_entangled or follows_one or dependence.routes[result].splits:
                found[step] = positions
    return found


def _linear_inputs(step: Step) -> list[int]:
    """The positions of inputs that an operation is linear in, if those hold all its labels."""
    labelled = [position for position, x in enumerate(step.args) if x.is_marked]
    name, everything = step.name, list(range(len(step.args)))
    if not jnp.issubdtype(step.results[0].dtype, jnp.floating):
        return []
    if step.depth:
        return everything if name == "reduce_sum" else []
    if name in _SUMS:
        return everything
    if name == "select_n" and 0 not in labelled:
        return everything[1:]
    is_scaling = name in ("mul", "dot_general") or (name, labelled) == ("div", [0])
    same_type = step.args[labelled[0]].dtype == step.results[0].dtype
    return labelled if is_scaling and same_type and len(labelled) == 1 else []


def _weights_of_inputs(step: Step, positions: list[int], weights: Value | None) -> list[Value]:
    (result,) = step.results
    others = [at for at in range(len(step.args)) if at not in positions]
    linear = [step.args[at] for at in positions]

    def transposed(weights: Array, *fixed: Array) -> list[Array]:
        def function(*parts: Array) -> Array:
            arrays = dict(zip([*others, *positions], [*fixed, *parts]))
            return _apply(step, *(arrays[at] for at in sorted(arrays)))

        types = (jax.ShapeDtypeStruct(x.shape, x.dtype) for x in linear)
        return list(jax.linear_transpose(function, *types)(weights))

    weights = weights or call(lambda: jnp.ones(result.shape, result.dtype))[0]
    return call(transposed, weights, *(step.args[at] for at in others))


def _apply(step: Step, *arrays: Array) -> Array:
    if step.depth:
        return jnp.sum(arrays[0], [step.depth + axis for axis in step.params["axes"]])
    result: Array = step.bind(*arrays)[0]
    return result


def _weighted(weights: Array, value: Array) -> Array:
    """A weight of zero may stand for a mask, which hides even NaN."""
    return weights * jnp.where(weights == 0.0, 0.0, value)
