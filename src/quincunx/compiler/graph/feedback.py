"""The part of a scan that feeds back in earnest, and two ways to run it.

One step must wait for the last, so a long scan on a few numbers leaves the processor idle. But most
recurrences in statistics forget where they began. So time is cut into stretches, which run side by
side in vector lanes from guessed starts. Each then starts again from where the one before it ended.
Once no start changes by a bit, the result is the sequential one. If that does not happen soon, the
scan runs in order after all.
"""

from dataclasses import dataclass, replace
from functools import partial
from functools import reduce as fold

from quincunx.compiler.graph import control
from quincunx.compiler.graph.nodes import Node, Shape
from quincunx.compiler.graph.operations import INDEX, apply, concatenate, reduce
from quincunx.compiler.graph.steps import Loop, at_time
from quincunx.compiler.graph.substitution import Substitution
from quincunx.compiler.graph.views import broadcast, constant, narrow, pick, reshape

_STRETCHES = 16
_MOST_ROUNDS = 3


@dataclass(frozen=True)
class Feedback:
    """`updates` are computed from `carries` and the keys of `inputs`.

    An array over time has it as its last axis.
    """

    level: int
    carries: list[Node]
    starts: list[Node]
    updates: list[Node]
    inputs: dict[Node, Node]  # From a step's value to its array over time.
    length: int

    def in_order(self, outputs: list[Node]) -> list[Node]:
        """The last carries, then the outputs over time."""
        loop = self._loop(self.level, self.starts, self.inputs, outputs, self.length, ())
        return loop.run(loop.blank_stacks(-1), -1)

    def again(self, outputs: list[Node], stacks: list[Node], only_if: Node) -> list[Node]:
        """The `stacks` as they are, or filled afresh with the outputs over time."""
        loop = self._loop(self.level, self.starts, self.inputs, outputs, self.length, ())
        return loop.run(stacks, -1, only_if=only_if)[len(self.carries) :]

    def in_stretches(self) -> list[Node]:
        """The last carries, then the carries over time."""
        # An odd stride spreads the lanes over the cache. A spare step holds the last carries.
        steps = (self.length // _STRETCHES + 1) | 1
        inputs = {x: _padded(stack, _STRETCHES * steps) for x, stack in self.inputs.items()}
        has_failed, *stacks = self._side_by_side(inputs, steps)
        padded = replace(self, inputs=inputs, length=_STRETCHES * steps)
        stacks = padded.again(self.carries, stacks, only_if=has_failed)
        return [
            *(pick(stack, stack.ndim - 1, self.length) for stack in stacks),
            *(narrow(stack, stack.ndim - 1, 0, self.length) for stack in stacks),
        ]

    def _side_by_side(self, inputs: dict[Node, Node], steps: int) -> list[Node]:
        """Whether the starts were still changing in the last round, then its carries over time."""
        lanes, count = (_STRETCHES,), len(self.starts)
        cut = {x: reshape(stack, (*x.shape, _STRETCHES, steps)) for x, stack in inputs.items()}
        first = [broadcast(x, x.shape + lanes, range(x.ndim)) for x in self.starts]
        guesses = control.parameters_for(self.level, first)
        loop = self._loop(self.level + 1, guesses, cut, self.carries, steps, lanes)

        true = constant(True, bool)
        initial = [*first, constant(1, INDEX), true, *loop.blank_stacks(-1)]
        rounds, _, *stacks = control.parameters_for(self.level, initial)[count:]
        results = loop.run(stacks, -1)
        better = list(map(_moved_on, first, results))
        has_changed = fold(partial(apply, "or"), map(_differ, guesses, better))
        updates = [*better, apply("add", rounds, 1), has_changed, *results[count:]]
        go_on = apply("and", has_changed, apply("lt", rounds, _MOST_ROUNDS))
        final = control.loop(self.level, initial, updates, true, go_on, _MOST_ROUNDS)
        has_failed, *stacks = final[count + 1 :]
        return [has_failed, *(reshape(y, (*y.shape[:-2], _STRETCHES * steps)) for y in stacks)]

    def _loop(
        self,
        level: int,
        starts: list[Node],
        inputs: dict[Node, Node],
        outputs: list[Node],
        length: int,
        lanes: Shape,
    ) -> Loop:
        *carries, time = control.parameters_for(level, [*starts, constant(0, INDEX)])
        step = Substitution(self.level, dict(zip(self.carries, carries)), lanes)
        for x, stack in inputs.items():
            step.give(x, at_time(stack, -1, time))
        return Loop(level, starts, [*map(step, self.updates)], [*map(step, outputs)], length)


def _padded(stack: Node, length: int) -> Node:
    *shape, given = stack.shape
    spare = broadcast(
        pick(stack, len(shape), given - 1), (*shape, length - given), range(len(shape))
    )
    return concatenate([stack, spare], len(shape))


def _differ(old: Node, new: Node) -> Node:
    """In any bit, so that NaN equals itself."""
    return apply("not", reduce("and", apply("eq_to", old, new), range(old.ndim)))


def _moved_on(first: Node, ends: Node) -> Node:
    axis = ends.ndim - 1
    return concatenate([narrow(first, axis, 0, 1), narrow(ends, axis, 0, _STRETCHES - 1)], axis)
