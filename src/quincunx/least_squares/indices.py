"""Finding the indices that are out of range, among those that the data alone decide.

A marked value depends on the parameters. Loops and branches are run again without those, and give a
*fault*: an index and the length of its axis, or zeros.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx.compiler.jaxpr.operands import scan_operands
from quincunx.dataflow import Replay, Step, Value, inline, steps_behind
from quincunx.numpy_rules import PLAIN_INDEXING


def has_own_fill(step: Step) -> bool:
    fill = step.params.get("fill_value")
    return not (fill is None or np.isnan(fill))


def indices_of(step: Step) -> Sequence[Value]:
    if step.name.startswith("scatter"):
        is_plain = all(x.name in PLAIN_INDEXING for x in steps_behind(step.args[1:2]))
        return step.args[1:2] if is_plain else ()
    return step.args[1:] if step.name in ("gather", "dynamic_slice") else ()


def has_known_index(step: Step) -> bool:
    """And the user has not said what to do beyond the end."""
    if not (indices := indices_of(step)) or any(x.is_marked for x in indices):
        return False
    # `vmap` turns a plain index into a clipping gather too, but into one that keeps every axis.
    keeps_axes = step.name == "gather" and not step.params["dimension_numbers"].collapsed_slice_dims
    is_clipped = step.params.get("mode") == lax.GatherScatterMode.CLIP and not keeps_axes
    return not (is_clipped or has_own_fill(step))


def by_axis(step: Step, indices: list[Any]) -> Iterator[tuple[Any, int, Any]]:
    """The indices along each axis, its length, and which of them are outside it."""
    if step.name.startswith("scatter"):
        for at, axis in enumerate(step.params["dimension_numbers"].scatter_dims_to_operand_dims):
            # A negative segment is how `segment_sum` is told to leave a row out.
            index, length = indices[0][..., at], step.args[0].shape[axis]
            yield index, length, index >= length
        return
    axes: Sequence[int] = range(len(indices))
    if step.name == "gather":
        axes = step.params["dimension_numbers"].start_index_map
        indices = [indices[0][..., at] for at in range(len(axes))]
    for axis, index in zip(axes, indices):
        length = step.args[0].shape[axis]
        yield index, length, (index < 0) | (index > length - step.params["slice_sizes"][axis])


def indexes_within(step: Step) -> bool:
    """Whether it is a loop or a branch with a known index inside."""
    return any(
        has_known_index(inner) or indexes_within(inner)
        for body in _bodies(step)
        for inner in body.steps
    )


def first_fault(steps: Sequence[Step], known: Replay) -> Array:
    faults = [jnp.zeros((1, 2), int)]
    for step in steps:
        if has_known_index(step):
            indices = [jnp.asarray(known(index)) for index in indices_of(step)]
            for index, length, is_outside in by_axis(step, indices):
                pairs = jnp.stack([index.astype(int), is_outside * length], axis=-1)
                faults.append(pairs.reshape(-1, 2))
        elif indexes_within(step):
            faults.append(_FAULTS_IN[step.name](step, known).reshape(-1, 2))
    table = jnp.concatenate(faults)
    return table[jnp.argmax(table[:, 1] > 0)]


class _Body:
    """Its inputs are marked as the `args` are, and so is a carry that any round would mark."""

    def __init__(self, closed: Any, args: Sequence[Value], carries: range = range(0)) -> None:
        marks = [arg.is_marked for arg in args]
        while True:
            self.inputs = [Value(x, is_marked=mark) for x, mark in zip(closed.in_avals, marks)]
            self.results = inline(closed.jaxpr, closed.consts, self.inputs, lambda _: None)
            newly = [at for at, x in zip(carries, self.results) if x.is_marked and not marks[at]]
            if not newly:
                break
            marks = [mark or at in newly for at, mark in enumerate(marks)]
        self.steps = steps_behind(self.results)
        self._carries = carries

    def known_inputs(self, args: Sequence[Value], known: Replay) -> list[Any]:
        """With None for the others."""
        return [None if x.is_marked else known(arg) for x, arg in zip(self.inputs, args)]

    def replay(self, inputs: Sequence[Any]) -> Replay:
        return Replay(dict(zip(self.inputs, inputs)))

    def run(self, inputs: Sequence[Any]) -> tuple[list[Any], Array]:
        """The known carries for the next round, and a fault."""
        known, pairs = self.replay(inputs), zip(self._carries, self.results)
        carry = [None if self.inputs[at].is_marked else known(x) for at, x in pairs]
        return carry, first_fault(self.steps, known)


def _bodies(step: Step) -> list[_Body]:
    if step.name == "cond":
        return [_Body(branch, step.args[1:]) for branch in step.params["branches"]]
    if step.name == "scan":
        fixed, carry, _ = map(len, scan_operands(step.params, list(step.args)))
        return [_Body(step.params["jaxpr"], step.args, range(fixed, fixed + carry))]
    if step.name == "while":
        args = step.args[step.params["cond_nconsts"] :]
        carries = range(step.params["body_nconsts"], len(args))
        return [_Body(step.params["body_jaxpr"], args, carries)]
    return []


def _faults_in_cond(step: Step, known: Replay) -> Array:
    """If the parameters choose the branch, any may be taken."""
    which, *args = step.args
    faults = jnp.stack([body.run(body.known_inputs(args, known))[1] for body in _bodies(step)])
    return faults if which.is_marked else faults[known(which)]


def _faults_in_scan(step: Step, known: Replay) -> Array:
    (body,) = _bodies(step)
    inputs = body.known_inputs(step.args, known)
    fixed, first, rows = (
        [inputs[at] for at in part] for part in scan_operands(step.params, list(range(len(inputs))))
    )
    length, reverse = step.params["length"], step.params["reverse"]
    return lax.scan(lambda x, row: body.run([*fixed, *x, *row]), first, rows, length, reverse)[1]


def _faults_in_while(step: Step, known: Replay) -> Array:
    """If the parameters decide when it stops, the first round has to do."""
    (body,) = _bodies(step)
    tested, shared = step.params["cond_nconsts"], step.params["body_nconsts"]
    inputs = body.known_inputs(step.args[tested:], known)
    test = _Body(step.params["cond_jaxpr"], [*step.args[:tested], *body.inputs[shared:]])
    if test.results[0].is_marked:
        return body.run(inputs)[1]
    limits = test.known_inputs(step.args[:tested], known)

    def goes_on(state: tuple[list[Any], Array]) -> Any:
        carry, fault = state
        return test.replay([*limits, *carry])(test.results[0]) & (fault[1] == 0)

    start = inputs[shared:], jnp.zeros(2, int)
    return lax.while_loop(goes_on, lambda x: body.run([*inputs[:shared], *x[0]]), start)[1]


_FAULTS_IN = {"cond": _faults_in_cond, "scan": _faults_in_scan, "while": _faults_in_while}
