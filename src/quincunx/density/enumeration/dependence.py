"""Proving which labels each element of a value can depend on.

A value has a few *slots*. A slot names, for each element, one label or nobody. The element is a
function of the labels that the slots name for it, and of no others. So the whole array can be
tabulated, with one axis of states for each slot.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from quincunx.compiler.jaxpr.types import UnsupportedError
from quincunx.dataflow import Step, Value
from quincunx.density.enumeration.axes import MIXED, followed
from quincunx.density.enumeration.evaluation import Route, Split
from quincunx.density.enumeration.graph import steps_back_to
from quincunx.density.enumeration.labels import (
    MOST_JOINT_STATES,
    MOST_LABELS,
    NOBODY,
    Entangled,
    Ids,
    Labels,
    is_affordable,
    merged,
    pieces_among,
    shortened,
)
from quincunx.numpy_rules import INDEX_OPERANDS, MOVES, windows

_JOINS = ("concatenate", "dynamic_update_slice", "pad", "stack")


class Slot(NamedTuple):
    states: int
    owners: Ids  # It has the value's rank, and broadcasts to its shape.


class Dependence:
    """`sources` are the inputs that hold labels.

    With `uses_masks`, an element that a known mask does not select depends on nobody. That proves
    more, but leaves holes in arrays that were regular.
    """

    def __init__(self, sources: Mapping[Value, Labels], uses_masks: bool = False) -> None:
        self.routes: dict[Value, Route] = {}
        self._everyone, self._uses_masks = list(sources.values()), uses_masks
        self._slots: dict[Value, list[Slot] | Entangled] = {
            value: [Slot(labels.states, labels.owners())] for value, labels in sources.items()
        }

    def slots(self, value: Value) -> list[Slot] | Entangled:
        for step in steps_back_to(lambda x: x in self._slots or not x.is_marked, [value]):
            for output, result in enumerate(step.results):
                self._slots[result] = self._combine(step, output)
        return self._slots.get(value, [])

    def _combine(self, step: Step, output: int) -> list[Slot] | Entangled:
        """An output's slots are its inputs', shared between inputs wherever they do not clash."""
        result = step.results[output]
        slots: list[Slot] = []
        places: list[list[int]] = [[] for _ in step.args]
        splits = []
        for position, value in enumerate(step.args):
            given = self._slots.get(value, []) if 0 not in result.shape else []
            if isinstance(given, Entangled):
                return self._spread(given, step)
            for slot in given:
                if (carried := self._carry(step, position, slot, output)) is None:
                    return Entangled(frozenset(pieces_among(self._everyone, slot.owners)))
                parts, which = carried
                if which is not None:
                    splits.append(Split(position, len(places[position]), len(parts), which))
                for part in parts:
                    places[position].append(_add(slots, Slot(slot.states, part), places[position]))
        if slots and not is_affordable([x.states for x in slots], math.prod(result.shape)):
            suspects = [x for slot in slots for x in pieces_among(self._everyone, slot.owners)]
            if len(slots) > MOST_LABELS:
                return Entangled(frozenset(suspects or self._everyone))
            return Entangled.one_of(suspects or self._everyone)
        self.routes[result] = Route(len(slots), tuple(map(tuple, places)), tuple(splits))
        return slots

    def _spread(self, tangle: Entangled, step: Step) -> Entangled:
        """Scalar sites that pile up, as in a Python loop, are blamed at once, as an array is."""
        if len(tangle.culprits) == 1 or any(labels.count > 1 for labels in tangle.culprits):
            return tangle
        others = (x for x in map(self._slots.get, step.args) if isinstance(x, list))
        owners = (slot.owners for slots in others for slot in slots)
        met = {x for ids in owners for x in pieces_among(self._everyone, ids) if x.count == 1}
        return Entangled(tangle.culprits | met)

    def _carry(
        self, step: Step, position: int, slot: Slot, output: int
    ) -> tuple[list[Ids], Ids | None] | None:
        """An input's slot as an output's: its owners, and if it must split, each element's part."""
        name, owners = "" if step.depth else step.name, slot.owners
        to = {axis: followed(step, position, axis, output) for axis in _long_axes(owners)}
        moved = None
        if name.startswith("scatter"):
            moved = _scattered(step, position, owners, _known(step.args[1]))
        elif name in _JOINS or (name in MOVES and MIXED in to.values()):
            moved = _moved(step, position, owners, output)
        if moved is not None:
            return [moved], None
        if (split := _split(slot, tuple(axis for axis in to if to[axis] == MIXED))) is None:
            return None
        parts = [_along(part, to, len(step.results[output].shape)) for part in split[0]]
        is_case = name == "select_n" and position > 0
        if is_case and self._uses_masks and (mask := _known(step.args[0])) is not None:
            parts = [np.where(mask == position - 1, part, NOBODY) for part in parts]
        return parts, split[1]


def _known(value: Value) -> Any:
    """The array, if the data fix it. Otherwise None."""
    with suppress(UnsupportedError):
        return value.array if value.is_data else None
    return None


def _moved(step: Step, position: int, owners: Ids, output: int) -> Ids | None:
    """Does to the owners what the operation does to the elements, if its indices are known."""
    first_index = INDEX_OPERANDS.get(step.name, len(step.args))
    indices = list(map(_known, step.args[first_index:]))
    if any(index is None for index in indices):
        return None
    arrays = [
        np.broadcast_to(owners if at == position else np.int32(NOBODY), x.shape)
        for at, x in enumerate(step.args[:first_index])
    ]
    results = MOVES[step.name](*arrays, *indices, **step.params, result=step.results[0].shape)
    moved = np.asarray(results[output] if step.equation.primitive.multiple_results else results)
    return np.asarray(moved[tuple(slice(None if stride else 1) for stride in moved.strides)])


def _long_axes(array: Ids) -> Iterator[int]:
    return (axis for axis, size in enumerate(array.shape) if size > 1)


def _split(slot: Slot, axes: tuple[int, ...]) -> tuple[list[Ids], Ids | None] | None:
    """Parts that each have one label along these axes, and if several, each element's part."""
    if not axes:
        return [slot.owners], None
    parts: list[Ids] = []
    rest, which = slot.owners, np.zeros_like(slot.owners)
    while not parts or rest.max() != NOBODY:
        if parts and max(slot.states, 2) ** (len(parts) + 1) > MOST_JOINT_STATES:
            return None
        part = rest.max(axes, keepdims=True)
        which[(rest == part) & (rest != NOBODY)] = len(parts)
        rest = np.where(rest == part, NOBODY, rest)
        parts.append(part)
    return parts, shortened([which])[0] if len(parts) > 1 else None


def _along(owners: Ids, to: dict[int, int], rank: int) -> Ids:
    """Owners with each long axis sent to an axis of a result."""
    if owners.ndim == rank and all(axis == to[axis] for axis in _long_axes(owners)):
        return owners
    source = {to[axis]: axis for axis in _long_axes(owners)}
    ordered = np.moveaxis(owners, [source[at] for at in sorted(source)], range(len(source)))
    return ordered.reshape([owners.shape[source[at]] if at in source else 1 for at in range(rank)])


def _scattered(step: Step, position: int, owners: Ids, starts: Any) -> Ids | None:
    array, _, updates = step.args
    if starts is None or not array.shape:
        return None
    where = windows(array.shape, starts, updates.shape, step.params["dimension_numbers"])
    if any(((at < 0) | (at >= size)).any() for at, size in zip(where, array.shape)):
        return None
    where = tuple(np.broadcast_to(at, updates.shape) for at in where)
    result = np.array(np.broadcast_to(owners if position == 0 else np.int32(NOBODY), array.shape))
    if position == 0:
        if step.name == "scatter" and step.params["update_jaxpr"] is None:
            result[where] = NOBODY
        return result
    np.maximum.at(result, where, np.broadcast_to(owners, updates.shape))
    return result if ((result[where] == owners) | (owners == NOBODY)).all() else None


def _add(slots: list[Slot], new: Slot, taken: list[int]) -> int:
    """Puts a slot in the list, sharing a place that is not `taken` if it can. Returns where."""
    for place, (states, owners) in enumerate(slots):
        can_share = place not in taken and states == new.states
        if can_share and (both := merged(owners, new.owners)) is not None:
            slots[place] = Slot(states, both)
            return place
    slots.append(new)
    return len(slots) - 1
