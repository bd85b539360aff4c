"""Translates the loop IR to LLVM's text form, one instruction at a time."""

import struct
from itertools import count

from quincunx.compiler.interruption import POLL, WORK_PER_POLL
from quincunx.compiler.loops.ir import BOOL, NOTHING, POINTER, Builder, DType, Value
from quincunx.compiler.loops.team import SHARE

# By operation: the spelling for floats, for signed integers, and for unsigned ones and booleans.
_BINARY = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "rem": ("frem", "srem", "urem"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shl": ("", "shl", "shl"),
    "shr": ("", "ashr", "lshr"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
}
_COLUMN = {"f": 0, "i": 1, "u": 2, "b": 2}

# A function returns whether it was stopped. `%credit` is the work left before its next poll.
_PROLOGUE = f"%credit = alloca i64\nstore i64 {WORK_PER_POLL}, ptr %credit"
_EPILOGUE = "ret i1 false\nstopped:\nret i1 true\n}"
_SELDOM = '!prof !{!"branch_weights", i32 1, i32 1000000}'

# LLVM's time is quadratic in the length of a basic block, so a long function's are cut short.
_LONG_FUNCTION, _LONG_BLOCK = 10_000, 500


def emit(function: Builder) -> str:
    emitter = _Emitter(cuts_blocks=function.size > _LONG_FUNCTION)
    emitter.block(function.body)
    head = "define zeroext i1 @main(ptr %arguments, ptr %environment) nounwind {"
    body = [_PROLOGUE, *emitter.entry, *emitter.lines, _EPILOGUE]
    return "\n".join([*emitter.declarations, head, *body])


class _Emitter:
    def __init__(self, cuts_blocks: bool) -> None:
        self._cuts_blocks = cuts_blocks
        self.entry: list[str] = []  # Runs once, before the other lines.
        self.lines: list[str] = []
        self.declarations: dict[str, None] = {}
        self._names: dict[Value, str] = {}
        self._numbers = count()

    def block(self, block: list[Value]) -> None:
        start = len(self.lines)
        # LLVM only promotes to registers what is allocated before the first branch.
        for value in sorted(block, key=lambda value: value.op != "stack"):
            if self._cuts_blocks and value.op != "stack" and len(self.lines) > start + _LONG_BLOCK:
                self._cut()
                start = len(self.lines)
            if value.op == "branch":
                self._branch(value)
            elif value.op == "repeat":
                self._repeat(value)
            elif value.op == "parts":
                self._parts(value)
            elif value.op == "part":
                self._names[value] = "%part"
            elif value.op == "stack":
                self._stack(value)
            elif value.op == "poll":
                self._poll(value.detail)
            elif value.op == "call" and value.detail is None:
                self._call_stoppable(self._name(value.args[0]), self._list(value.args[1:]))
            elif value.dtype != NOTHING:
                self._names[value] = self._assign(self._expression(value))
            elif value.op != "snapshot":
                self.lines.append(self._expression(value))

    def _cut(self) -> None:
        """A jump that becomes no instruction, and yet is not optimised away."""
        rest = self._label()
        self.lines += [f'callbr void asm "", ""() to label %{rest} []', f"{rest}:"]

    def _stack(self, value: Value) -> None:
        alignment = 64 if value.detail >= 64 else 8
        self._names[value] = self._assign(f"alloca [{value.detail} x i8], align {alignment}")
        # LLVM 22 aborts if it joins vectors that were stored last to first, as a reversed scan's
        # rows are, for one wide load. It does not try that on memory with a lifetime marker.
        self.declarations["declare void @llvm.lifetime.start.p0(i64, ptr)"] = None
        self.lines.append(f"call void @llvm.lifetime.start.p0(i64 -1, {self._typed(value)})")

    def _branch(self, value: Value) -> None:
        yes, no, done = self._label(), self._label(), self._label()
        self.lines.append(f"br {self._typed(value.args[0])}, label %{yes}, label %{no}")
        for label, block in zip((yes, no), value.blocks):
            self.lines.append(f"{label}:")
            self.block(block)
            self.lines.append(f"br label %{done}")
        self.lines.append(f"{done}:")

    def _repeat(self, value: Value) -> None:
        top, done = self._label(), self._label()
        self.lines += [f"br label %{top}", f"{top}:"]
        self.block(value.blocks[0])
        self.lines += [f"br {self._typed(value.args[0])}, label %{top}, label %{done}", f"{done}:"]

    def _poll(self, work: int) -> None:
        ask, done = self._label(), self._label()
        credit = self._assign(f"sub i64 {self._assign('load i64, ptr %credit')}, {work}")
        is_due = self._assign(f"icmp slt i64 {credit}, 0")
        self.lines.append(f"store i64 {credit}, ptr %credit")
        self.lines += [f"br i1 {is_due}, label %{ask}, label %{done}, {_SELDOM}", f"{ask}:"]
        self.declarations[f"declare zeroext i1 @{POLL}() cold nounwind"] = None
        self._call_stoppable(f"@{POLL}", "")
        self.lines += [f"store i64 {WORK_PER_POLL}, ptr %credit", f"br label %{done}", f"{done}:"]

    def _call_stoppable(self, callee: str, arguments: str) -> None:
        stops, rest = self._assign(f"call zeroext i1 {callee}({arguments})"), self._label()
        self.lines += [f"br i1 {stops}, label %stopped, label %{rest}, {_SELDOM}", f"{rest}:"]

    def _parts(self, value: Value) -> None:
        """The body becomes a function, which finds the values from outside it in a context."""
        (body,), label = value.blocks, self._label()
        outside = _from_outside(body)
        record = f"{{{', '.join(map(_type, outside))}}}"
        field = f"getelementptr {record}, ptr %{label}.context, i32 0, i32"
        outer, self.lines = self.lines, []
        for position, x in enumerate(outside):
            place = self._assign(f"{field} {position}")
            self.lines.append(f"{self._name(x)} = load {_type(x)}, ptr {place}")
        self.block(body)
        head = f"define internal zeroext i1 @{label}(ptr %{label}.context, i64 %part) nounwind {{"
        self.declarations["\n".join([head, _PROLOGUE, *self.lines, _EPILOGUE])] = None

        self.lines = outer
        self.entry.append(f"%{label}.context = alloca {record}")
        for position, x in enumerate(outside):
            place = self._assign(f"{field} {position}")
            self.lines.append(f"store {self._typed(x)}, ptr {place}")
        self.declarations[f"declare zeroext i1 @{SHARE}(ptr, ptr, ptr, i64)"] = None
        job = f"ptr @{label}, ptr %{label}.context, i64 {value.detail}"
        self._call_stoppable(f"@{SHARE}", f"{self._list(value.args)}, {job}")

    def _expression(self, value: Value) -> str:
        args = value.args
        if value.op in _BINARY:
            spelling = _BINARY[value.op][_COLUMN[args[0].dtype.kind]]
            flags = " contract" if value.detail and value.dtype.kind == "f" else ""
            return f"{spelling}{flags} {self._typed(args[0])}, {self._name(args[1])}"
        match value.op:
            case "neg":
                return f"fneg {self._list(args)}"
            case "select":
                return self._select(value)
            case "convert":
                return self._convert(value)
            case "bitcast":
                return f"bitcast {self._list(args)} to {_type(value)}"
            case "intrinsic":
                return self._call(value, f"llvm.{value.detail}.{_suffix(value)}", args)
            case "any":
                return self._call(value, f"llvm.vector.reduce.or.{_suffix(args[0])}", args)
            case "call":
                return self._call(value, value.detail, args)
            case "lane":
                return f"extractelement {self._list(args)}, i32 {value.detail}"
            case "pack":
                return self._pack(value)
            case "splat":
                first = f"{_type(value)} {self._assign(self._pack(value))}"
                zeros = f"<{value.lanes} x i32> zeroinitializer"
                return f"shufflevector {first}, {_type(value)} poison, {zeros}"
            case "shuffle":
                positions = ", ".join(f"i32 {position}" for position in value.detail)
                return f"shufflevector {self._list(args)}, <{value.lanes} x i32> <{positions}>"
            case "offset":
                return f"getelementptr [{value.detail} x i8], {self._list(args)}"
            case "load":
                return f"load {_type(value)}, {self._typed(args[0])}, align {value.dtype.itemsize}"
            case "store":
                return f"store {self._list(args[::-1])}, align {args[1].dtype.itemsize}"
        raise AssertionError(f"The loop IR has no operation {value.op!r}.")

    def _select(self, value: Value) -> str:
        condition, *choices = map(self._typed, value.args)
        if value.lanes == 1 and value.dtype.kind == "f":
            # Unoptimised, LLVM 22 makes a comparison and a choice into a blend that loads 16 bytes
            # of a scalar. This hides the comparison, and is gone from optimised code.
            condition = "i1 " + self._assign(f"xor {condition}, false")
        return f"select {', '.join([condition, *choices])}"

    def _convert(self, value: Value) -> str:
        (source,) = value.args
        sign = "s" if source.dtype.kind == "i" else "u"
        widens = source.dtype == BOOL or source.dtype.itemsize < value.dtype.itemsize
        if source.dtype.kind == "f" and value.dtype.kind != "f":
            name = "fptosi" if value.dtype.kind == "i" else "fptoui"
            return self._call(
                value, f"llvm.{name}.sat.{_suffix(value)}.{_suffix(source)}", (source,)
            )
        if source.dtype.kind == "f":
            spelling = "fpext" if widens else "fptrunc"
        elif value.dtype.kind == "f":
            spelling = f"{sign}itofp"
        elif widens:
            spelling = "sext" if sign == "s" else "zext"
        else:
            spelling = "bitcast" if _type(source) == _type(value) else "trunc"
        return f"{spelling} {self._typed(source)} to {_type(value)}"

    def _pack(self, value: Value) -> str:
        expression = ""
        for position, arg in enumerate(value.args):
            vector = self._assign(expression) if expression else "poison"
            expression = (
                f"insertelement {_type(value)} {vector}, {self._typed(arg)}, i32 {position}"
            )
        return expression

    def _call(self, value: Value, name: str, args: tuple[Value, ...]) -> str:
        self.declarations[f"declare {_type(value)} @{name}({', '.join(map(_type, args))})"] = None
        return f"call {_type(value)} @{name}({self._list(args)})"

    def _assign(self, expression: str) -> str:
        name = f"%v{next(self._numbers)}"
        self.lines.append(f"{name} = {expression}")
        return name

    def _label(self) -> str:
        return f"b{next(self._numbers)}"

    def _name(self, value: Value) -> str:
        if value.op == "parameter":
            return f"%{value.detail}"
        if value.op != "constant":
            return self._names[value]
        if value.dtype.kind == "f":
            literal = "0x" + struct.pack(">d", value.detail).hex()
        else:
            literal = str(int(value.detail))
        return literal if value.lanes == 1 else f"splat ({_element(value.dtype)} {literal})"

    def _typed(self, value: Value) -> str:
        return f"{_type(value)} {self._name(value)}"

    def _list(self, values: tuple[Value, ...]) -> str:
        return ", ".join(map(self._typed, values))


def _from_outside(body: list[Value]) -> list[Value]:
    inside = list(body)
    for value in inside:
        inside += (x for block in value.blocks for x in block)
    own = set(inside)
    used = dict.fromkeys(x for value in inside for x in value.args if x not in own)
    return [x for x in used if x.op not in ("constant", "snapshot")]


def _element(dtype: DType) -> str:
    if dtype.kind == "f":
        return "double" if dtype.itemsize == 8 else "float"
    return {BOOL: "i1", POINTER: "ptr", NOTHING: "void"}.get(dtype) or f"i{8 * dtype.itemsize}"


def _type(value: Value) -> str:
    element = _element(value.dtype)
    return element if value.lanes == 1 else f"<{value.lanes} x {element}>"


def _suffix(value: Value) -> str:
    """How LLVM spells a type in an intrinsic's name."""
    element = f"f{8 * value.dtype.itemsize}" if value.dtype.kind == "f" else _element(value.dtype)
    return element if value.lanes == 1 else f"v{value.lanes}{element}"
