"""The graph's printer and verifier."""

from collections.abc import Iterator, Sequence

from quincunx.compiler.graph.nodes import ARGUMENTS, Address, Node, Op, Shape, walk
from quincunx.compiler.graph.operations import BOOL, INDEX

_WITH_REGIONS = (Op.ITERATE, Op.WHILE, Op.SWITCH)


def show(results: Sequence[Node]) -> str:
    """One line for each node. Two graphs print alike only if they are alike."""
    names: dict[Node, str] = {}

    def lines(results: Sequence[Node], level: int, indent: str) -> Iterator[str]:
        for x in walk(results, lambda x: x not in names):
            if x in names:
                continue
            is_control = x.op in _WITH_REGIONS
            detail = x.value if x.op is Op.CONSTANT else "" if is_control else x.detail
            names[x] = f"%{len(names)}"
            operands = " ".join(names[arg] for arg in x.args)
            yield f"{indent}{names[x]}: {_type(x)} = {x.op.name.lower()} {operands} {detail}"
            for region in x.detail if is_control else ():
                yield from lines(region.results, region.level, indent + "  ")
        yield f"{indent}return at level {level}: {' '.join(names[x] for x in results)}"

    return "\n".join(lines(results, ARGUMENTS, ""))


def verify(results: Sequence[Node], level: int = ARGUMENTS) -> None:
    """Raises AssertionError if a node is ill-typed, out of bounds or out of scope."""
    for x in walk(results, lambda x: x.level >= level or level == ARGUMENTS):
        if x.level > level or not _is_well_formed(x):
            operands = ", ".join(map(_type, x.args))
            raise AssertionError(f"Malformed node: {_type(x)} = {x.op.name}({operands}).")
        if x.op in _WITH_REGIONS:
            for region in x.detail:
                verify(region.results, region.level)


def _is_well_formed(x: Node) -> bool:
    match x.op:
        case Op.MAP | Op.RECURRENCE:
            typed = x.args[1:] if x.detail == "select" else x.args
            same_shape = all(arg.shape == x.shape for arg in x.args)
            return same_shape and len({arg.dtype for arg in typed}) == 1
        case Op.VIEW:
            source = x.args[0]
            return source.op is not Op.VIEW and _fits(Address(x.detail), source, x.shape, ())
        case Op.RESHAPE:
            return x.size == x.args[0].size
        case Op.REDUCE:
            kept = (size for axis, size in enumerate(x.args[0].shape) if axis not in x.detail[1])
            return x.shape == tuple(kept)
        case Op.GATHER:
            return _fits(x.detail, x.args[0], x.shape, x.args[1:])
        case Op.WRITE:
            base, values, mask, *indices = x.args
            well_typed = (values.dtype, mask.dtype, mask.shape) == (base.dtype, BOOL, values.shape)
            return well_typed and _fits(x.detail[0], base, values.shape, indices)
        case Op.WHILE | Op.SWITCH:
            return all(
                _type(carry) == _type(parameter) == _type(result)
                for region in x.detail
                for carry, parameter, result in zip(x.args, region.parameters, region.results)
            )
    return True


def _fits(address: Address, array: Node, domain: Shape, indices: Sequence[Node]) -> bool:
    if (len(address.along), len(address.indexed)) != (array.ndim, len(indices)):
        return False
    for along, size in zip(address.along, array.shape):
        span = 0 if along.axis is None else along.step * (domain[along.axis] - 1)
        if not (0 <= along.start < size and 0 <= along.start + span < size):
            return False
    return all((index.dtype, index.shape) == (INDEX, domain) for index in indices)


def _type(x: Node) -> str:
    return f"{x.dtype.name}{list(x.shape)}"
