"""Constructors of loops, branches and calls. `level` is that of the body's parameters."""

from collections.abc import Callable, Sequence

import numpy as np

from quincunx.compiler.graph.nodes import (
    DATA,
    Along,
    Node,
    Op,
    Region,
    captured,
    node,
    overwritten,
    predecessor,
)
from quincunx.compiler.graph.operations import INDEX, apply, gather, reduce, write
from quincunx.compiler.graph.views import broadcast, constant, empty, parameter

Body = Callable[[list[Node]], list[Node]]

_NO_VALUE = np.dtype("V0")


def while_loop(
    level: int, go_on: Callable[[list[Node]], Node], body: Body, carries: list[Node]
) -> list[Node]:
    """Under `vmap`, `go_on` covers the leading axes of the carries, and each entry stops alone."""
    carries = [*carries, go_on(carries)]
    *parameters, active = _parameters(level, carries)
    results = body(parameters)
    if active.ndim:
        results = [
            apply("select", broadcast(active, new.shape, range(active.ndim)), new, old)
            for new, old in zip(results, parameters)
        ]
    still_active = go_on(results)
    region = Region(level, (*parameters, active), (*results, still_active, _any(still_active)))
    return _control(Op.WHILE, carries, _any(carries[-1]), [region])[:-1]


def scan(
    level: int,
    step: Callable[[list[Node], list[Node]], list[Node]],
    carries: list[Node],
    inputs: list[Node],
    length: int,
    reverse: bool,
) -> list[Node]:
    """The last carries, then the stacked outputs. `step` returns its carries, then its outputs."""
    count = len(carries)
    time = parameter(level, count, INDEX, ())
    rows = [gather(x, x.shape[1:], _row(x), {0: time}) for x in inputs]
    results = step(_parameters(level, carries), rows)
    stacks = [empty(y.dtype, (length, *y.shape)) for y in results[count:]]
    first, last, stride = (length - 1, 0, -1) if reverse else (0, length - 1, 1)
    initial = [*carries, constant(first, INDEX), *stacks]
    parameters = _parameters(level, initial)
    filled = [
        write(stack, y, _row(stack), {0: time})
        for stack, y in zip(parameters[count + 1 :], results[count:])
    ]
    ends = (*results[:count], apply("add", time, stride), *filled, apply("ne", time, last))
    region = Region(level, tuple(parameters), ends)
    final = _control(Op.WHILE, initial, constant(length > 0, bool), [region])
    return final[:count] + final[count + 1 :]


def switch(level: int, index: Node, branches: Sequence[Body], operands: list[Node]) -> list[Node]:
    """Runs one branch. `index` must be within range."""
    if index.value is not None:
        return branches[int(index.value)](operands)
    # Work on anything but a parameter would be moved out of the branch and always done. That is
    # only a gain for data.
    carries = [x for x in dict.fromkeys(operands) if x.level > DATA]
    inside = dict(zip(carries, _parameters(level, carries)))
    outcomes = [branch([inside.get(x, x) for x in operands]) for branch in branches]

    # A result reuses the carry that some branch updates or passes on, so that nothing is copied.
    unclaimed = {x: position for position, x in enumerate(inside.values())}
    positions = []
    for alternatives in zip(*outcomes):
        origins = (origin for origin in map(_origin, alternatives) if origin in unclaimed)
        if (origin := next(origins, None)) is None:
            carries.append(empty(alternatives[0].dtype, alternatives[0].shape))
        positions.append(len(carries) - 1 if origin is None else unclaimed.pop(origin))

    parameters = tuple(_parameters(level, carries))
    regions = []
    for outcome in outcomes:
        changed = dict(zip(positions, outcome))
        results = tuple(changed.get(position, x) for position, x in enumerate(parameters))
        regions.append(Region(level, parameters, results))
    final = _control(Op.SWITCH, carries, index, regions)
    return [final[position] for position in positions]


def call(symbol: str | None, operands: list[Node], written: tuple[int, ...]) -> list[Node]:
    """The operands at the `written` positions, after a foreign function has overwritten them."""
    called = node(Op.CALL, operands, _NO_VALUE, (), (symbol, written))
    return [result(called, position) for position in written]


def _control(op: Op, carries: list[Node], selector: Node, regions: list[Region]) -> list[Node]:
    outside = captured((x for region in regions for x in region.results), regions[0].level)
    control = node(op, (*carries, selector, *outside), _NO_VALUE, (), tuple(regions))
    changed = set(overwritten(control))
    return [result(control, at) if at in changed else x for at, x in enumerate(carries)]


def result(source: Node, position: int) -> Node:
    operand = source.args[position]
    if operand.size == 0:
        return operand
    return node(Op.RESULT, (source,), operand.dtype, operand.shape, position)


def _parameters(level: int, carries: list[Node]) -> list[Node]:
    return [parameter(level, position, x.dtype, x.shape) for position, x in enumerate(carries)]


def _any(flags: Node) -> Node:
    return reduce("or", flags, range(flags.ndim))


def _row(stack: Node) -> list[Along]:
    return [Along(None), *map(Along, range(stack.ndim - 1))]


def _origin(array: Node) -> Node:
    while array.op is not Op.RESHAPE and (earlier := predecessor(array)) is not None:
        array = earlier
    return array
