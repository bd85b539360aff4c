"""Deciding which leading axes of the parameters are a batch, and mapping a function over them."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from quincunx.model.custom.folding import MOVES
from quincunx.model.custom.nodes import Constant, Graph, Scan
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
        if whole is None:
            return _keeping_vectors(record, _readings(shapes, owners), ranks, member)
        if _is_batch_of(whole[0], member[0], batch, is_elementwise):
            return ranks, member
    if whole is None:
        assert error is not None
        raise error
    return whole_ranks, whole


def _keeping_vectors(
    record: Callable[[Ranks], Recorded],
    readings: Iterator[tuple[Ranks, Shape]],
    ranks: Ranks,
    member: Recorded,
) -> tuple[Ranks, Recorded]:
    """A weighted sum also runs on one weight, but what it can take as a vector is a vector."""

    def outline(program: Program) -> Any:
        return program.shape, program.terms_shape, [x.size for x, _ in program.graph.draws]

    for wider, _ in itertools.islice(readings, _MOST_TRIES):
        if wider != ranks and all(new in (old, old or 1) for new, old in zip(wider, ranks)):
            with suppress(Exception):
                other = record(wider)
                if outline(other[0]) == outline(member[0]):
                    ranks, member = wider, other
    return ranks, member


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
    if _mixing(whole.graph, batch) != _mixing(member.graph, batch):
        return False
    if _numbers(whole.graph) != _numbers(member.graph):
        return False
    draws = [[draw.size for draw, _ in x.graph.draws] for x in (whole, member)]
    has_own_draws = draws[0] == [size * math.prod(batch) for size in draws[1]]
    # A loop for scalars runs on arrays too, but only because its carry is widened.
    return has_own_draws or _carried(whole.graph) > _carried(member.graph)


def _mixing(graph: Graph, batch: Shape) -> Counter[Any]:
    """The lengths of the axes along which operations combine or pick elements.

    One as long as an axis of the batch may be that axis, so its place from the end counts too.
    """
    found: Counter[Any] = Counter()
    for node in graph.nodes:
        if isinstance(node, Scan):
            stacks = node.split(node.operands)[2] if node.length in batch else ()
            found += _mixing(node.body, batch)
            found["scan", node.length, *(len(x.shape) for x in stacks)] += 1
        elif node.equation is not None:
            for kind, shape, axis in _axes_used(node.equation):
                if shape[axis] > 1 and shape[axis] in batch:
                    found[kind, shape[axis], axis - len(shape)] += 1
                elif shape[axis] > 1 and kind != "pick":
                    found[kind, shape[axis]] += 1
    return found


def _axes_used(equation: Any) -> list[tuple[str, Shape, int]]:
    """What it does, to an operand of what shape, along which axis."""
    name, params = equation.primitive.name, equation.params
    shapes = [var.aval.shape for var in equation.invars]
    kind, numbers = "pick", params.get("dimension_numbers")
    axes: Any
    match name:
        case "dot_general":
            return [(name, x, axis) for x, axes in zip(shapes, numbers[0]) for axis in axes]
        case "slice" | "dynamic_slice" | "pad" | "dynamic_update_slice":
            part = shapes[1] if name == "dynamic_update_slice" else equation.outvars[0].aval.shape
            axes = np.flatnonzero(np.not_equal(shapes[0], part))
        case "gather":
            axes = numbers.start_index_map
        case _ if name.startswith("scatter"):
            axes = numbers.scatter_dims_to_operand_dims
        case "split" | "unstack":
            axes = [params["axis"]]
        case "rev":
            axes = params["dimensions"]
        case "transpose":  # Axes of different lengths cannot be mistaken for each other.
            moved = [to for to, axis in enumerate(params["permutation"]) if to != axis]
            axes = [axis for axis in moved if shapes[0].count(shapes[0][axis]) > 1]
        case _ if name in MOVES or not shapes:
            axes = []
        case _:
            single = [params[key] for key in ("axis", "dimension") if key in params]
            kind, axes = name, params.get("axes", single)
    return [(kind, shapes[0], axis) for axis in axes]


def _numbers(graph: Graph) -> set[bytes]:
    """Its constants, which differ if it computes with the size of a parameter."""
    arrays = [x.value for x in graph.nodes if isinstance(x, Constant) and x.is_float]
    arrays += [x for draw, _ in graph.draws for x in draw.marker.leaves if x is not None]
    found = {np.unique(x).astype(float).tobytes() for x in arrays}
    return found.union(*(_numbers(x.body) for x in graph.nodes if isinstance(x, Scan)))


def _carried(graph: Graph) -> int:
    scans = (node for node in graph.nodes if isinstance(node, Scan))
    return sum(x.size for scan in scans for x in scan.split(scan.operands)[1])
