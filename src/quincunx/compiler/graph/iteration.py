"""Loops that treat every element alone, as `vmap` makes of a loop on scalars.

Such a loop becomes an elementwise operation. Its carries then stay in registers, and each vector
of elements stops when its own slowest has.
"""

from collections.abc import Sequence

from quincunx.compiler.graph.nodes import NO_VALUE, Node, Op, Region, node, walk
from quincunx.compiler.graph.views import constant, parameter, reshape, squeezed


def iterate(level: int, carries: list[Node], updates: Sequence[Node]) -> list[Node] | None:
    """The final carries, or None if elements interact. The last carry says which go on."""
    shape = carries[-1].shape
    body = walk(updates, lambda x: x.level == level)
    is_alike = carries[-1].size > 1 and all(x.shape == shape for x in carries)
    if not (is_alike and all(_is_elementwise(x) for x in body if x.level == level)):
        return None

    operands, scalars = list(carries), {}
    for x in body:
        if x.value is not None:
            scalars[x] = constant(x.value, x.dtype)
        elif x.level < level:
            scalars[x] = parameter(level, len(operands), x.dtype, ())
            operands.append(x)
        elif x.op is Op.VIEW:
            scalars[x] = scalars[x.root]
        else:
            scalars[x] = node(x.op, [scalars[arg] for arg in x.args], x.dtype, (), x.detail)

    parameters = tuple(parameter(level, at, x.dtype, ()) for at, x in enumerate(operands))
    region = Region(level, parameters, tuple(scalars[x] for x in updates))
    domain = squeezed(shape)
    loop = node(Op.ITERATE, [reshape(x, domain) for x in operands], NO_VALUE, domain, (region,))
    fields = (node(Op.FIELD, [loop], x.dtype, domain, at) for at, x in enumerate(carries))
    return [reshape(x, shape) for x in fields]


def _is_elementwise(x: Node) -> bool:
    if x.op is not Op.VIEW:
        return x.op in (Op.MAP, Op.PARAMETER)
    # Only a view that adds or drops axes of length one keeps every element in its place.
    moving = [along for along in x.along if along.axis is not None]
    is_in_order = moving == sorted(moving) and all(along.step == 1 for along in moving)
    extents = tuple(x.shape[along.axis or 0] for along in moving)
    return is_in_order and extents == squeezed(x.root.shape) == squeezed(x.shape)
