"""Where the loops of one pass find their operands and put their results."""

import math
from collections.abc import Callable, Mapping, Sequence

from quincunx.compiler.graph.nodes import Along, Node, Op
from quincunx.compiler.graph.views import compose
from quincunx.compiler.loops.ir import Value
from quincunx.compiler.lowering.memory import Frame
from quincunx.compiler.lowering.places import Blocking, Place, Position
from quincunx.compiler.schedule.nests import Nest, Pass, addressed, can_repack, own_axes, streamed
from quincunx.compiler.storage import ALIGNMENT

_CHEAP = frozenset({"add", "sub", "mul", "neg", "convert"})
_STREAMED_BYTES = 2**18
_STRIPS_AHEAD = 4


class Operands:
    """`allocate` gives so many bytes for the length of the pass."""

    def __init__(
        self,
        frame: Frame,
        sweep: Pass,
        outputs: Mapping[Node, Value],
        vector_bytes: int,
        allocate: Callable[[int], Value],
    ) -> None:
        self._frame, self._outputs, self._vector_bytes = frame, outputs, vector_bytes
        self.allocate, self.width = allocate, sweep.width(vector_bytes)
        self.start = frame.memory.builder.snapshot()
        self.nest_of = {x: nest for nest in sweep.nests for x in nest.nodes}
        self._fetched: set[Node] = set()

        # What goes from one nest to another, or is being reduced, has a block of memory.
        handed_on = (
            operand.root
            for user, nest in self.nest_of.items()
            for operand in streamed(user)
            if self.nest_of.get(operand.root, nest) is not nest
        )
        reduced = (
            x
            for x, nest in self.nest_of.items()
            if x.op is Op.REDUCE and (not nest.matrix if nest.folds_lanes(x) else nest.by_rows)
        )
        self.blocks = {x: self._new_block(x) for x in dict.fromkeys((*handed_on, *reduced))}

    def register(self, x: Node) -> int:
        """How many of its elements one register holds."""
        return self._vector_bytes // max(x.dtype.itemsize, 4)

    def is_datum(self, root: Node) -> bool:
        return root not in self.nest_of and self._frame.is_datum(root)

    def is_cheaper_to_redo(self, x: Node) -> bool:
        """Whether it is a long vector of data that takes one instruction to make from another."""
        if not (x.op is Op.MAP and x.detail in _CHEAP and _is_streamed(x) and self.is_datum(x)):
            return False
        source, *others = {arg for arg in x.args if arg.root.ndim}
        return x.ndim == 1 and not others and source.dtype.itemsize <= x.dtype.itemsize

    def operand(self, x: Node, nest: Nest) -> Place:
        root, lane = x.root, nest.lane_axis
        if root in self.blocks:
            return self.block(root, x.along, nest)
        if nest.by_rows and self.is_datum(root) and can_repack(x, lane):
            layout = Blocking.of(root.shape, x.along.index(Along(lane)), self.width)
            return Place.blocked(self._frame.memory.datum(root, layout), root, x.along, layout)
        return self.as_it_lies(x, lane)

    def fetch_ahead(self, x: Node, nest: Nest, position: Position) -> None:
        """Amid much arithmetic, the processor does not ask for a long stream early enough."""
        root = x.root
        if root in self._fetched or not _is_streamed(root):
            return
        if nest.by_rows and self.is_datum(root) and (place := self.operand(x, nest)).lane_step == 1:
            self._fetched.add(root)
            ahead = place.at(position).at({nest.lane_axis: _STRIPS_AHEAD * self.width})
            for lane in range(0, self.width, ALIGNMENT // root.dtype.itemsize):
                ahead.pointer.builder.prefetch(ahead.lane(lane).pointer)

    def as_it_lies(self, x: Node, lane_axis: int | None) -> Place:
        return Place.by_rows(self._frame.pointer(x.root), x.root, x.along, lane_axis)

    def block(self, x: Node, along: Sequence[Along] = (), reader: Nest | None = None) -> Place:
        """As its own nest sees it, or as a `reader` does."""
        nest = reader or self.nest_of[x]
        if reader is None and nest.by_rows:
            along = list(map(Along, own_axes(x)))
        return Place.in_block(self.blocks[x], x, along, nest.lane_axis, self.width)

    def block_axes(self, x: Node) -> list[int]:
        nest = self.nest_of[x]
        return [axis for axis in own_axes(x) if nest.by_rows and axis != nest.lane_axis]

    def output(self, x: Node, lane_axis: int | None) -> Place:
        return Place.by_rows(self._outputs[x], x, list(map(Along, own_axes(x))), lane_axis)

    def table(self, x: Node) -> Place:
        """What a gather reads or a write updates, before any index moves it."""
        array, address = addressed(x)
        pointer = self._outputs[x] if x.op is Op.WRITE else self._frame.pointer(array.root)
        along = compose(address.along, array.along)
        return Place.by_rows(pointer, array.root, along, self.nest_of[x].lane_axis)

    def _new_block(self, x: Node) -> Value:
        count = math.prod(self.nest_of[x].domain[axis] for axis in self.block_axes(x))
        return self.allocate(count * self.width * x.dtype.itemsize)


def _is_streamed(x: Node) -> bool:
    return x.size * x.dtype.itemsize >= _STREAMED_BYTES
