"""Loops and branches on labels, rewritten as operations on whole arrays.

A Markov chain's carry is the label of the step before. It is not computed from earlier carries, so
all the steps can be evaluated at once, from the labels and from the same labels shifted by one.
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx.compiler.jaxpr.operands import opened, scan_operands
from quincunx.dataflow import ELEMENTWISE, Step, Value, inline, steps_behind
from quincunx.density.enumeration.evaluation import evaluate, stretched
from quincunx.density.enumeration.graph import (
    argument,
    body_of,
    broadcast,
    call,
    steps_back_to,
    without_copies,
)
from quincunx.numpy_rules import MOVES


def without_control(operation: Step) -> Sequence[Value] | None:
    """A rewrite for `inline`. It leaves alone what does not depend on labels."""
    if any(x.is_marked for x in operation.args):
        if operation.name == "scan" and operation.params["length"]:
            return _Scan(operation.params, list(operation.args)).results()
        if operation.name == "cond":
            return _every_branch(operation.params["branches"], *operation.args)
        if operation.name in ("closed_call", "remat2"):
            return inline(*body_of(operation.params), operation.args, without_control)
    return without_copies(operation)


def _every_branch(branches: Sequence[Any], index: Value, *operands: Value) -> list[Value]:
    results = [
        inline(*opened(jaxpr), [_for_branch(at, index, x) for x in operands], without_control)
        for at, jaxpr in enumerate(branches)
    ]
    return [
        cases[0] if len(set(cases)) == 1 else call(lax.select_n, index, *cases)[0]
        for cases in zip(*results)
    ]


def _for_branch(branch: int, index: Value, operand: Value) -> Value:
    """The operand, with no gradient from the branch unless that is taken: not even 0 * NaN."""

    def gated(index: Array, operand: Array) -> Array:
        return lax.select(index == branch, operand, lax.stop_gradient(operand))

    has_gradient = not operand.is_data and jnp.issubdtype(operand.dtype, jnp.floating)
    return call(gated, index, operand)[0] if has_gradient else operand


class _Scan:
    """Ranges of steps count in the order that the steps run. Stacks are in the scan's own order."""

    def __init__(self, params: dict[str, Any], inputs: list[Value]) -> None:
        self._length, self._reverse = params["length"], params["reverse"]
        constants, starts, stacks = scan_operands(params, inputs)
        rows = [argument(x.shape[1:], x.dtype, x.is_marked) for x in stacks]
        flags = [x.is_marked for x in starts]
        while True:
            carries = [argument(x.shape, x.dtype, flag) for x, flag in zip(starts, flags)]
            results = inline(*opened(params["jaxpr"]), constants + carries + rows, without_control)
            before, flags = flags, [flag or x.is_marked for flag, x in zip(flags, results)]
            if flags == before:
                break
        self._starts, self._updates = dict(zip(carries, starts)), dict(zip(carries, results))
        self._outputs = results[len(carries) :]
        # The body's parameters that are known at all steps.
        self._whole: dict[Value, Value] = dict(zip(rows, stacks))
        self._ranges: dict[tuple[int, int], dict[Value, Value]] = {}
        self._parameters = [*carries, *rows]
        self._reads = {x: frozenset([x]) for x in self._parameters}
        for operation in steps_behind(results, set(constants)):
            reads = frozenset().union(*map(self._read_by, operation.args))
            self._reads.update(dict.fromkeys(operation.results, reads))

    def results(self) -> list[Value]:
        labelled = [x for x in self._starts if x.is_marked]
        upstream = {x: self._upstream(x) for x in labelled}
        cyclic = {x for x in labelled if x in upstream[x]}
        looping = [x for x in labelled if upstream[x] & cyclic]
        finals = self._run_in_order([x for x in self._starts if not x.is_marked])
        for carry in sorted(labelled, key=lambda x: len(upstream[x])):
            if carry not in looping and (choice := self._choice_to_keep(carry)):
                self._fill_forward(carry, *choice)
        finals |= self._run_in_order(looping)
        for carry in (x for x in self._starts if x not in finals):
            last = self._over(self._updates[carry], self._length - 1, self._length)
            (finals[carry],) = call(partial(lax.squeeze, dimensions=[0]), last)
        return [*(finals[x] for x in self._starts), *map(self._stacked, self._outputs)]

    # What depends on what

    def _read_by(self, value: Value) -> frozenset[Value]:
        """The carries and rows that a value is computed from, within one step."""
        return self._reads.get(value, frozenset())

    def _choice_to_keep(self, carry: Value) -> tuple[Value, Value, bool] | None:
        """For an update like `where(mask, new, carry)`: mask, new, and which mask chooses new."""
        operation = self._updates[carry].step
        if operation is None or operation.name != "select_n" or len(operation.args) != 3:
            return None
        mask, first, second = operation.args
        if mask.is_marked or carry not in (first, second):
            return None
        return (mask, second, True) if first is carry else (mask, first, False)

    def _upstream(self, carry: Value) -> set[Value]:
        """The carries that a carry's new values are computed from, in any number of steps."""
        found: set[Value] = set()
        pending = [carry]
        while pending:
            choice = self._choice_to_keep(x := pending.pop())
            new = self._read_by(choice[1] if choice else self._updates[x]) & self._starts.keys()
            pending += new - found
            found |= new
        return found

    def _delay(self, value: Value) -> int:
        """The number of steps in which a value may depend on the carries' starting values."""
        shifted = self._read_by(value) - self._whole.keys()
        return max((1 + self._delay(self._updates[x]) for x in shifted), default=0)

    # Values at many steps

    def _stacked(self, value: Value) -> Value:
        """The first steps go one by one, so that all the others are alike."""
        edges = [*range(min(self._delay(value), self._length - 1) + 1), self._length]
        parts = [self._over(value, *pair) for pair in pairwise(edges)]
        return call(lambda *x: lax.concatenate(x, 0), *parts[:: -1 if self._reverse else 1])[0]

    def _over(self, value: Value, start: int, stop: int) -> Value:
        stacks = self._ranges.setdefault((start, stop), {})
        for source in self._parameters:  # In a fixed order, so that the code is always the same.
            if source in self._read_by(value) and source not in stacks:
                stacks[source] = self._source_over(source, start, stop)
        for operation in steps_back_to(lambda x: x in stacks or not self._read_by(x), [value]):
            stacks.update(zip(operation.results, _at_every_step(operation, stacks, stop - start)))
        return stacks.get(value) or _repeated(value, stop - start)

    def _source_over(self, source: Value, start: int, stop: int) -> Value:
        if source not in self._whole:
            if start == 0:
                return _repeated(self._starts[source], 1)
            return self._over(self._updates[source], start - 1, stop - 1)
        if stop - start == self._length:
            return self._whole[source]
        rows = (self._length - stop, self._length - start) if self._reverse else (start, stop)
        return call(lambda x: lax.slice_in_dim(x, *rows), self._whole[source])[0]

    def _fill_forward(self, carry: Value, mask: Value, new: Value, taking: bool) -> None:
        def latest(start: Array, mask: Array, new: Array) -> Array:
            if self._reverse:
                mask, new = jnp.flip(mask, 0), jnp.flip(new, 0)
            mask = mask.reshape(mask.shape + (1,) * (new.ndim - mask.ndim))
            counts = lax.broadcasted_iota(np.int32, new.shape, 0) + 1
            taken = lax.cummax(jnp.where(mask == taking, counts, 0), 0)
            before = jnp.concatenate([jnp.zeros_like(taken[:1]), taken[:-1]])
            stack = jnp.take_along_axis(jnp.concatenate([start[None], new]), before, 0, mode="clip")
            return jnp.flip(stack, 0) if self._reverse else stack

        arguments = self._starts[carry], self._stacked(mask), self._stacked(new)
        (self._whole[carry],) = call(latest, *arguments)

    def _run_in_order(self, carries: list[Value]) -> dict[Value, Value]:
        """Finds these carries at all steps by a loop of their own. Returns their final values."""
        if not carries:
            return {}
        updates = [self._updates[x] for x in carries]
        members = set(carries)

        def is_outside(value: Value) -> bool:
            return members.isdisjoint(self._read_by(value))

        inside = steps_back_to(is_outside, updates)
        used = dict.fromkeys([*updates, *(x for operation in inside for x in operation.args)])
        read = [x for x in used if is_outside(x) and x.constant is None]
        fixed, rows = (
            [x for x in read if bool(self._read_by(x)) is varies] for varies in (False, True)
        )

        def loop(*arrays: Array) -> Any:
            given = iter(arrays)
            constants, starts, stacks = ([next(given) for _ in x] for x in (fixed, carries, rows))

            def advance(carried: list[Array], row: list[Array]) -> tuple[list[Array], list[Array]]:
                known = dict(zip([*fixed, *carries, *rows], [*constants, *carried, *row]))
                tables = evaluate(updates, known, {})
                return [stretched(x, y.shape) for x, y in zip(tables, carries)], carried

            return lax.scan(advance, starts, stacks, self._length, self._reverse)

        results = call(loop, *fixed, *(self._starts[x] for x in carries), *map(self._stacked, rows))
        self._whole.update(zip(carries, results[len(carries) :]))
        return dict(zip(carries, results))


def _repeated(value: Value, steps: int) -> Value:
    return broadcast(value, (steps, *value.shape), range(1, len(value.shape) + 1))


def _at_every_step(operation: Step, stacks: dict[Value, Value], count: int) -> list[Value]:
    """An operation's stacked results. Operands that have no stack are the same at every step."""
    if operation.name in MOVES or operation.name.startswith("scatter"):
        # JAX knows which other move makes many of these at once.
        function = jax.vmap(operation.bind, [0 if x in stacks else None for x in operation.args])
        return call(function, *(stacks.get(x, x) for x in operation.args))
    avals = [jax.core.ShapedArray((count, *x.shape), x.dtype) for x in operation.results]
    if operation.name not in ELEMENTWISE:
        args = tuple(stacks.get(x) or _repeated(x, count) for x in operation.args)
        return Step(operation.equation, args, operation.depth + 1).giving(avals)

    def operand(value: Value) -> Value:
        if value in stacks:
            return broadcast(stacks[value], avals[0].shape, range(len(value.shape) + 1))
        if not value.shape and operation.name not in ("clamp", "select_n"):
            return value
        return broadcast(value, avals[0].shape, range(1, len(value.shape) + 1))

    return Step(operation.equation, tuple(map(operand, operation.args))).giving(avals)
