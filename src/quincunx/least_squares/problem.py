"""A least-squares problem, prepared once and solved from any start."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, get_args

import numpy as np

from quincunx.compiler.jit import Backend, check_backend
from quincunx.compiler.loops.machine import Effort
from quincunx.errors import ModelError, QuincunxError, user_location
from quincunx.least_squares import fused, marquardt
from quincunx.least_squares.gathering import gather
from quincunx.least_squares.groups import Group
from quincunx.least_squares.linear import Method, Solver
from quincunx.least_squares.marquardt import Limits, Memory, Status
from quincunx.least_squares.parameters import Parameters
from quincunx.least_squares.programs import Compiler, tracing
from quincunx.least_squares.progress import Reporter, progress_line
from quincunx.least_squares.reads import Reading
from quincunx.least_squares.solution import Inverter, Run, Solution
from quincunx.least_squares.stepwise import Stepwise
from quincunx.least_squares.terms import BlockTerm, Term
from quincunx.least_squares.unknowns import Unknowns

_WIDE_READ = 64  # A record that reads more numbers may well use only a few of them.
_LARGEST_JACOBIAN = 1_000_000_000
_SMALL = 200  # With no more unknowns than this, iterations are too cheap to skimp on.
_MANY_RESIDUALS = 2_000  # With fewer, compiling well takes far longer than it saves.
_STEPS_PER_CALL = 32  # Between calls, Python can show progress and hear Ctrl-C.
_LEAST_PIVOT = 1e-10  # Below this, the normal equations are too inexact to have the last word.


class LeastSquares:
    """Traces and compiles the residuals, so that `solve` does neither. See `qx.least_squares`."""

    def __init__(
        self,
        residuals: Any,
        start: Any,
        *,
        loss: Any = None,
        bounds: Any = None,
        constant: Any = None,
        manifolds: Any = None,
        solver: Method = "auto",
        tolerance: float | None = None,
        max_iterations: int | None = None,
        progress: bool | None = None,
        backend: Backend = "auto",
    ) -> None:
        check_backend(backend)
        _check_settings(solver, tolerance, max_iterations)
        self._method, self._progress = solver, progress
        self._lock = threading.RLock()
        with tracing():
            parameters = Parameters(start)
            self._start = parameters.flatten(start)
            self.unknowns = Unknowns(parameters, bounds, constant, manifolds)
            self.unknowns.check_start(self._start)
            self._terms = self._read(gather(residuals, parameters, loss))
            self.residual_count = sum(
                x.records * x.rows for term in self._terms for x in term.bands
            )
            effort = Effort.FULL if self.residual_count >= _MANY_RESIDUALS else Effort.LIGHT
            self.compiler = Compiler(backend, effort)
            self._fused = None
            if solver == "auto" and backend != "xla" and self.unknowns.dim <= fused.MOST_UNKNOWNS:
                self._fused = fused.compile_fused(self._terms, self.unknowns, self.compiler)
            if self._fused is None:
                _ = self._stepwise
        is_small = self.unknowns.dim <= _SMALL
        self.tolerance = (1e-22 if is_small else 1e-7) if tolerance is None else tolerance
        self._limits = Limits(self.tolerance, self.unknowns.bounds, is_wary=is_small)
        self._first_memory = Memory(damping=marquardt.CAUTIOUS if is_small else marquardt.BOLD)
        self.max_iterations = max_iterations or (10_000 if is_small else 1_000)

    def solve(self, start: Any = None) -> Solution:
        """From the start that the problem was prepared with, or another of the same form."""
        x = self._start
        if start is not None:
            self.unknowns.check_start(x := self.unknowns.parameters.flatten(start))
        with progress_line(self._progress) as report:
            run = Run(x, np.zeros(self.unknowns.dim), math.nan, self._first_memory, "", None)
            if self._fused is not None:
                run = self._run_fused(self._fused, run, report)
            if run.is_determined is None:
                run = self._run_stepwise(run, report)
        return Solution(self, run)

    @contextmanager
    def inverting(self, run: Run) -> Iterator[Inverter]:
        """A function from some unknowns to their block of the inverse of `J.T @ J`."""
        if self._fused and run.is_determined and (whole := self._fused.inverse(run.x)) is not None:
            yield lambda some: whole[np.ix_(some, some)]
        else:
            with self.linearised(run.x) as solver:
                yield solver.inverse

    @contextmanager
    def linearised(self, x: np.ndarray) -> Iterator[Solver]:
        """The linear solver at a point, for this thread alone."""
        with self._lock:
            marquardt.begin(self._stepwise, x, np.zeros(self.unknowns.dim), Memory())
            yield self._stepwise.solver

    def _read(self, groups: list[Group]) -> list[Term]:
        terms = [term for group in groups if (term := _term(group, self.unknowns))]
        if not any(band.columns.size for term in terms for band in term.bands):
            raise ModelError(
                f"{user_location()}: No residual depends on a parameter that is free, so there is "
                "nothing to solve. Compute the residuals from `params`, and hold fewer constant."
            )
        return terms

    @cached_property
    def _stepwise(self) -> Stepwise:
        method = self._method if self._fused is None else "qr"
        with tracing():
            return Stepwise(self._terms, self.unknowns, self.compiler, method)

    def _run_fused(self, loop: fused.Fused, run: Run, report: Reporter) -> Run:
        """It leaves `is_determined` unknown if it needs QR to take over."""
        x, scales, _, memory, *_ = run
        while True:
            until = min(memory.iterations + _STEPS_PER_CALL, self.max_iterations)
            x, scales, cost, pivot, memory = loop.run(x, scales, self.tolerance, memory, until)
            report(memory, cost)
            has_stopped = not self._goes_on(memory)
            if has_stopped and pivot > _LEAST_PIVOT and memory.status != Status.NOT_FINITE:
                return Run(x, scales, cost, memory, "dense Cholesky", True)
            if has_stopped or not (pivot > _LEAST_PIVOT or memory.damping > _LEAST_PIVOT):
                afresh = Memory(
                    Status.RUNNING, memory.iterations, memory.first_cost, min(memory.damping, 1.0)
                )
                return Run(x, scales, cost, afresh, "", None)

    def _run_stepwise(self, run: Run, report: Reporter) -> Run:
        with self._lock, np.errstate(all="ignore"):
            engine = self._stepwise
            state = marquardt.begin(engine, run.x, run.scales, run.memory)
            if state.memory.status == Status.NOT_FINITE:
                raise engine.failure_at(run.x)
            while self._goes_on(state.memory):
                state = marquardt.iterate(engine, self._limits, state)
                report(state.memory, state.point.cost)
        memory, point = Memory(*map(float, state.memory)), state.point
        return Run(point.x, state.scales, float(point.cost), memory, engine.solver.method, None)

    def _goes_on(self, memory: Memory) -> bool:
        return bool(memory.status == Status.RUNNING and memory.iterations < self.max_iterations)


def _term(group: Group, unknowns: Unknowns) -> Term | None:
    reading = Reading(group, unknowns.parameters)
    reading.check_indices()
    if not (rows := reading.result.size):
        return None
    width = sum(read.size for read in reading.reads)
    term: Any = None
    if width > _WIDE_READ and unknowns.dim > fused.MOST_UNKNOWNS:
        from quincunx.least_squares.colouring import coloured_term  # SciPy is slow to import.

        term = coloured_term(group, reading, unknowns)
    width = term.sweeps if term else min(width, unknowns.dim)
    if (entries := group.count * rows * width) > _LARGEST_JACOBIAN:
        raise ModelError(
            f"{group.title} needs {entries:,} derivatives, since some of its residuals seem to "
            f"depend on {width:,} parameters. Index the parameters before computing with them, "
            "and give a residual that reads very many a function of its own."
        )
    return term or BlockTerm(group, reading, unknowns)


def _check_settings(solver: object, tolerance: object, iterations: object) -> None:
    if solver not in get_args(Method):
        raise QuincunxError(f"solver must be one of {get_args(Method)}, but it is {solver!r}.")
    if not (tolerance is None or (isinstance(tolerance, int | float) and 0 <= tolerance < 1)):
        raise QuincunxError(f"tolerance must be from 0 to below 1, but it is {tolerance!r}.")
    if not (iterations is None or (isinstance(iterations, int | np.integer) and iterations > 0)):
        raise QuincunxError(f"max_iterations must be a positive integer, but it is {iterations!r}.")
