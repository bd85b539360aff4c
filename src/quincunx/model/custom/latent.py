"""Sampling a latent site through the unconstrained values of the program's own draws."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx import checks
from quincunx.model.custom.density import solved
from quincunx.model.custom.evidence import Evidence
from quincunx.model.custom.ledger import Aim, Ledger, LogSlope
from quincunx.model.custom.nodes import Draw, Graph, Node, Scan
from quincunx.model.custom.program import Program
from quincunx.model.custom.values import Values
from quincunx.probability.arrays import Numeric, Shape
from quincunx.probability.validation import errors_at


class Path(NamedTuple):
    """Where some coordinates lead."""

    value: Any
    log_jacobian: Numeric  # Of the map from the coordinates to the value.
    log_density: Numeric  # Of the value.


class Chart:
    """The map between a program's result and one vector, which holds all its draws."""

    def __init__(self, program: Program) -> None:
        self._program = program

        def coordinates(value: Array, *arguments: Array) -> dict[int, Array]:
            ledger = self._solved(value, arguments)
            self._slopes = ledger.slopes
            return ledger.tally.coordinates

        value = jax.ShapeDtypeStruct(program.shape, program.dtype)
        found = jax.eval_shape(coordinates, value, *program.argument_types)
        self._shapes: dict[int, Shape] = {serial: x.shape for serial, x in found.items()}
        self.size = sum(map(math.prod, self._shapes.values()))
        # Whether each draw is continuous, and is found again from the result.
        self.is_complete = bool(found) and all(x.serial in found for x, _ in program.graph.draws)

    def forward(self, vector: Array, *arguments: Array) -> Path:
        ends = np.cumsum([math.prod(shape) for shape in self._shapes.values()])
        parts = jnp.split(vector, ends[:-1])
        coordinates = {
            key: x.reshape(shape) for (key, shape), x in zip(self._shapes.items(), parts)
        }
        graph = self._program.graph
        run = _Run(graph, dict(zip(graph.inputs[1:], arguments)), coordinates, self._slopes)
        (value,), log_jacobian, log_density = run.path()
        return Path(value, log_jacobian, log_density)

    def inverse(self, value: Array, *arguments: Array) -> Array:
        found = self._solved(value, arguments).tally.coordinates
        return jnp.concatenate([found[serial].reshape(-1) for serial in self._shapes])

    def _solved(self, value: Array, arguments: Sequence[Array]) -> Ledger:
        with checks.raising(False):
            evidence = Evidence(value.reshape(-1).astype(float))
            return solved(self._program, evidence, arguments, Aim.COORDINATES, is_checked=False)


class _Run(Values):
    """The program run forwards, with each draw taken from its coordinates."""

    def __init__(
        self,
        graph: Graph,
        given: Mapping[Node, Numeric],
        coordinates: Mapping[int, Array],
        slopes: Mapping[Graph, list[LogSlope]],
    ) -> None:
        super().__init__(graph, given)
        self._coordinates, self._slopes = coordinates, slopes
        self._log_jacobian: Numeric = 0.0
        self._log_density: Numeric = 0.0

    def path(self) -> Path:
        outputs = [self.whole(x) if self.is_known(x) else None for x in self.graph.outputs]
        for node in self.graph.nodes:
            if isinstance(node, Draw | Scan):
                self.whole(node)
        slope = sum(log_slope(self) for log_slope in self._slopes.get(self.graph, ()))
        return Path(outputs, self._log_jacobian + slope, self._log_density - slope)

    def _derivable(self, node: Node) -> Any:
        return isinstance(node, Draw | Scan) or super()._derivable(node)

    def _is_in_pieces(self, node: Node) -> bool:
        return isinstance(node, Scan) or super()._is_in_pieces(node)

    def _compute(self, node: Node) -> Any:
        if isinstance(node, Scan):  # It may be given random keys, which are not known.
            return self._scanned(
                node, [self.whole(x) if self.is_known(x) else None for x in node.operands]
            )
        if not isinstance(node, Draw):
            return super()._compute(node)
        x = self._coordinates[node.serial]
        with errors_at(node.marker.place):
            distribution = node.marker.distribution(
                [jnp.asarray(self.whole(x)) for x in node.operands]
            )
            valid = distribution.validated(for_density=True)
        value, log_jacobian = valid._bijection.forward(x)
        self._log_jacobian += jnp.sum(log_jacobian)
        self._log_density += jnp.sum(valid._spoilt(valid._as_latent(x)._score(value)))
        return value.astype(node.dtype)

    def _scanned(self, scan: Scan, operands: Sequence[Any]) -> list[Any]:
        constants, starts, stacks = scan.split(operands)
        coordinates = {draw.serial: self._coordinates[draw.serial] for draw, _ in scan.body.draws}

        def step(carry: list[Any], rows: Any) -> tuple[list[Any], Path]:
            inputs = zip(scan.body.inputs, [*constants, *carry, *rows[0]])
            given = {node: x for node, x in inputs if x is not None}
            path = _Run(scan.body, given, rows[1], self._slopes).path()
            count = scan.carry_count
            return path.value[:count], path._replace(value=path.value[count:])

        last, path = lax.scan(step, starts, (stacks, coordinates), scan.length, scan.reverse)
        self._log_jacobian += jnp.sum(path.log_jacobian)
        self._log_density += jnp.sum(path.log_density)
        return [*last, *path.value]
