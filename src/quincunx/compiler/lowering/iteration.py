"""A loop on a vector of independent elements."""

from quincunx.compiler.graph.nodes import Op, Region, walk
from quincunx.compiler.loops.ir import Value
from quincunx.compiler.lowering.arithmetic import compute
from quincunx.compiler.schedule.polling import work_per_step


def run_iteration(region: Region, operands: list[Value], lanes: int) -> list[Value]:
    """The final carries. They are the first operands, and the last says which lanes go on."""
    builder, starts = operands[0].builder, operands[: len(region.results)]
    slots = [builder.stack(x.dtype, lanes) for x in starts]

    def save(carries: list[Value]) -> None:
        for slot, carry in zip(slots, carries):
            builder.store(slot, carry.spread(lanes))

    def load() -> list[Value]:
        return [builder.load(slot, x.dtype, lanes) for slot, x in zip(slots, starts)]

    def loop() -> None:
        with builder.repeat() as go_on_if:
            builder.poll(work_per_step(region))
            values = dict(zip(region.parameters, load() + operands[len(starts) :]))
            for x in walk(region.results):
                if x.op is Op.CONSTANT:
                    values[x] = builder.constant(x.value, x.dtype)
                elif x.op is Op.MAP:
                    values[x] = compute(x.detail, [values[arg] for arg in x.args], x.dtype)
            save([values[x] for x in region.results])
            go_on_if(values[region.results[-1]].any())

    save(starts)
    builder.branch(starts[-1].any(), loop)
    return load()
