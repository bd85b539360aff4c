"""A loop of a known number of steps, which stacks its outputs."""

from dataclasses import dataclass
from functools import cached_property

from quincunx.compiler.graph import control
from quincunx.compiler.graph.nodes import Along, Node, walk
from quincunx.compiler.graph.operations import INDEX, apply, gather, write
from quincunx.compiler.graph.views import constant, empty


@dataclass(frozen=True)
class Loop:
    """Its parameters are the carries, then the time."""

    level: int
    starts: list[Node]
    updates: list[Node]
    outputs: list[Node]
    length: int

    @cached_property
    def body(self) -> list[Node]:
        found = walk([*self.updates, *self.outputs], lambda x: x.level == self.level)
        return [x for x in found if x.level == self.level]

    def blank_stacks(self, time_axis: int) -> list[Node]:
        """`time_axis` is where the stacked outputs have it: 0 or -1."""
        if time_axis:
            return [empty(y.dtype, (*y.shape, self.length)) for y in self.outputs]
        return [empty(y.dtype, (self.length, *y.shape)) for y in self.outputs]

    def run(
        self, stacks: list[Node], time_axis: int, reverse: bool = False, only_if: Node | None = None
    ) -> list[Node]:
        """The last carries, then the `stacks` filled with the outputs."""
        first, last, stride = (self.length - 1, 0, -1) if reverse else (0, self.length - 1, 1)
        initial, count = [*self.starts, constant(first, INDEX), *stacks], len(self.starts)
        time, *unfilled = control.parameters_for(self.level, initial)[count:]
        filled = [
            write(stack, y, _slot(stack, time_axis), {time_axis % stack.ndim: time})
            for stack, y in zip(unfilled, self.outputs)
        ]
        updates = [*self.updates, apply("add", time, stride), *filled]
        enter, go_on = only_if or constant(self.length > 0, bool), apply("ne", time, last)
        final = control.loop(self.level, initial, updates, enter, go_on, self.length)
        return final[:count] + final[count + 1 :]


def at_time(stack: Node, time_axis: int, time: Node) -> Node:
    shape = stack.shape[:-1] if time_axis else stack.shape[1:]
    return gather(stack, shape, _slot(stack, time_axis), {time_axis % stack.ndim: time})


def _slot(stack: Node, time_axis: int) -> list[Along]:
    """The positions of one step's value in a stack, but for its time."""
    others = list(map(Along, range(stack.ndim - 1)))
    return [*others, Along(None)] if time_axis else [Along(None), *others]
