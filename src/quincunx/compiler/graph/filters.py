"""Scans that sum over paths in logarithms, as the forward pass of a hidden Markov model does.

In `f[j] = logsumexp(f[i] + inner[i, j], over i) + outer[j]`, each step waits for an exp and a log.
The exponential of f is linear in its last value, so those can run for all steps at once, outside a
loop that only multiplies and rescales. If that loses digits to underflow, the scan runs as written.
"""

from dataclasses import dataclass
from functools import partial
from functools import reduce as fold

import numpy as np

from quincunx.compiler.graph import control
from quincunx.compiler.graph.exponentials import as_log_sum_exp
from quincunx.compiler.graph.feedback import Feedback
from quincunx.compiler.graph.nodes import Node, walk
from quincunx.compiler.graph.operations import INDEX, apply, concatenate, recurrence, reduce
from quincunx.compiler.graph.steps import Loop, at_time
from quincunx.compiler.graph.substitution import Substitution
from quincunx.compiler.graph.views import broadcast, constant, keep_axes, narrow, pick, view

_SHORTEST = 32
_LEAST_SUM = 1e-290  # Terms that have underflowed are below the last digit of a sum this large.


@dataclass(frozen=True)
class Filter:
    """The terms of one step that do not depend on the carry. `inner` ones have axes (i, j)."""

    feedback: Feedback
    inner: list[Node]
    outer: list[Node]

    def run(self) -> list[Node]:
        """The last carry, then the carry over time."""
        feedback = self.feedback
        (start,), length = feedback.starts, feedback.length
        over_time = Substitution(feedback.level, feedback.inputs, (length,))
        moves, outer = (_total([*map(over_time, terms)]) for terms in (self.inner, self.outer))
        moves, moves_top = _scaled(moves, (0, 1))
        weights, weights_top = _scaled(outer, (0,))
        first, first_top = _scaled(start, (0,))

        sums, totals = self._multiply(first, moves, weights)
        growth = _total([moves_top, weights_top, apply("log", totals)])
        zero, one = (constant(x, start.dtype, (length,)) for x in (-0.0, 1))
        scales = apply("add", recurrence(first_top, zero, one, growth), moves_top)
        later = _total([apply("log", sums), outer, scales])

        has_failed = apply("not", reduce("and", apply("ge", sums, _LEAST_SUM), (0, 1)))
        (later,) = feedback.again(feedback.updates, [later], only_if=has_failed)
        before = [broadcast(start, (start.size, 1), [0]), narrow(later, 1, 0, length - 1)]
        return [pick(later, 1, length - 1), concatenate(before, 1)]

    def _multiply(self, first: Node, moves: Node, weights: Node) -> list[Node]:
        """Over time: the sums over i, and the total by which they are then divided."""
        level = self.feedback.level
        shares, time = control.parameters_for(level, [first, constant(0, INDEX)])
        paths = apply("mul", broadcast(shares, moves.shape[:2], [0]), at_time(moves, -1, time))
        sums, total = reduce("add", paths, [0]), reduce("add", shares, [0])
        # Dividing last would magnify what had underflowed.
        update = apply("mul", apply("div", sums, total), at_time(weights, -1, time))
        loop = Loop(level, [first], [update], [sums, total], self.feedback.length)
        return loop.run(loop.blank_stacks(-1), -1)[1:]


def as_filter(feedback: Feedback) -> Filter | None:
    """None unless the feedback is of this kind."""
    carry, *others = feedback.carries
    if others or carry.ndim != 1 or carry.dtype != np.float64 or feedback.length < _SHORTEST:
        return None

    def split(total: Node) -> tuple[list[Node], list[Node]]:
        """The terms of a sum that follow from the carry, and the rest."""
        if carry not in walk([total], lambda x: x.level == feedback.level):
            return [], [total]
        if not total.root.applies("add"):
            return [total], []
        left, right = (split(view(x, total.shape, total.along)) for x in total.root.args)
        return left[0] + right[0], left[1] + right[1]

    following, outer = split(feedback.updates[0])
    if len(following) != 2 or (found := as_log_sum_exp(*following)) is None:
        return None
    paths, axis = found
    following, rest = split(paths)
    if following != [broadcast(carry, paths.shape, [axis])]:
        return None
    inner = [keep_axes(x, [axis, 1 - axis]) for x in rest if x.varies_along(axis)]
    outer += [pick(x, axis, 0) for x in rest if not x.varies_along(axis)]
    return Filter(feedback, inner, outer) if inner and outer else None


def _total(terms: list[Node]) -> Node:
    return fold(partial(apply, "add"), terms)


def _scaled(logarithms: Node, axes: tuple[int, ...]) -> tuple[Node, Node]:
    """Exponentials as shares of the largest along the leading `axes`, and its logarithm."""
    top = reduce("max", logarithms, axes)
    return apply("exp", apply("sub", logarithms, top)), top
