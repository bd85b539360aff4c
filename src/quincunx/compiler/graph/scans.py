"""Scans, with all that need not run in order taken out of the loop.

A step on a few numbers leaves a vector register nearly empty. So only the carries that feed back
in earnest, the core, stay in a loop. The rest runs before or after it with vectors along time.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import reduce as fold
from typing import NamedTuple

from quincunx.compiler.elementary import ELEMENTARY
from quincunx.compiler.graph import control
from quincunx.compiler.graph.feedback import Feedback
from quincunx.compiler.graph.filters import as_filter
from quincunx.compiler.graph.nodes import Node, Op, walk
from quincunx.compiler.graph.operations import (
    INDEX,
    apply,
    concatenate,
    identity,
    recurrence,
    reduce,
)
from quincunx.compiler.graph.steps import Loop, at_time
from quincunx.compiler.graph.substitution import REPLACEABLE, Substitution
from quincunx.compiler.graph.views import (
    broadcast,
    constant,
    flip,
    iota,
    keep_axes,
    narrow,
    parameter,
    pick,
)

Step = Callable[[list[Node], list[Node]], list[Node]]

_SHORTEST = 4
_LONGEST_WITHOUT_ARRAYS = 2**16  # Such a loop needs no memory until it is split.
WIDEST_NODE = 16  # A step on more elements than this has vectors of its own.
_SHORTEST_IN_STRETCHES = 2000
_SLOW = {"div", "sqrt", "rsqrt", *ELEMENTARY}
_MOST_WORK = 40  # Elements that a step computes. More would keep the processor busy as it is.
# What an affine update does to its carry.
_FORM = re.compile("(add |sub )?mul (add |sub )*|sub |(add )*")


def scan(
    level: int, step: Step, carries: list[Node], inputs: list[Node], length: int, reverse: bool
) -> list[Node]:
    """The last carries, then the stacked outputs. `step` returns its carries, then its outputs."""
    count = len(carries)
    time = parameter(level, count, INDEX, ())
    rows = [at_time(x, 0, time) for x in inputs]
    results = step(control.parameters_for(level, carries), rows)
    loop = Loop(level, carries, results[:count], results[count:], length)
    has_arrays = bool(inputs or loop.outputs)
    suits_length = length >= _SHORTEST and (has_arrays or length <= _LONGEST_WITHOUT_ARRAYS)
    if suits_length and all(map(_is_narrow, loop.body)):
        return _Fission(loop, reverse).results()
    return loop.run(loop.blank_stacks(0), 0, reverse)


class _Affine(NamedTuple):
    """An update as `factor * (carry + shift) + term`, where None stands for no such operation."""

    shift: Node | None
    factor: Node | None
    term: Node | None


class _Fission:
    """An array over time has it as its last axis, in the order that the steps would run."""

    def __init__(self, loop: Loop, reverse: bool) -> None:
        self._loop, self._reverse = loop, reverse
        *carries, time = control.parameters_for(loop.level, [*loop.starts, constant(0, INDEX)])
        # A carry of no elements has no parameter.
        self._starts = {x: start for x, start in zip(carries, loop.starts) if x.size}
        self._updates = {x: update for x, update in zip(carries, loop.updates) if x.size}
        self._carries = carries
        self._sources: dict[Node, frozenset[Node]] = {}
        for x in loop.body:
            own = frozenset([x] if x in self._starts else [])
            self._sources[x] = own.union(*map(self._read_by, x.args))
        times = self._in_time_order(iota(INDEX, (loop.length,), 0))
        self._over_time = Substitution(loop.level, {time: times}, (loop.length,))

    def results(self) -> list[Node]:
        upstream = {x: self._upstream(x) for x in self._starts}
        in_cycle = {x for x in upstream if any(x in upstream[y] for y in upstream[x] - {x})}
        stuck = in_cycle | {x for x in upstream if not self._has_closed_form(x)}
        behind = {x for x in upstream if upstream[x] & stuck}
        core = [x for x in upstream if x in behind and any(x in upstream[y] for y in stuck)]
        # Whatever a carry depends on has fewer carries upstream than it has.
        rest = sorted((x for x in upstream if x not in core), key=lambda x: len(upstream[x]))

        finals = {x: self._solve(x) for x in rest if x not in behind}
        finals |= self._run_in_order(core, [self._updates[x] for x in rest])
        finals |= {x: self._solve(x) for x in rest if x in behind}
        stacks = (self._in_time_order(self._over_time(y)) for y in self._loop.outputs)
        return [
            *(finals.get(x, x) for x in self._carries),
            *(keep_axes(y, [y.ndim - 1, *range(y.ndim - 1)]) for y in stacks),
        ]

    # What depends on what

    def _read_by(self, x: Node) -> frozenset[Node]:
        """The carries that a node is computed from, within one step."""
        return self._sources.get(x, frozenset())

    def _upstream(self, carry: Node) -> set[Node]:
        """The carry, and all those that reach it in any number of steps."""
        found, pending = {carry}, [carry]
        while pending:
            new = self._read_by(self._updates[pending.pop()]) - found
            found |= new
            pending += new
        return found

    def _is_watched(self, carry: Node) -> bool:
        """Whether anything but its own update needs a carry's value at each step."""
        others = (update for x, update in self._updates.items() if x is not carry)
        return any(carry in self._read_by(x) for x in (*others, *self._loop.outputs))

    def _has_closed_form(self, carry: Node) -> bool:
        update = self._updates[carry]
        if update is carry or carry not in self._read_by(update):
            return True
        if (affine := self._affine(carry)) is None:
            return False
        if affine.factor is None and not self._is_watched(carry):
            return True
        # Running sums keep their order of addition, and so never fall when the terms are positive.
        return carry.ndim == 0 and (affine.factor is not None or carry.dtype.kind != "f")

    def _affine(self, carry: Node) -> _Affine | None:
        """None unless the update has that form, up to signs and the order of its last sums."""
        path, x = [], self._updates[carry]
        while x is not carry:
            sides = [side for side, arg in enumerate(x.args) if carry in self._read_by(arg)]
            if x.op is not Op.MAP or len(sides) != 1 or x.dtype.kind == "b":
                return None
            path.append((x, sides[0]))
            x = x.args[sides[0]]
        path.reverse()
        names = "".join(f"{x.detail} " for x, _ in path if x.detail != "neg")
        return fold(_through, path, _Affine(None, None, None)) if _FORM.fullmatch(names) else None

    # Carries

    def _solve(self, carry: Node) -> Node:
        """Gives the carry its values over time, and returns the one after the last step."""
        start, update, length = self._starts[carry], self._updates[carry], self._loop.length
        if update is carry:
            self._over_time.give(carry, broadcast(start, (*start.shape, length), range(start.ndim)))
            return start
        if carry not in self._read_by(update):
            first = broadcast(start, (*start.shape, 1), range(start.ndim))
            later = narrow(self._over_time(update), start.ndim, 0, length - 1)
            self._over_time.give(carry, concatenate([first, later], start.ndim))
        else:
            affine = self._affine(carry)
            assert affine is not None
            nothing = constant(identity("add", carry.dtype), carry.dtype)
            terms = self._over_time(affine.term or nothing)
            if affine.factor is None and not self._is_watched(carry):
                return apply("add", start, reduce("add", terms, [start.ndim]))
            factors = self._over_time(affine.factor or constant(1, carry.dtype))
            shifts = self._over_time(affine.shift or nothing)
            self._over_time.give(carry, recurrence(start, shifts, factors, terms))
        return pick(self._over_time(update), start.ndim, length - 1)

    def _run_in_order(self, core: list[Node], other_updates: Sequence[Node]) -> dict[Node, Node]:
        """Loops over the core, keeping what the rest reads of it. Returns its final values."""
        if not core:
            return {}
        level, members = self._loop.level, set(core)
        updates = [self._updates[x] for x in core]

        def follows_core(x: Node) -> bool:
            return not members.isdisjoint(self._read_by(x))

        def leads_inside(x: Node) -> bool:
            return follows_core(x) or x.op is Op.VIEW

        needed = walk([*core, *updates], leads_inside)
        inside = {x for x in needed if x in members or (follows_core(x) and x.op is not Op.VIEW)}
        read = [x for x in needed if x.level == level and x not in inside and not leads_inside(x)]

        def leads_outside(x: Node) -> bool:
            return x.level == level and x not in inside

        starts, inputs = [self._starts[x] for x in core], {x: self._over_time(x) for x in read}
        feedback = Feedback(level, core, starts, updates, inputs, self._loop.length)
        if path_sum := as_filter(feedback):
            kept, results = core, path_sum.run()
        elif _suits_stretches(inside, self._loop.length):
            kept, results = core, feedback.in_stretches()
        else:
            afterwards = walk([*other_updates, *self._loop.outputs], leads_outside)
            kept = [x for x in afterwards if x in inside]
            # Keeping takes a store for each element. Simple arithmetic is cheaper to do again.
            if not any(map(_is_slow, inside)) and _elements(core) < _elements(kept):
                kept = core
            results = feedback.in_order(kept)
        for x, stack in zip(kept, results[len(core) :]):
            self._over_time.give(x, stack)
        return dict(zip(core, results))

    def _in_time_order(self, array: Node) -> Node:
        return flip(array, [array.ndim - 1] if self._reverse else [])


def _through(affine: _Affine, link: tuple[Node, int]) -> _Affine:
    """The form of a node, given that of its operand on one side."""
    (x, side), (shift, factor, term) = link, affine
    one, other = constant(1, x.dtype, x.shape), x.args[side - 1]
    if x.detail == "neg" or (x.detail == "sub" and side == 1):
        factor, term = apply("neg", factor or one), term and apply("neg", term)
    if x.detail == "mul":  # The only product, so the factor so far is a sign.
        sign = factor or one
        return _Affine(term and apply("mul", term, sign), apply("mul", sign, other), None)
    if x.detail != "neg":
        other = apply("neg", other) if x.detail == "sub" and side == 0 else other
        term = apply("add", term, other) if term else other
    return _Affine(shift, factor, term)


def _suits_stretches(step: set[Node], length: int) -> bool:
    """Whether a step mostly waits, and for so long that a failed attempt would add little."""
    is_light = _elements(step) <= _MOST_WORK
    return any(map(_is_slow, step)) and length >= _SHORTEST_IN_STRETCHES and is_light


def _is_slow(x: Node) -> bool:
    return x.op is Op.MAP and x.dtype.kind == "f" and x.detail in _SLOW


def _elements(nodes: Iterable[Node]) -> int:
    return sum(x.size for x in nodes)


def _is_narrow(x: Node) -> bool:
    operands = x.args[1:] if x.op is Op.GATHER else x.args
    return x.op in REPLACEABLE and all(y.size <= WIDEST_NODE for y in (x, *operands))
