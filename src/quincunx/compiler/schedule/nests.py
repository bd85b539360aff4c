"""Nests, which are nodes that share all their loops, and passes, which share the outermost one."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from quincunx.compiler.elementary import ELEMENTARY
from quincunx.compiler.graph.nodes import DATA, Address, Along, Node, Op, Shape
from quincunx.compiler.storage import BIG

ELEMENTWISE = frozenset({Op.MAP, Op.RECURRENCE, Op.ITERATE, Op.FIELD, Op.GATHER, Op.IOTA})
LOOPING = ELEMENTWISE | {Op.REDUCE, Op.WRITE}

# Limits on the elements for each lane, for vectors to run down the rows in the outermost loop.
_NARROW_ROW = 16
_WIDEST_ROW = 256  # Beyond this the accumulators leave the first-level cache.
_CACHED_SIZE = 4096
_FEW_CARRIES = 4  # More than this, of four registers each, would not stay in registers.

# From so many rows on, gathers and scatters are worth loops of their own.
_MANY_ROWS = 2**14
_MANY_SLOW_ROWS = 256  # If there is a long chain of arithmetic, which wants wider vectors.

_WIDE_ROW_BYTES = 384  # From here on, a matrix is multiplied faster as it lies than repacked.
_BIG_ROW_BYTES = 96  # From here on it is nearly as fast, and a big one is not worth a copy.
_VERY_WIDE_MATRIX = 1024  # Beyond this, the rows of several registers would crowd the cache.


@dataclass(frozen=True, eq=False)
class Nest:
    """Vectors lie along `lane_axis`, whose loop is outermost if `by_rows` and else innermost.

    If it is a product of a wide `matrix` and a vector, then `lane_axis` is that of the rows.
    """

    nodes: list[Node]
    domain: Shape
    lane_axis: int | None
    by_rows: bool
    matrix: Node | None = None

    @property
    def extent(self) -> int:
        return 1 if self.lane_axis is None else self.domain[self.lane_axis]

    @property
    def other_axes(self) -> list[int]:
        return [axis for axis in range(len(self.domain)) if axis != self.lane_axis]

    def lane_axis_of(self, member: Node) -> int | None:
        """Which of a member's own axes the lanes lie along. None if it reduces that axis."""
        axes = own_axes(member)
        return axes.index(self.lane_axis) if self.lane_axis in axes else None

    def folds_lanes(self, member: Node) -> bool:
        return member.op is Op.REDUCE and self.lane_axis in member.detail[1]


@dataclass(frozen=True, eq=False)
class Pass:
    """One sweep along the lane axis. If there are several nests, all go by rows."""

    nests: list[Nest]

    @property
    def nodes(self) -> list[Node]:
        return [x for nest in self.nests for x in nest.nodes]

    @property
    def _by_lane(self) -> list[Node]:
        """The gathers and scatters in which each lane has its own index."""
        return [x for n in self.nests for x in n.nodes if is_indexed_along(n.lane_axis, x)]

    @property
    def has_long_chain(self) -> bool:
        return any(x.op is Op.MAP and x.detail in ELEMENTARY for x in self.nodes)

    @property
    def is_long(self) -> bool:
        """Whether its gathers and scatters get loops of their own, which read indices in memory."""
        in_memory = all(index.root.ndim for x in self._by_lane for index in indices_of(x))
        fewest = _MANY_SLOW_ROWS if self.has_long_chain else _MANY_ROWS
        return self.nests[0].extent >= fewest and in_memory

    def width(self, vector_bytes: int) -> int:
        """The number of lanes. Registers side by side hide each other's latency."""
        widest = max(x.dtype.itemsize for node in self.nodes for x in (node, *streamed(node)))
        carries = [len(x.detail[0].results) for x in self.nodes if x.op is Op.ITERATE]
        has_room = max(carries, default=0) <= _FEW_CARRIES
        columns = max((n.matrix.size // n.extent for n in self.nests if n.matrix), default=0)
        # Work on a little data runs once, and takes less time than compiling it does.
        is_brief = self.nodes[0].level == DATA and self.nests[0].extent < _MANY_ROWS
        is_narrow = is_brief or (self._by_lane and not self.is_long) or columns > _VERY_WIDE_MATRIX
        registers = 1 if is_narrow else 4 if self.has_long_chain and has_room else 2
        return min(self.nests[0].extent, registers * vector_bytes // max(widest, 4))


def domain(x: Node) -> Shape:
    """The extents of the loops that compute a node."""
    return streamed(x)[0].shape if x.op in (Op.REDUCE, Op.WRITE) else x.shape


def streamed(x: Node) -> Sequence[Node]:
    """The operands that a node reads in step with its loops."""
    if x.op not in LOOPING:
        return ()
    return x.args[1:] if x.op in (Op.GATHER, Op.WRITE) else x.args


def own_axes(x: Node) -> list[int]:
    """The axes of a node's domain that its result keeps."""
    reduced = x.detail[1] if x.op is Op.REDUCE else ()
    return [axis for axis in range(len(domain(x))) if axis not in reduced]


def indices_of(x: Node) -> Sequence[Node]:
    return x.args[1:] if x.op is Op.GATHER else x.args[3:] if x.op is Op.WRITE else ()


def addressed(x: Node) -> tuple[Node, Address]:
    """The array that a gather reads or a write updates, and where."""
    return (x.args[0], x.detail) if x.op is Op.GATHER else (x, x.detail[0])


def index_strides(x: Node) -> list[int]:
    """How many elements each index of a gather or a write moves by."""
    array, address = addressed(x)
    return [stride_along(axis, array.root.shape, array.along) for axis in address.indexed]


def strides(shape: Shape) -> Shape:
    """Every array in memory is laid out by rows."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def stride_along(axis: int | None, shape: Shape, along: Sequence[Along]) -> int:
    """How far a reader moves in an array for each step along its own `axis`."""
    moves = zip(along, strides(shape))
    return sum(x.step * stride for x, stride in moves if x.axis is not None and x.axis == axis)


def can_repack(operand: Node, lane_axis: int | None) -> bool:
    """Whether this is data that can be laid out in the order that a pass by rows reads it."""
    root = operand.root
    moving = [along for along in operand.along if along.axis == lane_axis]
    is_table = root.level == DATA and root.ndim > 1 and root.op is not Op.EMPTY
    return is_table and lane_axis is not None and moving == [Along(lane_axis)]


def plan_nest(
    nodes: list[Node],
    exported: set[Node],
    lanes: int,
    repacks: bool,
    passing: Collection[Node] = (),
) -> Nest:
    """Chooses the lane axis that needs the fewest instructions.

    `exported` nodes are stored. `passing` ones only go from one nest to another, so if their rows
    are narrow they can be handed on within a pass, and their layout costs nothing.
    """
    shape = domain(nodes[0])
    if len(shape) <= 1:
        return Nest(nodes, shape, 0 if shape else None, by_rows=True)
    if product := _wide_product(nodes, exported):
        return product
    size, members = math.prod(shape), set(nodes)
    reads = {x for member in nodes for x in streamed(member) if x.root not in members}
    tables = [x for x in (*nodes, *(x.root for x in reads)) if x.ndim == 2 and x in passing]

    def candidate(axis: int) -> tuple[float, int, Nest]:
        row = size // shape[axis]
        free: Collection[Node] = ()
        if row <= _NARROW_ROW < shape[axis]:
            free = passing
        elif row <= _WIDEST_ROW and shape[axis] > _NARROW_ROW:  # As in a product of narrow tables.
            free = {x for x in tables if x.size <= _NARROW_ROW * shape[axis]}
        loaded = [x for x in reads if x.root not in free]
        visits: list[tuple[Shape, Sequence[Along]]]
        visits = [(x.root.shape, x.along) for x in loaded if not (repacks and can_repack(x, axis))]
        visits += [visit for x in nodes if (visit := _visit(x, x in exported and x not in free))]
        streams_a_table = any(math.prod(array) >= size for array, _ in visits)
        cached = size <= _CACHED_SIZE or not streams_a_table
        by_rows = row <= (_WIDEST_ROW if cached else _NARROW_ROW)
        if not by_rows:
            visits += [(x.root.shape, x.along) for x in reads if repacks and can_repack(x, axis)]
        scattered = sum(abs(stride_along(axis, *visit)) > 1 for visit in visits)
        scattered += sum(is_indexed_along(axis, x) for x in nodes)
        folds = sum(axis not in own_axes(x) for x in nodes)
        cost = row * (math.ceil(shape[axis] / lanes) * len(nodes) + folds) + size * scattered
        # Only a pass by rows can take in its neighbours.
        return cost * (1 if by_rows else 1.5), -shape[axis], Nest(nodes, shape, axis, by_rows)

    return min(map(candidate, reversed(range(len(shape)))), key=lambda option: option[:2])[2]


def _wide_product(nodes: list[Node], exported: set[Node]) -> Nest | None:
    """The nest, if it only multiplies a vector and a big matrix that is in memory already."""
    terms, total = nodes[0], nodes[-1]
    is_product = len(nodes) == 2 and terms.detail == "mul" and terms not in exported
    is_summed = total.op is Op.REDUCE and total.detail in (("add", (0,)), ("add", (1,)))
    if not (is_product and is_summed and terms.ndim == 2 and terms.dtype.kind == "f"):
        return None
    (inner,) = total.detail[1]
    vector, matrix = sorted(terms.args, key=lambda x: x.varies_along(1 - inner))
    is_given = matrix.root.op is Op.PARAMETER or matrix.level < terms.level
    if vector.varies_along(1 - inner) or not (is_given and terms.size > _CACHED_SIZE):
        return None
    fewest = (_BIG_ROW_BYTES if terms.size >= BIG else _WIDE_ROW_BYTES) // terms.dtype.itemsize
    for rows, columns in ((0, 1), (1, 0)):
        is_contiguous = stride_along(columns, matrix.root.shape, matrix.along) == 1
        if is_contiguous and terms.shape[columns] >= fewest and vector.varies_along(inner):
            return Nest(nodes, terms.shape, rows, by_rows=True, matrix=matrix)
    return None


def _visit(x: Node, is_stored: bool) -> tuple[Shape, Sequence[Along]] | None:
    """The array that a node addresses besides its streamed operands, and how."""
    if x.op in (Op.GATHER, Op.WRITE):
        array, address = addressed(x)
        return array.shape, address.along
    return (x.shape, list(map(Along, own_axes(x)))) if is_stored else None


def is_indexed_along(axis: int | None, x: Node) -> bool:
    return axis is not None and any(index.varies_along(axis) for index in indices_of(x))
