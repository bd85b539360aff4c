"""A big pass in parts, which other threads may take. Each part has totals of its own."""

from collections.abc import Mapping

from quincunx.compiler.graph.nodes import Node, Op
from quincunx.compiler.graph.operations import identity
from quincunx.compiler.loops.ir import Value
from quincunx.compiler.lowering.arithmetic import FUNCTIONS
from quincunx.compiler.lowering.memory import Frame
from quincunx.compiler.lowering.passes import Part, PassLowering
from quincunx.compiler.lowering.places import Place
from quincunx.compiler.lowering.vectors import strips
from quincunx.compiler.schedule.nests import Pass
from quincunx.compiler.schedule.sharing import totals_of
from quincunx.compiler.storage import ALIGNMENT


def emit_in_parts(
    frame: Frame, sweep: Pass, outputs: Mapping[Node, Value], vector_bytes: int, count: int
) -> None:
    builder = frame.memory.builder

    def rows_for_parts(x: Node) -> Place:
        step = x.size + -x.size % ALIGNMENT  # Two threads never write to one cache line.
        memory = frame.temporary(count * step * x.dtype.itemsize, stack_limit=0)
        return Place(memory.pointer, x.dtype, {0: step}, 1)

    partial = {x: rows_for_parts(x) for x in totals_of(sweep)}
    with builder.parts(frame.memory.board_for(count), count) as number:
        own = {x: place.at({0: number}) for x, place in partial.items()}
        for x in (x for x in own if x.op is Op.WRITE):
            for first, lanes in strips(builder, x.size, vector_bytes // 8):
                nothing = builder.constant(identity(x.detail[1], x.dtype), x.dtype, lanes)
                own[x].lane(first).store(nothing)
        pointers = {**outputs, **{x: place.pointer for x, place in own.items()}}
        PassLowering(frame, sweep, pointers, vector_bytes, Part(number, count)).emit()

    for x, place in partial.items():
        combiner = x.detail[1] if x.op is Op.WRITE else x.detail[0]
        for first, lanes in strips(builder, x.size, vector_bytes // 8):
            result = Place(outputs[x], x.dtype, {}, 1).lane(first)
            if x.op is Op.REDUCE:
                result.store(builder.constant(identity(combiner, x.dtype), x.dtype, lanes))
            with builder.count(count) as part:
                share = place.at({0: part}).lane(first).load(lanes)
                result.store(FUNCTIONS[combiner](result.load(lanes), share))
