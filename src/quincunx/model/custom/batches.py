"""Deciding which leading axes of the parameters are a batch, and mapping a function over them."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from quincunx.model.custom.nodes import Elementwise, Graph, Moved, Operation, Scan
from quincunx.model.custom.program import Program
from quincunx.probability.arrays import Numeric, Shape, common_shape, split_shape

Ranks = tuple[int, ...]  # For each array, how many of its last axes belong to one draw.
Recorded = tuple[Program, list[jax.Array]]

_MOST_READINGS = 4096
_MOST_TRIES = 24


def batch_of(shapes: Sequence[Shape], ranks: Ranks) -> Shape | None:
    return common_shape(*(split_shape(shape, rank)[0] for shape, rank in zip(shapes, ranks)))


def over_batch(function: Callable[..., Any], arrays: Sequence[Numeric], ranks: Ranks) -> Any:
    """`function` of each member of the batch. An array that members share is not copied."""
    shapes = [np.shape(x) for x in arrays]
    batch = batch_of(shapes, ranks) or ()
    # Each array's batch axes, counted from the last.
    owned = [
        dict(enumerate(split_shape(shape, rank)[0][::-1])) for shape, rank in zip(shapes, ranks)
    ]
    for axis, size in enumerate(batch[::-1]):
        function = jax.vmap(function, tuple(0 if own.get(axis) == size else None for own in owned))
    shared = [
        tuple(len(own) - 1 - axis for axis, size in own.items() if size != batch[-1 - axis])
        for own in owned
    ]
    return function(*map(jnp.squeeze, arrays, shared))


def find_ranks(
    record: Callable[[Ranks], Recorded], shapes: Sequence[Shape], owners: Sequence[int]
) -> tuple[Ranks, Recorded]:
    """The reading of the parameters with the largest batch that the function allows.

    `owners` tells which parameter each array is in. Arrays of one shape in one are read alike.
    """
    whole_ranks, whole, error = tuple(map(len, shapes)), None, None
    try:
        whole = record(whole_ranks)
    except Exception as raised:  # Whatever code that is written for scalars does with arrays.
        error = raised
    is_elementwise = whole is not None and bool(whole[0].terms_shape)
    readings = (
        (ranks, batch)
        for ranks, batch in _readings(shapes, owners)
        if whole is None or not Counter(batch) - Counter(whole[0].shape)
    )
    for ranks, batch in itertools.islice(readings, _MOST_TRIES):
        try:
            member = record(ranks)
        except Exception:
            continue
        if whole is None or _is_batch_of(whole[0], member[0], batch, is_elementwise):
            return ranks, member
    if whole is None:
        assert error is not None
        raise error
    return whole_ranks, whole


def _readings(shapes: Sequence[Shape], owners: Sequence[int]) -> Iterator[tuple[Ranks, Shape]]:
    groups = list(dict.fromkeys(zip(owners, shapes)))
    choices = itertools.product(*(range(len(shape) + 1) for _, shape in groups))
    for choice in sorted(itertools.islice(choices, _MOST_READINGS), key=sum):
        ranks = tuple(choice[groups.index(group)] for group in zip(owners, shapes))
        if batch := batch_of(shapes, ranks):
            yield ranks, batch


def _is_batch_of(whole: Program, member: Program, batch: Shape, is_elementwise: bool) -> bool:
    """Whether the function does to whole arrays what it does to each member on its own."""
    if Counter(whole.shape) != Counter(batch + member.shape):
        return False
    if is_elementwise:  # A supplied log density has one term for each member.
        return whole.terms_shape == batch and member.terms_shape == ()
    if _mixing(whole.graph) != _mixing(member.graph):
        return False
    draws = [[draw.size for draw, _ in x.graph.draws] for x in (whole, member)]
    has_own_draws = draws[0] == [size * math.prod(batch) for size in draws[1]]
    # A loop for scalars runs on arrays too, but only because its carry is widened.
    return has_own_draws or _carried(whole.graph) > _carried(member.graph)


def _mixing(graph: Graph) -> Counter[Any]:
    """The operations that combine different elements, and how many each combines."""
    found: Counter[Any] = Counter()
    for node in graph.nodes:
        if isinstance(node, Scan):
            found += Counter([node.length]) + _mixing(node.body)
        elif isinstance(node, Operation) and not isinstance(node, Elementwise):
            found.update((node.name, size) for size in _combined_sizes(node) if size > 1)
        elif isinstance(node, Moved) and node.origin.name in ("rev", "flip", "roll_static"):
            found[node.origin.name] += 1
    return found


def _combined_sizes(node: Operation) -> list[int]:
    params = node.params
    if node.name == "dot_general":
        axes = params["dimension_numbers"][0][0]
    else:
        axes = params.get("axes", [params[key] for key in ("axis", "dimension") if key in params])
    return [node.operands[0].shape[axis] for axis in axes]


def _carried(graph: Graph) -> int:
    scans = (node for node in graph.nodes if isinstance(node, Scan))
    return sum(x.size for scan in scans for x in scan.split(scan.operands)[1])
