"""Lowers a graph to one function: its regions, their steps, and the copies between them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from quincunx.compiler.graph import control
from quincunx.compiler.graph.nodes import Along, Node, Op, Region, node, overwritten
from quincunx.compiler.graph.operations import identity
from quincunx.compiler.graph.views import constant
from quincunx.compiler.interruption import POLL
from quincunx.compiler.loops.ir import BOOL, INDEX, POINTER, Builder, Value
from quincunx.compiler.loops.team import SHARE
from quincunx.compiler.lowering.memory import Buffer, Frame, Memory
from quincunx.compiler.lowering.parts import emit_in_parts
from quincunx.compiler.lowering.passes import PassLowering, accumulates_in_place
from quincunx.compiler.schedule.fusion import schedule
from quincunx.compiler.schedule.nests import Pass, plan_nest
from quincunx.compiler.schedule.polling import needs_polls, work_per_step
from quincunx.compiler.schedule.sharing import count_parts


@dataclass(frozen=True)
class _Function:
    memory: Memory
    vector_bytes: int
    symbols: set[str]


def lower(region: Region, vector_bytes: int) -> tuple[Memory, set[str]]:
    """A function whose arguments are the addresses of the parameters, then of the results.

    Returns its memory, which leads to its builder, and the foreign functions that it calls.
    """
    memory = Memory(Builder())
    function = _Function(memory, vector_bytes, set())
    count = len(region.parameters)
    table = memory.builder.arguments
    pointers = [memory.pointer_in(table, at) for at in range(count + len(region.results))]
    inputs = {x: Buffer(pointer, writable=False) for x, pointer in zip(region.parameters, pointers)}
    _RegionLowering(function, region, inputs, list(map(Buffer, pointers[count:]))).emit()
    if memory.builder.has_polls:
        function.symbols.add(POLL)
    return memory, function.symbols


class _RegionLowering:
    def __init__(
        self,
        function: _Function,
        region: Region,
        inputs: Mapping[Node, Buffer | Value],
        destinations: Sequence[Buffer | None],
    ) -> None:
        """A result with no destination is one that need not be stored."""
        self._function, self._builder = function, function.memory.builder
        self._moves = [(x, to) for x, to in zip(region.results, destinations) if to and x.size]
        results = [x for x, _ in self._moves]
        self._steps = schedule(results, region.level, function.vector_bytes // 8)
        reads = list(map(_operands, self._steps))
        self._frame = Frame(function.memory, reads, results, [to for _, to in self._moves])
        self._uses: Counter[Buffer | None] = Counter()
        for x, where in inputs.items():
            self._frame.bind(x, where)

    def emit(self) -> None:
        frame = self._frame
        for step in self._steps:
            operands = _operands(step)
            frame.load_scalars(operands)
            self._uses = Counter(frame.buffer(x.root) for x in operands)
            if isinstance(step, Pass):
                self._pass(step)
            elif step.op is Op.RESHAPE:
                frame.bind(step, self._readable(step.args[0], step))
            elif step.op is Op.CALL:
                self._call(step)
            else:
                self._control(step)
            frame.finish_step()
        self._move_results()
        frame.close()

    # Steps

    def _pass(self, sweep: Pass) -> None:
        frame, first = self._frame, sweep.nests[0].nodes[0]
        if first.ndim == 0 and first.op in (Op.MAP, Op.GATHER):
            frame.bind(first, self._lowering(sweep, {}).scalar())
            return
        outputs = {}
        for nest in sweep.nests:
            for x in filter(frame.is_needed_later, nest.nodes):
                buffer = self._take(x.args[0], x) if x.op is Op.WRITE else frame.allocate(x)
                if accumulates_in_place(x, nest):
                    self._copy(constant(identity(x.detail[0], x.dtype), x.dtype, x.shape), buffer)
                outputs[x] = buffer.pointer
                frame.bind(x, buffer)
        if (count := count_parts(sweep)) > 1:
            self._function.symbols.add(SHARE)
            emit_in_parts(frame, sweep, outputs, self._function.vector_bytes, count)
        else:
            self._lowering(sweep, outputs).emit()

    def _call(self, call: Node) -> None:
        symbol, written = call.detail
        taken = self._take_overwritten(call)
        pointers = [
            (taken[position] if position in written else self._readable(x)).pointer
            for position, x in enumerate(call.args)
        ]
        if symbol is None:
            link, *pointers = pointers
            table = self._builder.stack(POINTER, len(pointers))
            for position, pointer in enumerate(pointers):
                self._builder.store(self._builder.offset(table, position, POINTER), pointer)
            code = self._builder.load(link, POINTER)
            environment = self._builder.load(self._builder.offset(link, 1, POINTER), POINTER)
            pointers = [code, table, environment]
        else:
            self._function.symbols.add(symbol)
        self._builder.effect("call", tuple(pointers), detail=symbol)

    def _control(self, step: Node) -> None:
        regions: tuple[Region, ...] = step.detail
        parameters = regions[0].parameters
        selector, *outside = step.args[len(parameters) :]
        taken = self._take_overwritten(step)
        shared = {x: self._shared(x) for x in outside if not self._frame.is_datum(x)}
        for position, parameter in enumerate(parameters):
            if position not in taken and parameter.size:
                shared[parameter] = self._shared(step.args[position])

        def run(region: Region, *more_destinations: Buffer) -> None:
            # Each region keeps its own account of when the carries are busy.
            carries = {position: Buffer(buffer.pointer) for position, buffer in taken.items()}
            inputs = {x: _read_only(where) for x, where in shared.items()}
            inputs |= {parameters[position]: buffer for position, buffer in carries.items()}
            destinations = [*map(carries.get, range(len(parameters))), *more_destinations]
            _RegionLowering(self._function, region, inputs, destinations).emit()

        def loop() -> None:
            again = self._builder.stack(BOOL)
            with self._builder.repeat() as go_on_if:
                if needs_polls(regions[0]):
                    self._builder.poll(work_per_step(regions[0]))
                run(regions[0], Buffer(again))
                go_on_if(self._builder.load(again, BOOL))

        def choose(index: Value, low: int, high: int) -> None:
            if (middle := (low + high) // 2) == low:
                run(regions[low])
            else:
                halves = partial(choose, index, low, middle), partial(choose, index, middle, high)
                self._builder.branch(index < middle, *halves)

        if step.op is Op.SWITCH:
            choose(self._scalar(selector), 0, len(regions))
        elif selector.value:
            loop()
        else:
            self._builder.branch(self._scalar(selector), loop)

    def _move_results(self) -> None:
        """As if all at once, since one result may be read from where another is going."""
        moves = [(x, to) for x, to in self._moves if self._frame.buffer(x) is not to]
        self._frame.load_scalars(x for x, _ in moves)
        destinations = {to for _, to in moves}
        staged = {
            x: self._copied(x) for x, _ in moves if self._frame.buffer(x.root) in destinations
        }
        for x, to in moves:
            if x in staged:
                self._copy_bytes(staged[x].pointer, to, x)
            else:
                self._copy(x, to)

    # Memory

    def _take_overwritten(self, step: Node) -> dict[int, Buffer]:
        taken = {}
        for position in overwritten(step):
            result = control.result(step, position)
            taken[position] = self._take(step.args[position], result)
            self._frame.bind(result, taken[position])
        return taken

    def _take(self, source: Node, heir: Node) -> Buffer:
        """Memory for `heir` that starts equal to `source`: its own, if nothing else needs it."""
        buffer = self._frame.buffer(source)
        is_last_use = buffer and buffer.busy_until == self._frame.step and self._uses[buffer] == 1
        return buffer if buffer and buffer.writable and is_last_use else self._copied(source, heir)

    def _readable(self, source: Node, heir: Node | None = None) -> Buffer:
        """Memory that holds `source` by rows, and perhaps more after it."""
        source = source.root if _is_leading_rows(source) else source
        if buffer := self._frame.buffer(source):
            return buffer
        if source.ndim and source.op not in (Op.VIEW, Op.EMPTY):
            return Buffer(self._frame.pointer(source), writable=False)
        return self._copied(source, heir)

    def _shared(self, source: Node) -> Buffer | Value:
        return self._readable(source) if source.ndim else self._scalar(source)

    def _scalar(self, source: Node) -> Value:
        if source.root.ndim == 0:
            return self._frame.scalar(source.root)
        return self._lowering(self._copying(source), {}).scalar()

    def _copied(self, source: Node, heir: Node | None = None) -> Buffer:
        buffer = self._frame.allocate(heir or _copy_of(source))
        self._copy(source, buffer)
        return buffer

    def _copy(self, source: Node, to: Buffer) -> None:
        if source.op is Op.EMPTY:
            return
        if source.ndim == 0:
            self._builder.store(to.pointer, self._scalar(source))
        elif source.op is Op.VIEW:
            self._lowering(self._copying(source), {_copy_of(source): to.pointer}).emit()
        else:
            self._copy_bytes(self._frame.pointer(source), to, source)

    def _copy_bytes(self, pointer: Value, to: Buffer, like: Node) -> None:
        size = self._builder.constant(like.size * like.dtype.itemsize, INDEX)
        operands = (to.pointer, pointer, size, self._builder.constant(False, BOOL))
        self._builder.effect("call", operands, detail="llvm.memcpy.p0.p0.i64")

    def _copying(self, source: Node) -> Pass:
        copy = _copy_of(source)
        return Pass([plan_nest([copy], {copy}, self._function.vector_bytes // 8, repacks=False)])

    def _lowering(self, sweep: Pass, outputs: Mapping[Node, Value]) -> PassLowering:
        return PassLowering(self._frame, sweep, outputs, self._function.vector_bytes)


def _operands(step: Pass | Node) -> Sequence[Node]:
    return [x for user in step.nodes for x in user.args] if isinstance(step, Pass) else step.args


def _is_leading_rows(x: Node) -> bool:
    is_in_step = x.along == tuple(map(Along, range(x.ndim)))
    return x.ndim > 0 and is_in_step and x.shape[1:] == x.root.shape[1:]


def _copy_of(source: Node) -> Node:
    return node(Op.MAP, (source,), source.dtype, source.shape, "convert")


def _read_only(where: Buffer | Value) -> Buffer | Value:
    return Buffer(where.pointer, writable=False) if isinstance(where, Buffer) else where
