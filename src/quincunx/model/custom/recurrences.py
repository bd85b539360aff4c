"""Carrying evidence back through a scan, by solving its body once for all steps."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from quincunx.model.custom.evidence import Claim
from quincunx.model.custom.ledger import Ledger, Tally
from quincunx.model.custom.nodes import Indices, Node, Part, Refusal, Scan
from quincunx.model.custom.pieces import take
from quincunx.model.custom.stepping import run_steps
from quincunx.model.custom.values import Values
from quincunx.recording import Recording

Solve = Callable[[Ledger, Sequence[Claim], Collection[Node]], list[Claim]]


class _Findings(NamedTuple):
    """Of one step, or stacked."""

    tally: Tally
    exits: list[Any]  # The evidence on inputs that were drawn before the scan.
    outputs: dict[int, Any]  # Those that have become known, by position.


def through_scan(ledger: Ledger, scan: Scan, claims: Sequence[Claim], solve: Solve) -> list[Claim]:
    """Later steps than the claims reach affect nothing that was observed, so add nothing."""
    steps = _steps_of(scan, claims)
    step = _Step(ledger, scan, [_for_one_step(scan, claim, steps) for claim in claims], solve)
    constants, starts, stacks = (
        {i: ledger.values.whole(x) for i, x in enumerate(group) if ledger.values.is_known(x)}
        for group in scan.split(scan.operands)
    )
    rows = (
        {i: x[steps.start : steps.stop] for i, x in stacks.items()},
        [jax.tree.map(lambda x, c=c: _by_step(x, c, len(steps)), c.evidence) for c in claims],
    )
    row = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), rows)
    while True:  # A carry that a step loses track of is unknown from the start.
        recording = Recording(lambda carry, row: step(constants, carry, *row), starts, row)
        if recording.results[0].keys() == starts.keys():
            break
        starts = {i: starts[i] for i in recording.results[0]}
    found: _Findings
    last, found = run_steps(recording, starts, rows, len(steps), scan.reverse)

    ledger.include(found.tally)
    if len(steps) == scan.length:
        ledger.tally.coordinates.update(found.tally.coordinates)
        for position, value in last.items():
            _learn(ledger.values, scan.parts[position], 0, value)
    ledger.slopes.update(step.slopes)
    for position, stack in found.outputs.items():
        _learn(ledger.values, scan.parts[position], steps.start * (stack.size // len(steps)), stack)
    outside = dict(zip(scan.body.inputs, scan.operands))
    return [
        replace(
            claim,
            node=outside[claim.node],
            indices=_in_steps(steps, claim.node.size, claim.indices),
            evidence=jax.tree.map(jnp.ravel, evidence),
        )
        for claim, evidence in zip(step.exits, found.exits)
    ]


class _Step:
    """A call solves the body, and leaves what it found that is not an array in attributes."""

    def __init__(self, ledger: Ledger, scan: Scan, claims: list[Claim], solve: Solve) -> None:
        self._ledger, self._scan, self._claims, self._solve = ledger, scan, claims, solve

    def __call__(
        self, constants: dict[int, Any], carry: dict[int, Any], rows: dict[int, Any], evidence: Any
    ) -> tuple[dict[int, Any], _Findings]:
        scan, body = self._scan, self._scan.body
        inputs = scan.split(body.inputs)
        given = {
            x[i]: v for x, known in zip(inputs, (constants, carry, rows)) for i, v in known.items()
        }
        ledger = self._ledger.for_body(body, given)
        values = ledger.values
        claims = [replace(claim, evidence=own) for claim, own in zip(self._claims, evidence)]
        self.exits = self._solve(ledger, claims, [x for x in inputs[2] if x not in given])
        self.slopes = ledger.slopes

        known = {i: x for i, x in enumerate(body.outputs) if values.is_known(x)}
        observed = {
            x.node for x in claims if x.evidence.is_certain and len(x.indices) == x.node.size
        }
        stacked = {i: x for i, x in known.items() if i >= scan.carry_count and x not in observed}
        exits = [jax.tree.map(lambda x, c=c: _by_step(x, c, 1)[0], c.evidence) for c in self.exits]
        return (
            {i: values.whole(known[i]) for i in carry if i in known},
            _Findings(ledger.tally, exits, {i: values.whole(x) for i, x in stacked.items()}),
        )


def _steps_of(scan: Scan, claims: Sequence[Claim]) -> range:
    """The first steps to run, up to the last that the claims are about."""
    counts = []
    for claim in claims:
        assert isinstance(claim.node, Part)
        if claim.node.position < scan.carry_count:
            raise Refusal(
                f"the last state of {scan.origin} does not reveal the states before it. Return "
                "the scan's stacked outputs"
            )
        counts.append(len(np.unique(claim.indices // (claim.node.size // scan.length))))
    return range(scan.length - max(counts), scan.length) if scan.reverse else range(max(counts))


def _for_one_step(scan: Scan, claim: Claim, steps: range) -> Claim:
    assert isinstance(claim.node, Part)
    output = scan.body.outputs[claim.node.position]
    indices = np.unique(claim.indices % output.size)
    if not np.array_equal(claim.indices, _in_steps(steps, output.size, indices)):
        raise Refusal(f"the result leaves out some of what the steps of {scan.origin} produce")
    return replace(claim, node=output, indices=indices)


def _in_steps(steps: range, size: int, indices: Indices) -> Indices:
    """The positions in a stack of those `indices` of each row."""
    return np.ravel(np.add.outer(size * np.asarray(steps), indices))


def _by_step(vector: Any, claim: Claim, count: int) -> Any:
    return jnp.broadcast_to(vector, len(claim.indices)).reshape(count, -1)


def _learn(values: Values, node: Node, start: int, array: Any) -> None:
    if node in values.graph.users:
        indices = start + np.arange(array.size)
        if len(new := np.flatnonzero(~values.known_at(node, indices))):
            values.learn(node, indices[new], take(array.reshape(-1), new))
