"""A graph as object code, with all that is needed to run it and nothing that ties it to data."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from quincunx.compiler.graph.nodes import DATA, Node, Op, Region
from quincunx.compiler.loops.emit import emit
from quincunx.compiler.loops.machine import Effort, Target, assemble
from quincunx.compiler.lowering.places import Blocking
from quincunx.compiler.lowering.regions import lower


class Type(NamedTuple):
    dtype: str
    shape: tuple[int, ...]


class Slot(NamedTuple):
    """An entry of the environment: which array of the data or the prepared data, and its layout."""

    source: int
    layout: Blocking | None


@dataclass(frozen=True)
class Binary:
    """`preparation` has the same data, and returns what depends on the data alone."""

    code: bytes
    symbols: list[str]
    inputs: list[Type]
    outputs: list[Type]
    scratch_bytes: int
    slots: list[Slot]
    preparation: "Binary | None"
    most_parts: int = 1  # Into which any of its loops is cut, for threads to share.


def build(region: Region, data: list[Node], target: Target) -> Binary:
    memory, symbols = lower(region, target.vector_bytes)
    prepared = tuple(dict.fromkeys(x for x, _ in memory.data if x.op is not Op.PARAMETER))
    sources = {x: position for position, x in enumerate((*data, *prepared))}
    once = replace(target, effort=Effort.LEAST)
    return Binary(
        code=assemble(emit(memory.builder), target),
        symbols=sorted(symbols),
        inputs=[Type(x.dtype.name, x.shape) for x in region.parameters],
        outputs=[Type(x.dtype.name, x.shape) for x in region.results],
        scratch_bytes=memory.scratch_bytes,
        most_parts=memory.most_parts,
        slots=[Slot(sources[x], layout) for x, layout in memory.data],
        preparation=build(Region(DATA, (), prepared), data, once) if prepared else None,
    )
