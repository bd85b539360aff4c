"""Expressing a scan's results through the values that its steps produce.

A body may output the state that it was given, or write each new value into an array that it
carries. Either result is then a rearrangement of the start and of one stack of new values.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from quincunx.model.custom.folding import OutOfRange, window, written_positions
from quincunx.model.custom.nodes import (
    Constant,
    Draw,
    Graph,
    Input,
    Moved,
    Node,
    Operation,
    Part,
    Scan,
    ancestry,
    next_serial,
)
from quincunx.model.custom.pieces import take


def scan_results(scan: Scan) -> list[Node]:
    """The last carries and the stacked outputs. This settles which stacks the body outputs."""
    body, count = scan.body, scan.carry_count
    starts, before = scan.split(scan.operands)[1], scan.split(body.inputs)[1]
    after, outputs = body.outputs[:count], body.outputs[count:]
    scan.parts = [
        Part(x.shape, x.dtype, scan.origin, (scan,), position=i) for i, x in enumerate(after)
    ]
    body.outputs = list(after)
    stacks: dict[Node, Part] = {}

    def stack_of(node: Node) -> Part:
        if node not in stacks:
            shape, position = (scan.length, *node.shape), len(scan.parts)
            stacks[node] = Part(shape, node.dtype, scan.origin, (scan,), position=position)
            scan.parts.append(stacks[node])
            body.outputs.append(node)
        return stacks[node]

    def states(carry: int, rows: Any) -> Node:
        """Rows of the start and the stack of new states, in the order of the scan's inputs."""
        parts = (starts[carry], stack_of(after[carry]))[:: -1 if scan.reverse else 1]
        labels = np.arange(sum(x.size for x in parts)).reshape(scan.length + 1, *after[carry].shape)
        return _picked(scan, parts, labels[rows])

    def last(carry: int) -> Node:
        if after[carry] in outputs or before[carry] in outputs:
            return states(carry, 0 if scan.reverse else -1)
        if (written := _written(scan, before[carry], after[carry])) is None:
            return scan.parts[carry]
        update, positions = written
        labels = np.arange(starts[carry].size)
        for step in _steps(scan):
            labels[positions[step]] = len(labels) + step * update.size + np.arange(update.size)
        return _picked(scan, (starts[carry], stack_of(update)), labels.reshape(after[carry].shape))

    earlier = slice(1, None) if scan.reverse else slice(-1)
    stacked = [states(before.index(x), earlier) if x in before else stack_of(x) for x in outputs]
    return [*map(last, range(count)), *stacked]


def with_rows_as_stacks(scan: Scan) -> Scan:
    """Where a body reads `noise[i]` from earlier draws, it is handed that row as an input."""
    body, operands = scan.body, list(scan.operands)
    constants = zip(body.inputs[: scan.constant_count], operands)
    drawn = {own: x for own, x in constants if any(isinstance(y, Draw) for y in ancestry([x]))}
    nodes, rows = ancestry(body.outputs), {}
    for node in nodes:
        is_read = isinstance(node, Operation) and node.name == "dynamic_slice"
        source = drawn.get(node.operands[0]) if is_read else None
        if source is not None and (by_step := _at_each_step(scan, node.operands[1:])):
            labels = [window(source.shape, node.shape, by_step[i]) for i in range(scan.length)]
            operands.append(_picked(scan, [source], np.stack(labels)))
            rows[node] = Input(node.shape, node.dtype, node.origin, serial=node.serial)
    for node in nodes:
        node.operands = tuple(rows.get(x, x) for x in node.operands)
    body = Graph([*body.inputs, *rows.values()], [rows.get(x, x) for x in body.outputs])
    return replace(scan, operands=tuple(operands), body=body, serial=next_serial())


def _picked(scan: Scan, operands: Sequence[Node], labels: Any) -> Node:
    def apply(*arrays: Any) -> Any:
        joined = jnp.concatenate([jnp.ravel(x) for x in arrays])
        return take(joined, np.ravel(labels)).reshape(np.shape(labels))

    def fold(*arrays: Any) -> Any:
        return np.concatenate([np.ravel(x) for x in arrays])[labels]

    return Moved(np.shape(labels), operands[0].dtype, scan.origin, tuple(operands), apply, fold)


def _steps(scan: Scan) -> range:
    return range(scan.length)[:: -1 if scan.reverse else 1]


def _written(scan: Scan, before: Node, after: Node) -> tuple[Node, dict[int, Any]] | None:
    """What each step writes into a carry, and where, if constants alone decide that."""
    if not isinstance(after, Operation) or after.operands[:1] != (before,):
        return None
    if after.name == "scatter":
        update, indices = after.operands[2], after.operands[1:2]
    elif after.name == "dynamic_update_slice":
        update, indices = after.operands[1], after.operands[2:]
    else:
        return None
    if (by_step := _at_each_step(scan, indices)) is None:
        return None
    try:
        return update, {
            step: written_positions(after.name, after.shape, update.shape, at, after.params).ravel()
            for step, at in by_step.items()
        }
    except OutOfRange:
        return None


def _at_each_step(scan: Scan, wanted: Sequence[Node]) -> dict[int, list[Any]] | None:
    """The values of nodes of the body that need only constant stacks and counters."""
    outside = dict(zip(scan.body.inputs, scan.operands))
    _, carries, rows = scan.split(scan.body.inputs)
    following = dict(zip(carries, scan.body.outputs))
    needed = ancestry(wanted)
    while more := {following[x] for x in needed if x in following}.difference(needed):
        needed = ancestry([*needed, *more])
    sources = {x: outside.get(x, x) for x in needed if isinstance(x, Input | Constant)}
    constants: dict[Node, Any] = {
        x: source.value for x, source in sources.items() if isinstance(source, Constant)
    }
    computed = [x for x in needed if x not in constants]
    if any(node.fold is None for node in computed):
        return None
    values, found = dict(constants), {}
    for step in _steps(scan):
        values.update({x: constants[x][step] for x in rows if x in constants})
        for node in computed:
            values[node] = np.asarray(node.fold(*(values[x] for x in node.operands)), node.dtype)
        found[step] = [values[x] for x in wanted]
        values.update({x: values[following[x]] for x in carries if x in constants})
    return found
