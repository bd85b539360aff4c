"""Loops that add many terms, in stretches, so that rounding errors do not build up.

A running total rounds each term to its own last place. So it is set aside for each stretch, whose
terms are added to each other first. A sum of n terms then rounds like one of about 2 √n.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from quincunx.compiler.loops.ir import Value, intrinsic
from quincunx.compiler.lowering.operands import Operands
from quincunx.compiler.lowering.places import Place
from quincunx.compiler.lowering.vectors import loops, strips
from quincunx.compiler.schedule.nests import strides

_SHORTEST_STRETCH = 256  # In terms. Setting totals aside then takes no time to speak of.


class Totals(NamedTuple):
    """`length` neighbouring totals for each position along `axes`, which gives their extents.

    One step of the loop adds `terms` terms to each.
    """

    place: Place
    length: int
    axes: Mapping[int, int] = {}
    terms: int = 1


@contextmanager
def summing(
    operands: Operands,
    totals: Sequence[Totals],
    steps: range,
    share: tuple[Value, Value] | None = None,
) -> Iterator[Value | int]:
    """A loop over `steps`, or over a `share` of about that length, given by its start and stop."""
    builder = operands.start.builder
    start, stop = share or (None, steps.stop)
    long = [x for x in totals if len(steps) > 1 and len(steps) * x.terms > 2 * _SHORTEST_STRETCH]
    if not long:
        with builder.count(stop, steps.step, start) as index:
            yield index
        return
    terms = max(x.terms for x in long)
    in_stretch = max(math.isqrt(len(steps) * terms), _SHORTEST_STRETCH)
    stride = steps.step * max(in_stretch // terms, 1)
    with builder.count(stop, stride, start) as first:
        assert isinstance(first, Value)
        restorers = [_set_aside(x, operands) for x in long]
        with builder.count(intrinsic("umin", first + stride, stop), steps.step, first) as index:
            yield index
        for restore in restorers:
            restore()


def _set_aside(totals: Totals, operands: Operands) -> Callable[[], None]:
    """Starts the totals afresh. Returns what adds their old values back."""
    builder, dtype = operands.start.builder, totals.place.dtype
    shape = (*totals.axes.values(), totals.length)
    memory = operands.allocate(math.prod(shape) * dtype.itemsize)
    spare = Place(memory, dtype, dict(zip(totals.axes, strides(shape))), 1)

    def vectors() -> Iterator[tuple[Place, Place, int]]:
        with loops(builder, totals.axes) as position:
            for first, lanes in strips(builder, totals.length, operands.width):
                yield totals.place.at(position).lane(first), spare.at(position).lane(first), lanes

    def restore() -> None:
        for running, kept, lanes in vectors():
            running.store(kept.load(lanes) + running.load(lanes))

    for running, kept, lanes in vectors():
        kept.store(running.load(lanes))
        running.store(builder.constant(-0.0, dtype, lanes))
    return restore
