"""The loop IR's printer and verifier."""

from collections.abc import Iterator

from quincunx.compiler.loops.ir import BOOL, INDEX, NOTHING, POINTER, Builder, Value

_SAME_TYPE = {"add", "sub", "mul", "div", "rem", "and", "or", "xor", "shl", "shr", "neg"}
_COMPARISONS = {"lt", "le", "eq", "ne"}


def show(function: Builder) -> str:
    names: dict[Value, str] = {}

    def name(value: Value) -> str:
        if value.op in ("constant", "parameter"):
            return str(value.detail)
        return names.setdefault(value, f"%{len(names)}")

    def lines(block: list[Value], indent: str) -> Iterator[str]:
        for value in block:
            result = "" if value.dtype == NOTHING else f"{name(value)}: {_type(value)} = "
            detail = "" if value.detail is None else f"[{value.detail}]"
            call = f"{value.op}{detail}({', '.join(map(name, value.args))})"
            yield indent + result + call
            for position, inner in enumerate(value.blocks):
                if position and inner:
                    yield indent + "else"
                yield from lines(inner, indent + "  ")

    return "\n".join(lines(function.body, ""))


def verify(function: Builder) -> None:
    """Raises AssertionError if an instruction is ill-typed or uses a value that is out of scope."""
    _verify_block(function.body, set())


def _verify_block(block: list[Value], outer: set[Value]) -> set[Value]:
    visible = set(outer)
    for value in block:
        inside = [_verify_block(inner, visible) for inner in value.blocks]
        scope = inside[0] if value.op == "repeat" else visible
        if not all(arg in scope or arg.op in ("constant", "parameter") for arg in value.args):
            raise AssertionError(f"An operand of {value.op} is out of scope.")
        if not _is_well_typed(value):
            operands = ", ".join(map(_type, value.args))
            raise AssertionError(f"{value.op}({operands}) cannot give {_type(value)}.")
        visible.add(value)
    return visible


def _is_well_typed(value: Value) -> bool:
    result = (value.dtype, value.lanes)
    args = [(arg.dtype, arg.lanes) for arg in value.args]
    match value.op:
        case op if op in _SAME_TYPE or op == "intrinsic":
            return all(arg == result for arg in args)
        case op if op in _COMPARISONS:
            return args[0] == args[1] and result == (BOOL, args[0][1])
        case "select":
            return args[0] in ((BOOL, 1), (BOOL, value.lanes)) and args[1:] == [result, result]
        case "splat" | "pack":
            return all(arg == (value.dtype, 1) for arg in args)
        case "bitcast":
            return (args[0][0].itemsize, args[0][1]) == (value.dtype.itemsize, value.lanes)
        case "offset":
            return args == [(POINTER, 1), (INDEX, 1)]
        case "load" | "store":
            return args[0] == (POINTER, 1)
        case "branch" | "repeat":
            return args == [(BOOL, 1)]
    return True


def _type(value: Value) -> str:
    element = "pointer" if value.dtype == POINTER else str(value.dtype)
    return element if value.lanes == 1 else f"{element}x{value.lanes}"
