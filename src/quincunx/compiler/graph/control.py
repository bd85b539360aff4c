"""Constructors of loops, branches and calls. `level` is that of the body's parameters."""

from collections.abc import Callable, Sequence

from quincunx.compiler.graph.iteration import iterate
from quincunx.compiler.graph.nodes import (
    DATA,
    NO_VALUE,
    Node,
    Op,
    Region,
    captured,
    node,
    overwritten,
    predecessor,
)
from quincunx.compiler.graph.operations import apply, reduce
from quincunx.compiler.graph.views import broadcast, empty, parameter

Body = Callable[[list[Node]], list[Node]]


def while_loop(
    level: int, go_on: Callable[[list[Node]], Node], body: Body, carries: list[Node]
) -> list[Node]:
    """Under `vmap`, `go_on` covers the leading axes of the carries, and each entry stops alone."""
    carries = [*carries, go_on(carries)]
    *parameters, active = parameters_for(level, carries)
    results = body(parameters)
    if active.ndim:
        results = [
            apply("select", broadcast(active, new.shape, range(active.ndim)), new, old)
            for new, old in zip(results, parameters)
        ]
    still_active = go_on(results)
    updates = [*results, still_active]
    final = iterate(level, carries, updates)
    return (final or loop(level, carries, updates, _any(carries[-1]), _any(still_active)))[:-1]


def loop(
    level: int,
    carries: list[Node],
    updates: list[Node],
    enter: Node,
    go_on: Node,
    length: int | None = None,
) -> list[Node]:
    """`updates` and `go_on` are computed from `parameters_for(level, carries)`."""
    region = Region(level, tuple(parameters_for(level, carries)), (*updates, go_on), length)
    return _control(Op.WHILE, carries, enter, [region])


def switch(level: int, index: Node, branches: Sequence[Body], operands: list[Node]) -> list[Node]:
    """Runs one branch. `index` must be within range."""
    if index.value is not None:
        return branches[int(index.value)](operands)
    # Work on anything but a parameter would be moved out of the branch and always done. That is
    # only a gain for data.
    carries = [x for x in dict.fromkeys(operands) if x.level > DATA]
    inside = dict(zip(carries, parameters_for(level, carries)))
    outcomes = [branch([inside.get(x, x) for x in operands]) for branch in branches]

    # A result reuses the carry that some branch updates or passes on, so that nothing is copied.
    unclaimed = {x: position for position, x in enumerate(inside.values())}
    positions = []
    for alternatives in zip(*outcomes):
        origins = (origin for origin in map(_origin, alternatives) if origin in unclaimed)
        if (origin := next(origins, None)) is None:
            carries.append(empty(alternatives[0].dtype, alternatives[0].shape))
        positions.append(len(carries) - 1 if origin is None else unclaimed.pop(origin))

    parameters = tuple(parameters_for(level, carries))
    regions = []
    for outcome in outcomes:
        changed = dict(zip(positions, outcome))
        results = tuple(changed.get(position, x) for position, x in enumerate(parameters))
        regions.append(Region(level, parameters, results))
    final = _control(Op.SWITCH, carries, index, regions)
    return [final[position] for position in positions]


def call(symbol: str | None, operands: list[Node], written: tuple[int, ...]) -> list[Node]:
    """The operands at the `written` positions, after a foreign function has overwritten them."""
    called = node(Op.CALL, operands, NO_VALUE, (), (symbol, written))
    return [result(called, position) for position in written]


def _control(op: Op, carries: list[Node], selector: Node, regions: list[Region]) -> list[Node]:
    outside = captured((x for region in regions for x in region.results), regions[0].level)
    control = node(op, (*carries, selector, *outside), NO_VALUE, (), tuple(regions))
    changed = set(overwritten(control))
    return [result(control, at) if at in changed else x for at, x in enumerate(carries)]


def result(source: Node, position: int) -> Node:
    operand = source.args[position]
    if operand.size == 0:
        return operand
    return node(Op.RESULT, (source,), operand.dtype, operand.shape, position)


def parameters_for(level: int, carries: list[Node]) -> list[Node]:
    return [parameter(level, position, x.dtype, x.shape) for position, x in enumerate(carries)]


def _any(flags: Node) -> Node:
    return reduce("or", flags, range(flags.ndim))


def _origin(array: Node) -> Node:
    while array.op is not Op.RESHAPE and (earlier := predecessor(array)) is not None:
        array = earlier
    return array
